"""The keys under `encodings`."""

from collections.abc import Iterable, Mapping
from itertools import pairwise
from typing import Annotated, Any, Literal, Self

from pydantic import Field, ValidationInfo, field_validator, model_validator

from jaxlogit.settings.base import Label, Section

EVERY_PREDICTOR = "*"
"""The key under `encodings` that stands for each predictor with no entry of its own."""

_OF_LEVELS = ("min_count", "unseen")
_OF_OPTIMAL_BINS = ("monotone", "min_share", "max_bins")
_OF_SUPERVISED = (*_OF_LEVELS, "bins", "edges", "special", "smoothing", "cross_fit")
# The keys of each kind, besides `missing`. With no kind, a column is a number or a dummy.
_KEYS: dict[str | None, tuple[str, ...]] = {
    None: ("reference", *_OF_LEVELS),
    "dummy": ("reference", *_OF_LEVELS),
    "onehot": ("reference", *_OF_LEVELS),
    "standardize": (),
    "spline": ("df", "knots", "boundary"),
    "bins": ("bins", "edges", "special", "reference", "unseen"),
    "woe": (*_OF_SUPERVISED, *_OF_OPTIMAL_BINS),
    "target": _OF_SUPERVISED,
}


class EncodingSettings(Section):
    """How one column enters the model."""

    kind: Literal["dummy", "onehot", "standardize", "spline", "bins", "woe", "target"] | None = (
        Field(None, description="`dummy` is the default for text, and makes a number a category.")
    )
    missing: Literal["drop", "error", "mean", "median", "level", "indicator"] = Field(
        "drop",
        description="What to do with a row that misses this column. With `bins: optimal` the "
        "default is `level`.",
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
    bins: Annotated[int, Field(ge=2, le=1000)] | Literal["optimal"] | None = Field(
        None,
        description="The number of bins, cut at quantiles; 10 by default. For `woe`, `optimal` "
        "finds the bins, or the groups of levels, with the greatest information value.",
    )
    edges: list[float] | None = Field(
        None, min_length=1, max_length=1000, description="Where to cut, in place of `bins`."
    )
    special: list[float] | None = Field(
        None, max_length=100, description="Codes such as -9999, each of which is a bin of its own."
    )
    monotone: Literal["auto", "increasing", "decreasing", "peak", "valley", "none"] | None = Field(
        None,
        description="How the event rate moves over optimal bins. `auto` takes the better of "
        "`increasing` and `decreasing`. By default it may also turn once, if the rows clearly do.",
    )
    min_share: float | None = Field(
        None,
        ge=0,
        le=0.5,
        description="An optimal bin's least share of the rows. By default 0.05, and with many "
        "events down to 0.01 for the first bin and the last.",
    )
    max_bins: int | None = Field(
        None, ge=2, le=100, description="The most optimal bins, besides special and missing values."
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

    @model_validator(mode="before")
    @classmethod
    def _with_defaults(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        if isinstance(given.get("special"), int | float):
            given = given | {"special": [given["special"]]}
        if given.get("bins") == "optimal" and "missing" not in given:
            given = given | {"missing": "level"}
        return given

    @field_validator("bins", mode="wrap")
    @classmethod
    def _count_or_optimal(cls, value: Any, validate: Any) -> Any:
        try:
            return validate(value)
        except ValueError:
            raise ValueError(
                f"this should be a whole number from 2 to 1000, or `optimal`, not {value!r}"
            ) from None

    @field_validator(*{key for keys in _KEYS.values() for key in keys})
    @classmethod
    def _suits_kind(cls, value: Any, info: ValidationInfo) -> Any:
        if value is None or "kind" not in info.data:
            return value
        if info.field_name not in _KEYS[info.data["kind"]]:
            kinds = " or ".join(k for k, keys in _KEYS.items() if k and info.field_name in keys)
            raise ValueError(f"this key applies only with `kind:` {kinds}. Set that, or remove it")
        if info.field_name == "special":
            return sorted(set(value))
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

    @model_validator(mode="after")
    def _suits_optimal_bins(self) -> Self:
        given = [key for key in _OF_OPTIMAL_BINS if getattr(self, key) is not None]
        if given and not self.optimal:
            raise ValueError(
                f"`{given[0]}` applies only with `bins: optimal`. Set that, or remove it"
            )
        if self.optimal and self.kind != "woe":
            raise ValueError(
                "`bins: optimal` applies only with `kind: woe`. Set that, or give a number"
            )
        if self.optimal and (self.smoothing or self.cross_fit):
            raise ValueError(
                "optimal bins are chosen by the outcomes of all training rows, so they take no "
                "`smoothing` or `cross_fit`. For steadier values, raise `min_share`"
            )
        return self

    @property
    def optimal(self) -> bool:
        return self.bins == "optimal"

    @property
    def has_direction(self) -> bool:
        """Whether `monotone` says which way the event rate moves, which presumes an order."""
        return self.monotone in ("increasing", "decreasing", "peak", "valley")

    @property
    def keeps_missing(self) -> bool:
        """Whether a category or bins get the level `(missing)`."""
        return self.missing in ("level", "indicator")

    @property
    def supervised(self) -> bool:
        """Whether its values are learned from the outcome."""
        return self.kind in ("woe", "target")

    @property
    def cross_fitted(self) -> bool:
        return self.kind == "target" if self.cross_fit is None else self.cross_fit

    @property
    def binned(self) -> bool:
        """Whether it asks for bins that only a number can have."""
        return self.kind == "bins" or isinstance(self.bins, int) or self.edges is not None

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


def for_each_predictor(
    encodings: Mapping[str, EncodingSettings], keys: Iterable[str]
) -> dict[str, EncodingSettings]:
    """Return `encodings` with the entry of `*` under each of the predictors' `keys` that has none."""
    own = dict(encodings)
    if (default := own.pop(EVERY_PREDICTOR, None)) is None:
        return own
    return dict.fromkeys(keys, default) | own
