"""A sheet as a Word document. This module needs the `docx` extra."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from docx import Document
from docx.enum.section import WD_ORIENT
from docx.enum.text import WD_ALIGN_PARAGRAPH
from docx.oxml import OxmlElement
from docx.oxml.ns import qn
from docx.shared import Inches, Pt

from jaxlogit.display.publication.sheet import Entry, Sheet
from jaxlogit.display.text import columns_taken
from jaxlogit.errors import printable

# In points. A character is a little over half as wide as its font is high.
_MARGIN, _PADDING, _INDENT = 72, 12, 10
_FONT, _SMALLEST_FONT, _CHARACTER = 10.0, 6.0, 0.56
_LONGEST_LABEL = 36
# In eighths of a point.
_THICK, _THIN = 10, 4
_NOT_IN_XML = re.compile("[\ud800-\udfff\ufffe\uffff]")


def _write(paragraph: Any, text: str, size: float, bold: bool = False) -> None:
    run = paragraph.add_run(_NOT_IN_XML.sub("\N{REPLACEMENT CHARACTER}", printable(text)))
    run.font.size, run.bold = Pt(size), bold
    paragraph.paragraph_format.space_before = paragraph.paragraph_format.space_after = Pt(1)


def _rule(cells: Sequence[Any], side: str, thickness: int) -> None:
    """Draw a line along cells, which python-docx has no call for. A top comes before a bottom."""
    for cell in cells:
        properties = cell._tc.get_or_add_tcPr()
        if (borders := properties.find(qn("w:tcBorders"))) is None:
            properties.append(borders := OxmlElement("w:tcBorders"))
        if borders.find(qn(f"w:{side}")) is None:
            line = {qn("w:val"): "single", qn("w:sz"): str(thickness), qn("w:color"): "000000"}
            borders.insert(0 if side == "top" else len(borders), OxmlElement(f"w:{side}", line))


def _characters(sheet: Sheet, entries: list[Entry]) -> list[int]:
    """Return what each column has to hold on one line. Titles and long labels may wrap."""
    labels = [columns_taken(e.label) + 2 for e in entries if e.kind != "section"]
    widths = [min(max([10, *labels]), _LONGEST_LABEL)]
    for place, heading in enumerate(sheet.headings):
        texts = [*heading.title.split(), *(entry.cells[place] for entry in entries)]
        widths.append(max(map(columns_taken, texts)) + 2)
    return widths


def _fit_to_page(document: Any, characters: list[int]) -> tuple[float, list[float]]:
    """Turn the page if the table needs it, and return the font's size and the columns' widths."""
    page = document.sections[0]
    page.left_margin = page.right_margin = Pt(_MARGIN)

    def largest_font() -> float:
        room = page.page_width.pt - 2 * page.left_margin.pt - _PADDING * len(characters)
        return room / (_CHARACTER * sum(characters))

    if largest_font() < _FONT - 1:
        page.orientation = WD_ORIENT.LANDSCAPE
        page.page_width, page.page_height = page.page_height, page.page_width
        page.top_margin = page.bottom_margin = Inches(0.8)
        page.left_margin = page.right_margin = Inches(0.5)
    size = largest_font()
    widths = [_PADDING + _CHARACTER * n * min(max(size, 1.0), _FONT + 2) for n in characters]
    return min(max(int(2 * size) / 2, _SMALLEST_FONT), _FONT), widths


def _add_head(table: Any, sheet: Sheet, size: float) -> None:
    if sheet.spans:
        cells, first = table.add_row().cells, 1
        for span, width in sheet.spans:
            merged = cells[first].merge(cells[first + width - 1])
            _write(merged.paragraphs[0], span, size, bold=True)
            merged.paragraphs[0].alignment = WD_ALIGN_PARAGRAPH.CENTER
            _rule([merged] if span else [], "bottom", _THIN)
            first += width
    titles = [heading.title.replace("% CI", "%\N{NO-BREAK SPACE}CI") for heading in sheet.headings]
    _rule(_add_row(table, Entry("variable", "Variable", titles), size, bold=True), "bottom", _THIN)
    _rule(table.rows[0].cells, "top", _THICK)
    for row in table.rows:  # the head is repeated on each page
        row._tr.get_or_add_trPr().append(OxmlElement("w:tblHeader"))


def _add_row(table: Any, entry: Entry, size: float, bold: bool = False) -> Sequence[Any]:
    cells = table.add_row().cells
    if entry.kind == "section":
        cells = [cells[0].merge(cells[-1])]
    label, *figures = (cell.paragraphs[0] for cell in cells)
    _write(label, entry.label, size, bold or entry.kind == "section")
    label.paragraph_format.keep_with_next = not any(entry.cells)
    if entry.kind == "level":
        label.paragraph_format.left_indent = Pt(_INDENT)
    for paragraph, text in zip(figures, entry.cells, strict=False):
        _write(paragraph, text, size, bold)
        paragraph.alignment = WD_ALIGN_PARAGRAPH.RIGHT
    return cells


def write_docx(sheet: Sheet, path: Path) -> None:
    document, entries = Document(), list(sheet.entries())
    properties = document.core_properties
    properties.author = properties.comments = ""
    size, widths = _fit_to_page(document, _characters(sheet, entries))
    # An empty cell is as high as the font of its style.
    document.styles["Normal"].font.size = Pt(size)
    if sheet.caption:
        caption = document.add_paragraph()
        _write(caption, sheet.caption, size + 1, bold=True)
        caption.paragraph_format.space_after = Pt(6)
    table = document.add_table(0, len(widths))
    table.autofit = False
    for column, width in zip(table.columns, widths, strict=True):
        column.width = Pt(width)
    _add_head(table, sheet, size)
    first_total = next((entry for entry in entries if entry.kind == "total"), None)
    for entry in entries:
        cells = _add_row(table, entry, size)
        _rule(cells if entry is first_total else [], "top", _THIN)
        _rule(cells if entry is entries[-1] else [], "bottom", _THICK)
    for note in sheet.notes:
        _write(document.add_paragraph(), note, size - 1)
    document.save(str(path))
