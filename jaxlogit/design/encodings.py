"""How one factor becomes numbers or codes. An encoding holds all that it learned in training."""

from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, model_validator

from jaxlogit.arrays import Array
from jaxlogit.errors import InputError, suggest
from jaxlogit.plain_data import plain_data
from jaxlogit.tables.intervals import bin_names, binned
from jaxlogit.tables.precision import (
    as_float64,
    exact_number,
    is_float32,
    reaches_long,
)
from jaxlogit.tables.table import Column, Labels, as_labels, count_codes

OTHER = "(other)"
MISSING = "(missing)"


class Learned(BaseModel):
    """State that is saved with a model."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)


class _Encoding(Learned):
    model_config = ConfigDict(allow_inf_nan=False)

    fills: dict[str, float] = Field(default_factory=dict)
    """What stands in for a missing value of each column in the factor."""


def _require(holds: bool, what: str) -> None:
    if not holds:
        raise ValueError(what)


def _rising(values: list[float]) -> bool:
    return all(low < high for low, high in pairwise(values))


class Numeric(_Encoding):
    """A number that enters as it is."""

    kind: Literal["numeric"] = "numeric"

    @property
    def suffixes(self) -> list[str]:
        """What follows the factor's name in the name of each of its columns."""
        return [""]

    def columns(self, values: Any, xp: Any = np) -> list[Any]:
        return [values]


class Standardized(_Encoding):
    """A number in standard deviations from its mean."""

    kind: Literal["standardize"] = "standardize"
    mean: float
    scale: float = Field(gt=0)

    @property
    def suffixes(self) -> list[str]:
        return ["[standardized]"]

    def columns(self, values: Any, xp: Any = np) -> list[Any]:
        return [(values.astype(np.float64) - self.mean) / self.scale]


class Spline(_Encoding):
    """A natural cubic spline, in the basis of R's `ns`."""

    kind: Literal["spline"] = "spline"
    knots: list[float] = Field(min_length=2)
    """The inner knots between the two boundary ones."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        _require(_rising(self.knots), "the knots do not rise")
        return self

    @property
    def suffixes(self) -> list[str]:
        return [f"[ns{number}]" for number in range(1, len(self.knots))]

    @cached_property
    def pieces(self) -> tuple[Array, Array]:
        """Where each piece starts, and its polynomial's coefficients: (column, power, piece)."""
        from scipy.interpolate import BSpline

        knots = np.array(self.knots)
        basis = BSpline(np.pad(knots, 3, "edge"), np.eye(len(knots) + 2)[:, 1:], 3)
        natural = np.linalg.qr(basis(knots[[0, -1]], 2).T, "complete").Q[:, 2:]
        starts = np.append(knots[0], knots)
        taylor = np.array([basis(starts, n) @ natural / f for n, f in enumerate((1, 1, 2, 6))])
        taylor[2:, [0, -1]] = 0.0  # straight beyond the boundary
        return starts, np.ascontiguousarray(taylor.transpose(2, 0, 1))

    def columns(self, values: Any, xp: Any = np) -> list[Any]:
        starts, coefficients = map(xp.asarray, self.pieces)
        piece = xp.searchsorted(starts[1:], values, side="right")
        t = values - starts[piece]
        return [
            c[0][piece] + t * (c[1][piece] + t * (c[2][piece] + t * c[3][piece]))
            for c in coefficients
        ]


