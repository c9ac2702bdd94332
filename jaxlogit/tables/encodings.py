"""How one factor becomes numbers or codes. An encoding holds all that it learned in training."""

from collections import Counter
from collections.abc import Iterable
from functools import cached_property
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from jaxlogit.errors import InputError, listing, suggest
from jaxlogit.settings import EncodingSettings
from jaxlogit.tables.table import Array, Column, Labels, as_labels, count_codes

MAX_LEVELS = 20_000


class Learned(BaseModel):
    """State that is saved with a model."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)


class Numeric(Learned):
    """A number that enters as it is."""

    kind: Literal["numeric"] = "numeric"

    @property
    def suffixes(self) -> list[str]:
        """What follows the factor's name in the name of each of its columns."""
        return [""]

    def columns(self, values: Any, xp: Any = np) -> list[Any]:
        return [values]


class Category(Learned):
    """A category that enters as indicators of its levels."""

    kind: Literal["dummy", "onehot"] = "dummy"
    levels: list[str]
    numbers: list[float] | None = None
    reference: int = 0
    weights: list[float]
    """Each level's weight in the average that stands in for an unseen level."""
    unseen: Literal["error", "reference", "average"] | None = None

    @cached_property
    def _places(self) -> dict[str, int]:
        return {level: place for place, level in enumerate(self.levels)}

    def codes(self, column: Column) -> Array:
        """Return each row's level, and one past the last where training did not see it."""
        return match_levels(column, self._places, self.numbers)


Encoding = Annotated[Numeric | Category, Field(discriminator="kind")]


def match_levels(column: Column, places: dict[str, int], numbers: list[float] | None) -> Array:
    """Return each row's entry of `places`, `len(places)` for another level, and -1 if missing."""
    labels = as_labels(column)
    found = [places.get(level, len(places)) for level in labels.levels]
    if not isinstance(column, Labels) and labels.numbers is not None and numbers is not None:
        # Numbers have no spelling, so they match the one level that has their value.
        repeats = Counter(numbers)
        by_value = {value: place for place, value in enumerate(numbers) if repeats[value] == 1}
        found = [by_value.get(v, f) for v, f in zip(labels.numbers.tolist(), found, strict=True)]
    dtype = np.min_scalar_type(-len(places) - 1)
    if found == list(range(len(found))):
        return labels.codes.astype(dtype, copy=False)
    return labels.lookup(np.array(found, dtype), -1)


class LevelCounts:
    """The levels of one column, gathered over batches that have no missing values."""

    def __init__(self) -> None:
        self.rows: Counter[str] = Counter()
        self.weights: Counter[str] = Counter()
        self.numbers: dict[str, float] = {}
        self.order: dict[str, None] = {}

    def add(self, column: Column, weights: Array | None = None) -> None:
        labels = as_labels(column)
        rows = count_codes(labels.codes, len(labels.levels))
        weight = rows if weights is None else count_codes(labels.codes, len(rows), weights)
        if labels.ordered:
            self.order.update(dict.fromkeys(labels.levels))
        for code in np.flatnonzero(rows).tolist():
            level = labels.levels[code]
            self.rows[level] += rows[code].item()
            self.weights[level] += weight[code].item()
            if labels.numbers is not None:
                self.numbers[level] = labels.numbers[code].item()

    def sorted(self) -> tuple[list[str], list[float] | None]:
        """Return the levels in order, and their values if they all are numbers."""
        numeric = len(self.numbers) == len(self.rows)
        if self.order:
            levels = [
                level
                for level in self.order | dict.fromkeys(sorted(self.rows))
                if level in self.rows
            ]
        else:
            levels = sorted(self.rows, key=(lambda v: (self.numbers[v], v)) if numeric else None)
        return levels, [self.numbers[level] for level in levels] if numeric else None


def find_level(wanted: str, levels: list[str], numbers: list[float] | None, key: str) -> int:
    """Return the place of the level that a setting names: by its text, its case, or its value."""
    if wanted in levels:
        return levels.index(wanted)
    found = [place for place, level in enumerate(levels) if level.casefold() == wanted.casefold()]
    try:
        found = found or [p for p, number in enumerate(numbers or ()) if number == float(wanted)]
    except ValueError:
        found = []
    if len(found) != 1:
        raise InputError(f"the fitted rows have no {wanted!r}. {suggest(wanted, levels)}", key)
    return found[0]


def learn_category(
    name: str, batches: Iterable[tuple[Column, Array | None]], settings: EncodingSettings
) -> Category:
    """Learn a category from the column and the weights of each batch of training rows."""
    counts = LevelCounts()
    for column, weights in batches:
        counts.add(column, weights)
        if len(counts.rows) > MAX_LEVELS:
            raise InputError(
                f"{name!r} has over {MAX_LEVELS:,} levels ({listing(counts.rows, 3)}). If it "
                "identifies rows, take it out of the formula.",
                "model.formula",
            )
    levels, numbers = counts.sorted()
    reference = 0
    if settings.reference is not None:
        reference = find_level(settings.reference, levels, numbers, f"encodings.{name}.reference")
    return Category(
        kind=settings.kind or "dummy",
        levels=levels,
        numbers=numbers,
        reference=reference,
        weights=[counts.weights[level] for level in levels],
        unseen=settings.unseen,
    )
