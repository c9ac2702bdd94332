"""Figures as a journal prints them."""

import math
from dataclasses import dataclass

import numpy as np

from jaxlogit.display.publication.lines import REFERENCE, Figures
from jaxlogit.display.text import count, fixed
from jaxlogit.inference.counts import COUNTS, ZERO_ONE
from jaxlogit.inference.result import FitResult

NOT_ESTIMABLE, SEPARATED, AT_BOUND = "not estimable", "separated", "at a bound"
_MOST_DIGITS = 10
_LARGEST_PLAIN = 1e5


def _decimals(values: list[float], digits: int, neutral: float) -> int:
    """Return `digits`, or more where those would make the limits equal or a ratio 0."""
    for decimals in range(digits, _MOST_DIGITS):
        rounded = [round(value, decimals) for value in values]
        if len(values) > 1:
            # A coefficient has no natural scale, so its interval's width gets two digits.
            coarse = not neutral and 0 < values[2] - values[1] < 10.0 ** (1 - decimals)
            distinct = len(set(rounded)) == len(set(values)) and not coarse
        else:
            distinct = rounded[0] != neutral or values[0] == neutral
        if distinct and not (neutral and rounded[0] == 0):
            return decimals
    return _MOST_DIGITS


def _figure(value: float, decimals: int) -> str:
    if math.isnan(value):
        return "?"  # a profile limit that was not found
    extreme = abs(value) >= _LARGEST_PLAIN or (decimals == _MOST_DIGITS and 0 < abs(value) < 1e-8)
    return f"{value:.3g}" if extreme else fixed(value, decimals)


def estimate_text(figures: Figures, digits: int) -> str:
    """Return an estimate with its interval: an odds ratio, if it is the logarithm of one."""
    words = {REFERENCE: "Reference", "aliased": NOT_ESTIMABLE, "separated": SEPARATED}
    if figures.status in words:
        return words[figures.status]
    values = [figures.estimate]
    if not (math.isnan(figures.low) and math.isnan(figures.high)):
        values += [figures.low, figures.high]
    if figures.is_log_ratio:
        with np.errstate(over="ignore"):
            values = np.exp(values).tolist()
    decimals = _decimals(values, digits, neutral=float(figures.is_log_ratio))
    estimate, *limits = (_figure(value, decimals) for value in values)
    if figures.is_log_ratio and limits and limits[0] == fixed(0.0, decimals):
        limits[0] = f"<{fixed(10.0**-decimals, decimals)}"
    if figures.status == "bound":
        return f"{estimate} ({AT_BOUND})"
    return f"{estimate} ({', '.join(limits)})" if limits else estimate


def p_text(figures: Figures) -> str:
    if figures.p_value < 0.001:
        return "<0.001"
    return ">0.999" if figures.p_value > 0.999 else fixed(figures.p_value)


def _count(cases: float) -> str:
    """A mean over imputations, or a sum of weights, need not be whole."""
    return count(round(cases, 0 if cases >= 100 else 1))


@dataclass(frozen=True, eq=False)
class Counts:
    """A model's `counts` table. The key ("", "") stands for all fitted rows."""

    cells: dict[tuple[str, str], dict[str, tuple[float, float]]]
    """By variable and level, the count and the weight of each class."""

    @classmethod
    def of(cls, result: FitResult) -> "Counts":
        cells: dict[tuple[str, str], dict[str, tuple[float, float]]] = {}
        rows = zip(*result.tables.get(COUNTS, {}).values(), strict=True)
        for variable, level, name, cases, weight in rows:
            cells.setdefault((variable, level), {})[name] = cases, weight
        return cls(cells)

    @property
    def zero_one(self) -> set[str]:
        """The variables that have the levels 0 and 1, and no other."""
        levels: dict[str, list[str]] = {}
        for variable, level in self.cells:
            levels.setdefault(variable, []).append(level)
        return {variable for variable, own in levels.items() if own == ZERO_ONE}

    def total_text(self, key: tuple[str, str]) -> str:
        by_class = self.cells.get(key)
        return _count(sum(cases for cases, _ in by_class.values())) if by_class else ""

    def class_text(self, key: tuple[str, str], name: str | None) -> str:
        """Return a class's cases, and its percentage of the level by weight."""
        by_class = self.cells.get(key, {})
        if name not in by_class:
            return ""
        (cases, weight), total = by_class[name], sum(w for _, w in by_class.values())
        return f"{_count(cases)} ({100 * weight / total:.1f})" if total else "0"