class Category(_Encoding):
    """A category, or a number cut into bins, that enters as indicators of its levels."""

    kind: Literal["dummy", "onehot"] = "dummy"
    levels: list[str] = Field(min_length=1)
    """`(other)` and `(missing)` come last, where training gave them rows."""
    pooled: list[str] = Field(default_factory=list)
    """The levels that make up `(other)`."""
    values: list[float] | None = None
    """Of the ordinary levels and then the pooled ones, if they all are numbers."""
    edges: list[float] | None = None
    """Where a number is cut. Its levels are then among `bin_names(edges, special)`."""
    special: list[float] = Field(default_factory=list)
    """With `edges`, the codes that lie in no interval. Each is a level, named by its digits."""
    keeps_missing: bool = False
    reference: int = 0
    weights: list[Annotated[float, Field(ge=0)]]
    """Each level's weight in the average that stands in for an unseen level."""
    unseen: Literal["error", "reference", "average"] | None = None

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        count = len(self.levels)
        _require(len(set(self.levels)) == count, "a level is listed twice")
        _require(0 <= self.reference < count, "the reference is not a level")
        _require(len(self.weights) == count and sum(self.weights) > 0, "levels and weights differ")
        _require(not self.pooled or OTHER in self.levels, f"pooled levels have no {OTHER}")
        _require(self.values is None or len(self.values) == len(self._seen), "values are lacking")
        if self.edges is not None:
            _require(_rising(self.edges), "the edges do not rise")
            _require(len(set(self.special)) == len(self.special), "a special code is listed twice")
            _require(self._seen.keys() <= set(self._bins), "the levels are not the edges' bins")
        return self

    @property
    def numbers(self) -> list[float] | None:
        """The value of each level, if all have one."""
        return None if self._added else self.values

    @cached_property
    def _added(self) -> list[str]:
        missing = self.keeps_missing and self.levels[-1] == MISSING
        added = [OTHER] if self.pooled else []
        return [*added, MISSING] if missing else added

    @cached_property
    def _seen(self) -> dict[str, int]:
        ordinary = self.levels[: len(self.levels) - len(self._added)]
        return {level: place for place, level in enumerate([*ordinary, *self.pooled])}

    @cached_property
    def _bins(self) -> list[str]:
        return bin_names(self.edges or [], self.special)

    @cached_property
    def _level_of(self) -> Array:
        """The level of each value that was seen, then of an unseen one, then of a missing one."""
        count = len(self.levels)
        ordinary = count - len(self._added)
        unseen = ordinary if self.pooled and self.unseen is None else count
        missing = count - 1 if MISSING in self._added else unseen
        places = [*range(ordinary), *[ordinary] * len(self.pooled), unseen, missing]
        return np.array(places, np.min_scalar_type(-count - 1))

    def labels(self, column: Column) -> Labels:
        """Return a column as the category that it is, before any pooling."""
        if self.edges is None or isinstance(column, Labels):
            return as_labels(column)
        return binned(column, self.edges, self._bins, self.special)

    def codes(self, column: Column) -> Array:
        """Return each row's level, and one past the last where training did not see it."""
        column = column if self.edges is None else self.labels(column)
        places = match_levels(column, self._seen, self.values)
        if (
            not self.pooled
            and places.min(initial=0) >= 0
            and places.max(initial=0) < len(self._seen)
        ):
            return places
        return self._level_of[places] if self.pooled or self.keeps_missing else places


class Supervised(Category):
    """A category that enters as what its levels say of the outcome."""

    kind: Literal["woe", "target"]  # type: ignore[assignment]
    classes: list[str] = Field(min_length=1)
    """All but the first. Each has a column."""
    scores: list[list[float]]
    """Of each level, for each of `classes`."""
    groups: list[int] | None = None
    """The bin of each level, numbered from 0, where levels were grouped. A bin's levels have one
    score, so scoring has no need of this."""
    counts: list[list[float]] | None = Field(None, exclude=True)
    """Each level's non-events and events, for the table of bins. That is saved, and these are not."""

    @model_validator(mode="after")
    def _has_scores(self) -> Self:
        sizes = [len(scores) for scores in self.scores]
        _require(sizes == [len(self.levels)] * len(self.classes), "levels and scores differ")
        _require(
            self.groups is None or len(self.groups) == len(self.levels), "levels and groups differ"
        )
        return self

    @property
    def suffixes(self) -> list[str]:
        several = len(self.classes) > 1
        return [f"[{self.kind} {name}]" if several else f"[{self.kind}]" for name in self.classes]

    @property
    def bins(self) -> Array:
        """The bin of each level."""
        return np.arange(len(self.levels)) if self.groups is None else np.array(self.groups)

    @property
    def n_bins(self) -> int:
        """Those that have training rows."""
        return int(np.count_nonzero(np.bincount(self.bins, self.weights)))

    @cached_property
    def _table(self) -> Array:
        return np.column_stack([self.scores, np.average(self.scores, 1, self.weights)])

    def columns(self, codes: Array) -> list[Array]:
        """Return the scores of rows at these levels. An unseen level gets their average."""
        return [scores[codes] for scores in self._table]


Encoding = Annotated[
    Numeric | Standardized | Spline | Category | Supervised, Field(discriminator="kind")
]


def is_evidence(encoding: Encoding) -> bool:
    """Say whether an encoding is a weight of evidence."""
    return isinstance(encoding, Supervised) and encoding.kind == "woe"


