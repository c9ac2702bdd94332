"""A model's estimates by variable and level, in place of the names of a design's columns."""

import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import Literal, NamedTuple

import numpy as np

from jaxlogit.arrays import Array
from jaxlogit.design.encoder import INTERCEPT, FormulaEncoder, Term
from jaxlogit.design.encodings import Category, Encoding, Numeric, Spline, Supervised
from jaxlogit.display.text import number
from jaxlogit.inference.counts import ZERO_ONE, variable_of
from jaxlogit.inference.hypotheses.contrasts import Contrasts
from jaxlogit.inference.result import FitResult

REFERENCE = "reference"
_FIGURES = ["estimate", "std_error", "ci_low", "ci_high", "p_value"]
_SCORES = {"woe": "weight of evidence", "target": "target encoding"}


class Figures(NamedTuple):
    """An estimate on the scale of the coefficients."""

    estimate: float = math.nan
    std_error: float = math.nan
    low: float = math.nan
    high: float = math.nan
    p_value: float = math.nan
    status: str = "ok"
    is_log_ratio: bool = False

    def times(self, units: float) -> "Figures":
        """Return the figures of a step of so many units, in place of one."""
        estimate, std_error, low, high = (units * value for value in self[:4])
        return self._replace(estimate=estimate, std_error=std_error, low=low, high=high)


class Subject(NamedTuple):
    """A variable, and what one step of it is where that is not one of its own units."""

    variable: str
    unit: str = ""


@dataclass(frozen=True)
class Line:
    predictor: str
    """The class, or a further predictor. Empty where the model has one of its own."""
    subjects: tuple[Subject, ...]
    """The variables of its term, or a parameter's name."""
    levels: tuple[str | None, ...]
    """Of each subject. A number has none, and a spline has values."""
    figures: Figures
    role: Literal["term", "intercept", "other"] = "term"


