"""The keys under `encodings`."""

from itertools import pairwise
from typing import Any, Literal, Self

from pydantic import Field, ValidationInfo, field_validator, model_validator

from jaxlogit.settings.base import Label, Section

_OF_LEVELS = ("min_count", "unseen")
_OF_SUPERVISED = (*_OF_LEVELS, "bins", "edges", "smoothing", "cross_fit")
# The keys of each kind, besides `missing`. With no kind, a column is a number or a dummy.
_KEYS: dict[str | None, tuple[str, ...]] = {
    None: ("reference", *_OF_LEVELS),
    "dummy": ("reference", *_OF_LEVELS),
    "onehot": ("reference", *_OF_LEVELS),
    "standardize": (),
    "spline": ("df", "knots", "boundary"),
    "bins": ("bins", "edges", "reference", "unseen"),
    "woe": _OF_SUPERVISED,
    "target": _OF_SUPERVISED,
}


class EncodingSettings(Section):
    """How one column enters the model."""

    kind: Literal["dummy", "onehot", "standardize", "spline", "bins", "woe", "target"] | None = (
        Field(None, description="`dummy` is the default for text, and makes a number a category.")
    )
    missing: Literal["drop", "error", "mean", "median", "level", "indicator"] = Field(
        "drop", description="What to do with a row that misses this column."
    )
    reference: Label | None = Field(None, description="The level that others are compared with.")
    min_count: int | None = Field(
        None, ge=1, description="Levels with fewer training rows pool into `(other)`."
    )
    unseen: Literal["error", "reference", "average"] | None = Field(
        None, description="How to score a level that training did not see."
    )
    df: int | None = Field(None, ge=1, le=100, description="A spline's columns; 4 by default.")
    knots: list[float] | None = Field(
        None, max_length=100, description="A spline's inner knots, in place of `df`."
    )
    boundary: list[float] | None = Field(
        None,
        min_length=2,
        max_length=2,
        description="A spline is straight beyond these two values. Default: the training range.",
    )
    bins: int | None = Field(
        None, ge=2, le=1000, description="The number of bins, cut at quantiles; 10 by default."
    )
    edges: list[float] | None = Field(
        None, min_length=1, max_length=1000, description="Where to cut, in place of `bins`."
    )
    smoothing: float | None = Field(
        None,
        gt=0,
        description="Rows of the overall rate added to each level (woe: none, target: 20).",
    )
    cross_fit: bool | None = Field(
        None,
        description="Fit each training row with values learned from other rows (woe: false, "
        "target: true).",
    )

    @field_validator(*{key for keys in _KEYS.values() for key in keys})
    @classmethod
    def _suits_kind(cls, value: Any, info: ValidationInfo) -> Any:
        if value is None or "kind" not in info.data:
            return value
        if info.field_name not in _KEYS[info.data["kind"]]:
            kinds = " or ".join(k for k, keys in _KEYS.items() if k and info.field_name in keys)
            raise ValueError(f"this key applies only with `kind:` {kinds}. Set that, or remove it")
        if isinstance(value, list) and any(a >= b for a, b in pairwise(value)):
            raise ValueError("list the values in rising order, each once")
        return value

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        for count, places in (("df", "knots"), ("bins", "edges")):
            if getattr(self, count) is not None and getattr(self, places) is not None:
                raise ValueError(f"give `{count}` or `{places}`, not both")
        if self.missing in ("mean", "median") and self.categorical:
            raise ValueError(f"a category has no {self.missing}. Use `missing: level`")
        if self.unseen == "reference" and self.supervised:
            raise ValueError(f"a {self.kind} encoding has no reference. Use `unseen: average`")
        return self

    @property
    def supervised(self) -> bool:
        """Whether its values are learned from the outcome."""
        return self.kind in ("woe", "target")

    @property
    def cross_fitted(self) -> bool:
        return self.kind == "target" if self.cross_fit is None else self.cross_fit

    @property
    def binned(self) -> bool:
        return self.kind == "bins" or self.bins is not None or self.edges is not None

    @property
    def categorical(self) -> bool:
        """Whether each distinct value is a level, even where all of them are numbers."""
        if self.kind is None:
            return self.reference is not None or self.min_count is not None
        return self.kind in ("dummy", "onehot", "target") and not self.binned

    @property
    def only_missing(self) -> bool:
        """Whether it says nothing but what to do with missing values."""
        return self.model_dump(exclude_defaults=True).keys() <= {"missing"}

    @property
    def fills(self) -> bool:
        return self.missing in ("mean", "median", "indicator")

    @property
    def fixed(self) -> bool:
        """Whether all that it learns from training rows is which levels there are."""
        given = self.kind in (None, "dummy", "onehot") or (self.kind == "bins" and self.edges)
        return bool(given) and self.min_count is None and not self.fills
