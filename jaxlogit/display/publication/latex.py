"""A sheet as LaTeX, in the style of booktabs."""

import re
import unicodedata
from collections.abc import Iterator

from jaxlogit.display.publication.sheet import Entry, Sheet
from jaxlogit.errors import printable

_ROWS_ON_A_PAGE = 34
_LONGEST_LABEL = 36
_GREEK = (
    "alpha beta gamma delta epsilon zeta eta theta iota kappa mu nu xi pi rho sigma tau phi chi "
    "psi omega"
)
_SIGNS = (
    {sign: f"\\{sign}" for sign in "#$%&_{}"}
    # After the end of a row, a bracket or a star would be read as an argument of it.
    | {sign: f"{{{sign}}}" for sign in "[]*"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
    | {"`": r"\textasciigrave{}", '"': r"\texttt{\char34}"}
    # pdfLaTeX knows accented Latin letters, but not these.
    | {"\N{MULTIPLICATION SIGN}": r"$\times$", "\N{MINUS SIGN}": "$-$"}
    | {"≤": r"$\leq$", "≥": r"$\geq$", "≠": r"$\neq$", "≈": r"$\approx$", "∞": r"$\infty$"}
    | {unicodedata.lookup(f"GREEK SMALL LETTER {name}"): f"$\\{name}$" for name in _GREEK.split()}
    | {"λ": r"$\lambda$", "Δ": r"$\Delta$"}
)
_ESCAPES = str.maketrans(_SIGNS)


def _text(text: str) -> str:
    """Return text that prints as it is: two hyphens do not even become a dash."""
    return re.sub(r"([-',])(?=\1)", r"\1{}", printable(text).translate(_ESCAPES))


def _figures(cell: str) -> str:
    return re.sub(r"(?<!\w)-(?=\d)", "$-$", _text(cell))


def _title(title: str) -> str:
    """Put `(95% CI)` on a line of its own, so that a column is no wider than its figures."""
    name, bracket, interval = title.partition(" (")
    if not interval.endswith("CI)"):
        return _text(title)
    return rf"\shortstack[r]{{{_text(name)}\\{_text(bracket.strip() + interval)}}}"


def _label(text: str) -> str:
    """A long label wraps, so that it does not make the whole table shrink."""
    if len(text) <= _LONGEST_LABEL:
        return _text(text)
    return rf"\parbox[t]{{16em}}{{\raggedright {_text(text)}\strut}}"


def _head(sheet: Sheet) -> Iterator[str]:
    yield r"\toprule"
    if sheet.spans:
        titles, rules, first = [""], [], 2
        for span, width in sheet.spans:
            titles.append(rf"\multicolumn{{{width}}}{{c}}{{{_text(span)}}}")
            rules += [rf"\cmidrule(lr){{{first}-{first + width - 1}}}"] if span else []
            first += width
        yield " & ".join(titles) + r" \\"
        yield " ".join(rules)
    yield " & ".join(["Variable", *(_title(heading.title) for heading in sheet.headings)]) + r" \\"
    yield r"\midrule"


def _body(entries: list[Entry]) -> Iterator[str]:
    previous = None
    for kind, label, cells in entries:
        if kind == "total" and previous not in ("total", None):
            yield r"\midrule"
        if kind == "section":
            if previous:
                yield r"\addlinespace"
            yield rf"\multicolumn{{{1 + len(cells)}}}{{l}}{{\textbf{{{_label(label)}}}}} \\"
        else:
            indent = r"\quad " if kind == "level" else ""
            yield " & ".join([indent + _label(label), *map(_figures, cells)]) + r" \\"
        previous = kind
    yield r"\bottomrule"


def _pages(sheet: Sheet) -> list[list[Entry]]:
    """Divide the rows among pages. Each names the section and the variable that it continues."""
    pages: list[list[Entry]] = [[]]
    above: list[Entry] = []
    for entry in sheet.entries():
        if entry.kind != "level":
            above = [e for e in above if e.kind == "section" and entry.kind == "variable"]
        # A heading is never the last line of a page.
        room = _ROWS_ON_A_PAGE if any(entry.cells) else _ROWS_ON_A_PAGE - 2
        if len(pages[-1]) >= room and entry.kind != "total":
            pages.append([e._replace(label=f"{e.label} (continued)") for e in above])
        pages[-1].append(entry)
        if entry.kind in ("section", "variable"):
            above.append(entry)
    return pages


def as_latex(sheet: Sheet) -> str:
    """Return a float for each page. Unlike a longtable, it can shrink to the page's width."""
    lines, pages = [r"% In the preamble: \usepackage{booktabs,graphicx}"], _pages(sheet)
    for page in pages:
        lines += [r"\begin{table}[htbp]", r"\centering"]
        if sheet.caption and page is pages[0]:
            lines.append(rf"\caption{{{_text(sheet.caption)}}}\smallskip")
        lines += [
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            rf"\begin{{tabular}}{{l{'r' * len(sheet.headings)}}}",
            *_head(sheet),
            *_body(page),
            r"\end{tabular}}\par\smallskip",
        ]
        if page is pages[-1]:
            notes = (rf"\noindent {_text(note)}\par" for note in sheet.notes)
            lines += [r"{\footnotesize\raggedright", *notes, "}", r"\end{table}"]
        else:  # LaTeX holds back only so many floats
            lines += [r"\end{table}", r"\clearpage"]
    return "\n".join(lines) + "\n"
