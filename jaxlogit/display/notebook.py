"""Tables as HTML, and a model as a notebook shows it."""

from collections.abc import Iterable, Mapping
from html import escape

from jaxlogit.display.summary import (
    coefficient_grid,
    facts,
    fit_figures,
    note_messages,
    strongest,
)
from jaxlogit.display.text import Grid
from jaxlogit.errors import printable
from jaxlogit.inference.result import FitResult

_MOST_ROWS = 60
# Notebooks typeset what stands between dollar signs, but not inside these classes.
_NO_MATHEMATICS = "tex2jax_ignore mathjax_ignore"
_STYLE = (
    "<style>.jaxlogit td,.jaxlogit th{text-align:right;font-variant-numeric:tabular-nums}"
    ".jaxlogit th.label,.jaxlogit dd{text-align:left}.jaxlogit tbody th{font-weight:normal}"
    ".jaxlogit dl{display:grid;grid-template-columns:max-content 1fr;gap:0 1em}"
    ".jaxlogit dt,.jaxlogit dd{float:none;width:auto;margin:0}.jaxlogit dt{font-weight:bold}"
    ".jaxlogit .note{border-left:3px solid #e69f00;padding-left:.6em}</style>"
)


def _element(tag: str, text: str, attributes: str = "") -> str:
    return f"<{tag}{attributes}>{escape(printable(text))}</{tag}>"


def grid_html(grid: Grid) -> str:
    def row(cells: Iterable[str], tag: str) -> str:
        return "".join(
            _element("th", cell, ' class="label"') if place < grid.n_labels else _element(tag, cell)
            for place, cell in enumerate(cells)
        )

    body = "".join(f"<tr>{row(cells, 'td')}</tr>" for cells in grid.rows)
    return f"<table><thead><tr>{row(grid.header, 'th')}</tr></thead><tbody>{body}</tbody></table>"


def phrases_html(phrases: Mapping[str, str]) -> str:
    pairs = (_element("dt", label) + _element("dd", text) for label, text in phrases.items())
    return f"<dl>{''.join(pairs)}</dl>"


def notebook_html(result: FitResult) -> str:
    level = result.settings.inference.level
    table = result.estimates.table(level)
    parts = [_element("p", note, ' class="note"') for note in note_messages(result.notes)]
    parts += [
        phrases_html(facts(result)),
        grid_html(coefficient_grid(strongest(table, _MOST_ROWS), level)),
    ]
    if len(table) > _MOST_ROWS:
        shown = (
            f"The {_MOST_ROWS} strongest of {len(table):,} estimates. All are in `coefficients`."
        )
        parts.append(_element("p", shown))
    parts.append(phrases_html(fit_figures(result)))
    return f'<div class="jaxlogit {_NO_MATHEMATICS}">{_STYLE}{"".join(parts)}</div>'