def _level_numbers(column: Column, labels: Labels) -> Array | None:
    """Return the value of each level of a column, with a float32 as the decimal it stands for."""
    if labels.numbers is not None and is_float32(column):
        return as_float64(labels.numbers.astype(np.float32))
    return labels.numbers


def _exact_numbers(levels: Sequence[str], numbers: list[float]) -> list[float]:
    """Return the levels' values, in which long integers that round alike still differ."""
    return list(map(exact_number, levels, numbers)) if reaches_long(numbers) else numbers


def match_levels(column: Column, places: dict[str, int], numbers: list[float] | None) -> Array:
    """Return each row's entry of `places`, `len(places)` for another level, and -1 if missing."""
    labels = as_labels(column)
    found = [places.get(level, len(places)) for level in labels.levels]
    if not isinstance(column, Labels) and labels.numbers is not None and numbers is not None:
        # Numbers have no spelling, so they match the one level that has their value.
        known = _exact_numbers(sorted(places, key=places.__getitem__), numbers)
        repeats = Counter(known)
        by_value = {value: place for place, value in enumerate(known) if repeats[value] == 1}
        readings = [_exact_numbers(labels.levels, labels.numbers.tolist())]
        if is_float32(column):  # its decimal wins, but training may have seen it cast to float64
            readings.append(as_float64(labels.numbers.astype(np.float32)).tolist())
        for values in readings:
            found = [by_value.get(value, place) for value, place in zip(values, found, strict=True)]
    dtype = np.min_scalar_type(-len(places) - 1)
    if found == list(range(len(found))):
        return labels.codes.astype(dtype, copy=False)
    return labels.lookup(np.array(found, dtype), -1)


@plain_data
class LevelCounts:
    """The levels of one column, gathered over batches that have no missing values."""

    def __init__(self) -> None:
        self.rows: Counter[str] = Counter()
        self.weights: Counter[str] = Counter()
        self.numbers: dict[str, float] = {}
        self.order: dict[str, None] = {}
        self.ordered = False
        """Whether the user stated that `order` rises."""

    def add(self, column: Column, weights: Array | None = None) -> None:
        labels = as_labels(column)
        rows = count_codes(labels.codes, len(labels.levels))
        weight = rows if weights is None else count_codes(labels.codes, len(rows), weights)
        self.ordered |= labels.ordered
        if labels.categorical:
            self.order.update(dict.fromkeys(labels.levels))
        present = np.flatnonzero(rows)
        levels = [labels.levels[code] for code in present.tolist()]
        self.rows.update(dict(zip(levels, rows[present].tolist(), strict=True)))
        self.weights.update(dict(zip(levels, weight[present].tolist(), strict=True)))
        if (numbers := _level_numbers(column, labels)) is not None:
            self.numbers.update(zip(levels, numbers[present].tolist(), strict=True))

    def merge(self, other: "LevelCounts") -> None:
        self.rows.update(other.rows)
        self.weights.update(other.weights)
        self.numbers.update(other.numbers)
        self.order.update(other.order)
        self.ordered |= other.ordered

    def sorted(self) -> tuple[list[str], list[float] | None]:
        """Return the levels in order, and their values if they all are numbers."""
        numeric = len(self.numbers) == len(self.rows)
        if self.order:
            levels = [
                level
                for level in self.order | dict.fromkeys(sorted(self.rows))
                if level in self.rows
            ]
        elif numeric:
            values = _exact_numbers(list(self.numbers), list(self.numbers.values()))
            levels = [level for _, level in sorted(zip(values, self.numbers, strict=True))]
        else:
            levels = sorted(self.rows)
        return levels, [self.numbers[level] for level in levels] if numeric else None


def find_level(wanted: str, levels: list[str], numbers: list[float] | None, key: str) -> int:
    """Return the place of the level that a setting names: by its text, its case, or its value."""
    if wanted in levels:
        return levels.index(wanted)
    found = [place for place, level in enumerate(levels) if level.casefold() == wanted.casefold()]
    if not found and numbers:
        found = _places_of_value(wanted, _exact_numbers(levels, numbers))
    if len(found) != 1:
        raise InputError(f"the fitted rows have no {wanted!r}. {suggest(wanted, levels)}", key)
    return found[0]


def _places_of_value(text: str, numbers: list[float]) -> list[int]:
    try:
        value = exact_number(text, float(text))
    except ValueError:
        return []
    return [place for place, number in enumerate(numbers) if number == value]
