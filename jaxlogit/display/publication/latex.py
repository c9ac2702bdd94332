"""A sheet as LaTeX, in the style of booktabs."""

import re
import unicodedata
from collections.abc import Iterator

from jaxlogit.display.publication.sheet import Sheet
from jaxlogit.errors import printable

_ROWS_ON_A_PAGE = 38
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
    yield " & ".join(["Variable", *(_text(heading.title) for heading in sheet.headings)]) + r" \\"
    yield r"\midrule"


def _body(sheet: Sheet) -> Iterator[str]:
    previous = None
    for kind, label, cells in sheet.entries():
        if kind == "total" and previous not in ("total", None):
            yield r"\midrule"
        if kind == "section":
            if previous:
                yield r"\addlinespace"
            yield rf"\multicolumn{{{1 + len(cells)}}}{{l}}{{\textbf{{{_text(label)}}}}} \\"
        else:
            indent = r"\quad " if kind == "level" else ""
            yield " & ".join([indent + _text(label), *map(_figures, cells)]) + r" \\"
        previous = kind
    yield r"\bottomrule"


def as_latex(sheet: Sheet) -> str:
    """Return a float that shrinks to the page's width, or a longtable if it needs several pages."""
    columns, body = "l" + "r" * len(sheet.headings), list(_body(sheet))
    caption = rf"\caption{{{_text(sheet.caption)}}}"
    notes = [
        r"{\footnotesize\raggedright",
        *(rf"\noindent {_text(n)}\par" for n in sheet.notes),
        "}",
    ]
    if len(body) > _ROWS_ON_A_PAGE:
        lines = [
            r"% In the preamble: \usepackage{booktabs,longtable}",
            r"{\footnotesize\setlength{\tabcolsep}{4pt}",
            rf"\begin{{longtable}}{{{columns}}}",
            *([caption + r" \\"] if sheet.caption else []),
            *(*_head(sheet), r"\endfirsthead", *_head(sheet), r"\endhead"),
            *body,
            r"\end{longtable}}",
            *notes,
        ]
    else:
        lines = [
            r"% In the preamble: \usepackage{booktabs,graphicx}",
            r"\begin{table}[htbp]",
            r"\centering",
            *([caption + r"\smallskip"] if sheet.caption else []),
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            rf"\begin{{tabular}}{{{columns}}}",
            *(*_head(sheet), *body),
            r"\end{tabular}}\par\smallskip",
            *notes,
            r"\end{table}",
        ]
    return "\n".join(lines) + "\n"
