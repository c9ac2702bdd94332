"""Rows of totals, which people add to a table and which would be fitted as one more case."""

import math
import re
from collections.abc import Callable, Sequence
from itertools import zip_longest
from pathlib import Path
from typing import Any

import numpy as np

from jaxlogit.arrays import Array
from jaxlogit.errors import InputError
from jaxlogit.reading.files.layout import RowCells
from jaxlogit.reading.names import folded
from jaxlogit.tables.numerals import read_numerals
from jaxlogit.tables.table import Labels

SEARCHED_ROWS = 5000
"""Subtotals recur, so the first rows show them."""
_TOTAL = re.compile(
    r"((grand|sub|overall)[ -]?)?(totals?|totale?|totaal|sum|summe|gesamt|average|mean)"
    r"( ?\(.*\)| of .*| général)?:?"
)
_SUBTOTAL = re.compile(r"(.*\W)?(sub)?totals?(\W.*)?", re.IGNORECASE)


def refuse_totals(last: RowCells, repeats: Callable[[str], int], n_rows: int, path: Path) -> None:
    """Raise if the last row calls itself a total, in a word that the rows above it do not use."""
    label = next((cell.strip() for cell in last if _TOTAL.fullmatch(folded(cell))), None)
    if label and repeats(label) == 1:
        raise totals_error(path, n_rows, f"holds {label!r}")


def totals_error(path: Path, row: int, evidence: str) -> InputError:
    return InputError(
        f"{path.name}, row {row}: the last row {evidence}, so it looks like a row of totals. Leave "
        "it out with `data.footer: 1`, or set `data.footer: 0` if it is data."
    )


def refuse_subtotals(rows: Sequence[RowCells], path: Path) -> None:
    """Raise if the rows that speak of a total hold, in some column, the sums of those between."""
    marked = [n for n, row in enumerate(rows[:-1]) if any(map(_SUBTOTAL.fullmatch, row))]
    if not marked or 2 * len(marked) > len(rows):
        return
    starts = np.array([0, *(row + 1 for row in marked[:-1])])
    for cells in zip_longest(*rows[: marked[-1] + 1], fillvalue=""):
        for values in map(np.nan_to_num, read_numerals([cell.strip() for cell in cells]).values()):
            sums, terms = (np.append(0, np.cumsum(part)) for part in (values, values != 0))
            equal = np.isclose(sums[marked] - sums[starts], values[marked], 1e-4, 0)
            counts = terms[marked] - terms[starts]
            telling = (counts > 0) | (values[marked] != 0)  # zeros add up by themselves
            equal &= telling
            # One row equals its own sum, and a single sum of two or three could be chance.
            if 3 * equal.sum() > 2 * telling.sum() and (counts[equal] - 1).clip(0).sum() > 2:
                row = marked[int(equal.argmax())]
                label = next(filter(_SUBTOTAL.fullmatch, rows[row])).strip()
                raise InputError(
                    f"{path.name}, row {row + 1}: it holds {label!r} and sums of the rows above, so "
                    "it looks like a subtotal. Remove such rows, or set `data.footer: 0` to read "
                    "them, and leave them out with `data.filter`."
                )


class ColumnSums:
    """Finds a last row that has no label and holds the sums of the rows above it."""

    _LEAST_TERMS = 8  # fewer could add up to the last by chance

    def __init__(self) -> None:
        self.totals: dict[str, tuple[float, int]] = {}
        self.latest: dict[str, Array] = {}
        """Not yet summed: at the end of a file, one column usually rules a total out."""

    def add(self, columns: dict[str, Any]) -> None:
        self.totals |= {name: self._total(name) for name in self.latest}
        self.latest = {}
        for name, values in columns.items():
            if isinstance(values, Labels) and values.numbers is not None:
                values = values.lookup(values.numbers, np.nan)
            if isinstance(values, np.ndarray) and values.dtype.kind == "f" and len(values):
                self.latest[name] = values

    def _total(self, name: str) -> tuple[float, int]:
        """Return a column's sum so far, and a lower bound on its terms that are not zero."""
        (total, terms), values = self.totals.get(name, (0.0, 0)), self.latest[name]
        with np.errstate(all="ignore"):
            whole = values.sum()
            total += whole if np.isfinite(whole) else values.sum(where=np.isfinite(values))
        for part in (values[:100], values[100:]):
            if terms <= self._LEAST_TERMS:
                terms += int(np.count_nonzero(np.abs(part) > 0))
        return total, terms

    def totalled(self) -> str | None:
        clear = None
        for name, values in self.latest.items():
            if np.isfinite(last := values[-1]):
                total, terms = self._total(name)
                if not math.isclose(total, 2 * last, rel_tol=1e-5):
                    return None
                if clear is None and terms > self._LEAST_TERMS and abs(last) > 1:
                    clear = name
        return clear
