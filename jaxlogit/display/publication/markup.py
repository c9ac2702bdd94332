"""A sheet as plain text, Markdown and HTML. Whatever a user wrote stays text in each."""

import re
from collections.abc import Callable, Iterator
from html import escape
from textwrap import fill

from jaxlogit.display.publication.sheet import Sheet
from jaxlogit.display.text import WIDTH, Grid, columns_taken, paragraphs
from jaxlogit.errors import printable

# What could start emphasis, code, a link, a tag, an entity, a citation or mathematics. `<` is
# harmless before a digit, as in a p-value, and `_` inside a word.
_MARKDOWN_SIGNS = re.compile(
    r"[\\`*\[\]|&~$^@#{}]|<(?![\d ])|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\."
)
# What makes a quotation or a list of a paragraph that starts with it.
_MARKDOWN_OPENING = re.compile(r"^(\d*)([>+=.):-])")
_STYLE = (
    "<style>table.publication{border-collapse:collapse;font-variant-numeric:tabular-nums}"
    ".publication caption{font-weight:bold;text-align:left;padding-bottom:.4em}"
    ".publication th,.publication td{padding:.15em .7em;text-align:right;white-space:nowrap}"
    ".publication .label{text-align:left;white-space:normal}"
    ".publication tbody th{font-weight:normal}.publication .level th{padding-left:2em}"
    ".publication .section th{font-weight:bold;padding-top:.6em}"
    ".publication thead,.publication tfoot{border-top:2px solid}"
    ".publication thead,.publication .span{border-bottom:1px solid}"
    ".publication .span{text-align:center}.publication .total{border-top:1px solid}"
    ".publication tfoot td{font-size:.85em;text-align:left;white-space:normal;max-width:0}</style>"
)


def _two_label_rows(
    sheet: Sheet, plain: Callable[[str], str], strong: Callable[[str], str]
) -> Iterator[list[str]]:
    """Yield the rows with a column for the variable, which is named once, and one for the level."""
    section, variable = "", None
    for row in sheet.rows:
        if row.section != section:
            section, variable = row.section, None
            if section:
                yield [strong(section), *[""] * (1 + len(row.cells))]
        label = "" if row.level and row.variable == variable else row.variable
        variable = row.variable
        yield list(map(plain, [label, row.level, *row.cells]))


def as_text(sheet: Sheet) -> str:
    titles = ["Variable", "Level", *(heading.title for heading in sheet.headings)]
    rows = list(_two_label_rows(sheet, str, lambda section: f"[{section}]"))
    if sheet.spans:
        spans = [cell for span, width in sheet.spans for cell in [span, *[""] * (width - 1)]]
        titles, rows = ["", "", *spans], [titles, *rows]
    notes = [fill(printable(note), WIDTH, break_on_hyphens=False) for note in sheet.notes]
    caption = [printable(sheet.caption)] if sheet.caption else []
    return paragraphs([caption, Grid(titles, rows, 2).lines(), notes])


def _markdown(text: str) -> str:
    return _MARKDOWN_SIGNS.sub(r"\\\g<0>", printable(text).strip())


def _strong(text: str) -> str:
    return f"**{_markdown(text)}**"


def as_markdown(sheet: Sheet) -> str:
    header = ["Variable", "Level", *map(_markdown, sheet.flat_titles)]
    rows = list(_two_label_rows(sheet, _markdown, _strong))
    widths = [max(3, *map(columns_taken, column)) for column in zip(header, *rows, strict=True)]
    rule = [":".ljust(w, "-") if n < 2 else ":".rjust(w, "-") for n, w in enumerate(widths)]

    def padded(place: int, cell: str) -> str:
        gap = " " * (widths[place] - columns_taken(cell))
        return cell + gap if place < 2 else gap + cell

    lines = [
        f"| {' | '.join(padded(*c) for c in enumerate(row))} |" for row in (header, rule, *rows)
    ]
    notes = [[_MARKDOWN_OPENING.sub(r"\1\\\2", _markdown(note))] for note in sheet.notes]
    return paragraphs([[_strong(sheet.caption)] if sheet.caption else [], lines, *notes]) + "\n"


def _element(tag: str, text: str, attributes: str = "") -> str:
    return f"<{tag}{attributes}>{escape(printable(text))}</{tag}>"


def as_html(sheet: Sheet) -> str:
    width = 1 + len(sheet.headings)
    # Notebooks typeset what stands between dollar signs, but not inside the last two classes.
    lines = [_STYLE, '<table class="publication tex2jax_ignore mathjax_ignore">']
    lines += [_element("caption", sheet.caption)] if sheet.caption else []
    lines.append("<thead>")
    if sheet.spans:
        spans = [
            _element("th", span, f' colspan="{n}"' + (' class="span"' if span else ""))
            for span, n in sheet.spans
        ]
        lines.append(f"<tr><td></td>{''.join(spans)}</tr>")
    titles = "".join(_element("th", heading.title, ' scope="col"') for heading in sheet.headings)
    lines += [f'<tr><th class="label" scope="col">Variable</th>{titles}</tr>', "</thead><tbody>"]
    for kind, label, cells in sheet.entries():
        if kind == "section":
            row = _element("th", label, f' class="label" colspan="{width}"')
        else:
            row = _element("th", label, ' class="label" scope="row"')
            row += "".join(_element("td", cell) for cell in cells)
        lines.append(f'<tr class="{kind}">{row}</tr>')
    notes = [_element("td", note, f' colspan="{width}"') for note in sheet.notes]
    lines += ["</tbody><tfoot>", *(f"<tr>{note}</tr>" for note in notes), "</tfoot></table>"]
    return "\n".join(lines) + "\n"


def as_html_page(sheet: Sheet) -> str:
    title = _element("title", sheet.caption or "Table")
    head = f'<!doctype html>\n<html lang="en">\n<meta charset="utf-8">\n{title}\n'
    return f"{head}{as_html(sheet)}</html>\n"