def spline_points(spline: Spline) -> tuple[dict[str, Array], str]:
    """Return the basis at each knot, rounded, and the middle one, which is the reference."""
    digits = next(
        d for d in range(3, 18) if len({number(k, d) for k in spline.knots}) == len(spline.knots)
    )
    labels = [number(knot, digits) for knot in spline.knots]
    basis = np.array(spline.columns(np.array(labels, float))).T
    return dict(zip(labels, basis, strict=True)), labels[(len(labels) - 1) // 2]


@dataclass(frozen=True, eq=False)
class LineWriter:
    """Turns the estimates of one fit into lines."""

    result: FitResult
    zero_one: Collection[str]
    """The numbers that are known to be 0 or 1, and so are shown as two levels."""
    per: Mapping[str, float]

    def encoding(self, factor: str) -> Encoding:
        encoder = self.result.scorer.encoder
        return encoder.encodings[factor] if isinstance(encoder, FormulaEncoder) else Numeric()

    def variable(self, factor: str) -> str:
        return variable_of(self.result.scorer.encoder, factor)

    def levels(self, factor: str) -> tuple[list[str], str | None]:
        """Return the levels that a factor has lines for, and its reference if it has one."""
        match encoding := self.encoding(factor):
            case Spline():
                points, reference = spline_points(encoding)
                return list(points), reference
            case Category(kind="dummy"):
                return encoding.levels, encoding.levels[encoding.reference]
            case Category(kind="onehot"):
                return encoding.levels, None
            case Numeric() if self.variable(factor) in self.zero_one:
                return ZERO_ONE, ZERO_ONE[0]
        return [], None

    def _subject(self, factor: str, place: int) -> Subject:
        variable = self.variable(factor)
        match encoding := self.encoding(factor):
            case Supervised():
                of_class = f" for {encoding.classes[place]}" if len(encoding.classes) > 1 else ""
                return Subject(variable, _SCORES[encoding.kind] + of_class)
            case Spline():
                return Subject(variable, "spline")
            case _ if encoding.kind == "standardize":
                return Subject(variable, "per standard deviation")
        units = self._units(factor)
        return Subject(variable, "" if units == 1 else f"per {units:,.10g}")

    def _units(self, factor: str) -> float:
        plain = isinstance(self.encoding(factor), Numeric)
        return self.per.get(self.variable(factor), 1.0) if plain else 1.0

    def _level(self, factor: str, place: int) -> str | None:
        levels = self.levels(factor)[0]
        if isinstance(self.encoding(factor), Numeric) and levels:
            return levels[1]
        return levels[place] if levels else None

    @cached_property
    def _figures(self) -> list[Figures]:
        estimates = self.result.estimates
        table = estimates.table(self.result.settings.inference.level)
        columns = np.column_stack([table[name].to_numpy() for name in _FIGURES])
        columns[estimates.learned, 2:] = (
            np.nan
        )  # format 1 saved intervals for those, which do not hold
        rows = zip(
            columns.tolist(),
            estimates.status,
            estimates.has_odds_ratio,
            strict=True,
        )
        return [Figures(*numbers, status, bool(ratio)) for numbers, status, ratio in rows]  # type: ignore[call-arg]

    def _predictor(self, row: int) -> str:
        scorer, name = self.result.scorer, self.result.estimates.classes[row]
        shown = scorer.family.response.reported_classes(scorer.family.n_classes)
        return "" if len(shown) == 1 and name == scorer.outcome.classes[shown[0]] else name

    def lines(self) -> list[Line]:
        """Return a line for every estimate and reference level, in the order of the estimates."""
        scorer, estimates = self.result.scorer, self.result.estimates
        encoder, layout = scorer.encoder, scorer.layout
        term_of = {column: term for term in encoder.terms for column in term.positions.tolist()}
        blocks: dict[tuple[str, Term | int], dict[int, int]] = {}
        for row, index in enumerate(estimates.indices.tolist()):
            column = int(layout.column[index])
            is_slope = column > 0 and encoder.names[column] == estimates.terms[row]
            key = self._predictor(row), term_of[column] if is_slope else row
            blocks.setdefault(key, {})[column] = row
        lines = []
        for (predictor, owner), rows in blocks.items():
            if isinstance(owner, Term):
                lines += self._of_term(predictor, owner, rows)
                continue
            name = estimates.terms[owner]
            constant = name == INTERCEPT or layout.is_cutpoint[estimates.indices[owner]]
            line = Line(predictor, (Subject(name),), (None,), self._figures[owner], "other")
            lines.append(replace(line, role="intercept") if constant else line)
        return lines

    @cached_property
    def _parts(self) -> dict[int, dict[str, int]]:
        encoder = self.result.scorer.encoder
        if isinstance(encoder, FormulaEncoder):
            return encoder.column_parts()
        return {column: {name: 0} for column, name in enumerate(encoder.names)}

    def _of_term(self, predictor: str, term: Term, rows: dict[int, int]) -> list[Line]:
        splines = [name for name in term.factors if isinstance(self.encoding(name), Spline)]
        # The columns of a spline's basis mean nothing alone, so they are gathered into one curve.
        curves: dict[tuple[tuple[str, int], ...], dict[int, int]] = {}
        for column, row in rows.items():
            parts = self._parts[column]
            others = tuple(
                (name, 0 if name in splines else parts[name])
                for name in term.factors
                if name in parts
            )
            curves.setdefault(others, {})[column] = row
        lines = []
        for others, own in curves.items():
            subjects = tuple(self._subject(*part) for part in others)
            units = math.prod(self._units(name) for name, _ in others)
            for points, figures in self._along([n for n, _ in others if n in splines], own):
                levels = tuple(
                    points.get(name) or self._level(name, place) for name, place in others
                )
                lines.append(Line(predictor, subjects, levels, figures.times(units)))
        return self._with_reference(term.factors[0], lines) if len(term.factors) == 1 else lines

    def _along(
        self, splines: list[str], rows: dict[int, int]
    ) -> Iterator[tuple[dict[str, str], Figures]]:
        """Yield the contrast of each point of some splines with their reference."""
        first = self._figures[next(iter(rows.values()))]
        if not splines:
            yield {}, first
            return
        steps = []
        for name in splines:
            points, reference = spline_points(self.encoding(name))  # type: ignore[arg-type]
            steps.append({p: b - points[reference] for p, b in points.items() if p != reference})
        choices = [dict(zip(splines, points, strict=True)) for points in product(*steps)]
        weights = np.zeros((len(choices), len(self._figures)))
        for column, row in rows.items():
            weights[:, row] = [
                math.prod(
                    s[c[n]][self._parts[column][n]] for n, s in zip(splines, steps, strict=True)
                )
                for c in choices
            ]
        contrasts = Contrasts(self.result.scorer, self.result.estimates)
        columns = contrasts.weighted_sums(weights, self.result.settings.inference.level)
        for choice, numbers in zip(
            choices, np.array([columns[n] for n in _FIGURES]).T, strict=True
        ):
            status = "aliased" if np.isnan(numbers[0]) else "ok"
            yield choice, Figures(*numbers.tolist(), status, first.is_log_ratio)  # type: ignore[call-arg]

    def _with_reference(self, factor: str, lines: list[Line]) -> list[Line]:
        levels, reference = self.levels(factor)
        if reference is None or len(lines) == len(levels):
            return lines
        figures = Figures(status=REFERENCE, is_log_ratio=lines[0].figures.is_log_ratio)
        place = levels.index(reference)
        return [
            *lines[:place],
            replace(lines[0], levels=(reference,), figures=figures),
            *lines[place:],
        ]
