"""Format 1 of `model.json`, which version 0.1.0 wrote. This schema never changes.

It imports none of the classes that a live model is made of, so that they are free to change.
A later format reuses the parts of it that it keeps.
"""

from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, PlainSerializer, PlainValidator

Numbers = Annotated[
    np.ndarray,
    PlainValidator(lambda values: np.asarray(values, np.float64)),
    PlainSerializer(np.ndarray.tolist, return_type=list[float]),
]

# Format 1 holds only the settings that the user gave. These are what the others meant.
DEFAULT_SETTINGS: dict[str, dict[str, Any]] = {
    "data": {
        **dict.fromkeys(("names", "separator", "decimal", "thousands", "dates", "sheet")),
        **dict.fromkeys(("skip", "footer", "filter")),
        "missing": [],
        "formats": {},
        "letter_case": {},
        "encoding": "utf-8",
        "derive": {},
    },
    "model": {
        **dict.fromkeys(("event", "baseline", "order", "group", "trials", "offset")),
        **dict.fromkeys(("weights", "penalty")),
        "predictors": {},
        "columns": [],
        "bounds": {},
    },
    "solver": {
        **dict.fromkeys(("batch_size", "memory_limit", "max_iterations", "tolerance")),
        "method": "auto",
        "options": {},
        "seed": 0,
        "device": "auto",
        "distributed": False,
    },
    "inference": {
        **dict.fromkeys(("cluster", "intervals")),
        **dict.fromkeys(("effects", "term_tests", "diagnostics"), False),
        "covariance": "model",
        "draws": 200,
        "seed": 0,
        "level": 0.95,
        "contrasts": [],
    },
    "evaluation": {"threshold": 0.5},
}
DEFAULT_PENALTY: dict[str, Any] = {
    **dict.fromkeys(("strength", "l1_ratio", "min_ratio")),
    "standardize": True,
    "exempt": [],
    "rule": "min",
    "folds": 10,
    "steps": 100,
}
DEFAULT_ENCODING: dict[str, Any] = {
    **dict.fromkeys(("kind", "reference", "min_count", "unseen", "df", "knots", "boundary")),
    **dict.fromkeys(("bins", "edges", "smoothing")),
    "missing": "drop",
}


class Part(BaseModel):
    # JSON has no infinity or NaN, so they are written as the strings that float() reads.
    model_config = ConfigDict(
        extra="forbid", frozen=True, defer_build=True, ser_json_inf_nan="strings"
    )


class Likelihood(Part):
    name: str
    source: str | None
    """`file.py:name` or `module:name`, where a user's likelihood can be found again."""
    sha256: str | None
    fingerprint: list[float] | None
    """Some values of a user's likelihood, which show a change in anything that it depends on."""


class Outcome(Part):
    name: str
    classes: list[str]
    numbers: list[float] | None
    baseline: int
    type: Literal["text", "number", "boolean"]


class Numeric(Part):
    fills: dict[str, float]
    kind: Literal["numeric"]


class Standardized(Part):
    fills: dict[str, float]
    kind: Literal["standardize"]
    mean: float
    scale: float


class Spline(Part):
    fills: dict[str, float]
    kind: Literal["spline"]
    knots: list[float]


class _Levels(Part):
    fills: dict[str, float]
    levels: list[str]
    pooled: list[str]
    values: list[float] | None
    edges: list[float] | None
    keeps_missing: bool
    reference: int
    weights: list[float]
    unseen: Literal["error", "reference", "average"] | None


class Category(_Levels):
    kind: Literal["dummy", "onehot"]


class Supervised(_Levels):
    kind: Literal["woe", "target"]
    classes: list[str]
    scores: list[list[float]]


Encoding = Annotated[
    Numeric | Standardized | Spline | Category | Supervised, Field(discriminator="kind")
]


class Estimates(Part):
    entries: list[int]
    """Each one's index in `vector`."""
    classes: list[str]
    terms: list[str]
    values: Numbers
    status: list[Literal["ok", "aliased", "separated", "bound"]]
    has_odds_ratio: list[bool]
    covariance: Numbers | None
    """The lower triangle, row by row."""
    root: Numbers | None
    """Row by row."""
    intervals: Numbers | None
    p_values: Numbers | None
    untested: list[bool] | None
    """Those whose columns were learned from the outcome."""


class DroppedRows(Part):
    n_read: int
    filtered: int
    missing: int
    zero_weight: int
    by_column: dict[str, int]


class GroupCounts(Part):
    fitted: int
    dropped: int
    dropped_rows: int


class Statistics(Part):
    likelihood: str
    n_rows: int
    n_observations: float
    n_coefficients: int
    df_model: int
    df_residual: float
    log_likelihood: float
    null_log_likelihood: float | None
    deviance: float
    null_deviance: float | None
    aic: float | None
    bic: float | None
    pseudo_r2: float | None
    test: str
    lr_statistic: float | None
    lr_p_value: float | None
    class_weights: dict[str, float]
    converged: bool
    separated: bool
    iterations: int
    method: str
    device: str
    streamed: bool
    dropped: DroppedRows
    events_per_coefficient: float | None
    groups: GroupCounts | None
    strength: float | None
    n_nonzero: int | None
    finishing_steps: int | None


class Note(Part):
    kind: str
    message: str
    terms: list[str]
    n_rows: int | None


class Table(Part):
    names: list[str]
    numbers: dict[str, list[int] | list[float]]
    texts: dict[str, list[str | None]]


class Model(Part):
    format_version: int
    jaxlogit_version: str
    settings: dict[str, Any]
    likelihood: Likelihood
    outcome: Outcome
    table_columns: list[str] | None
    """What `.` in a formula ranged over."""
    encodings: dict[str, Encoding] | None
    """None for a model of a matrix."""
    columns: list[str]
    vector: Numbers
    """Coefficients by predictor and then column, followed by the ancillary parameters."""
    direction: Numbers | None
    """The separating direction."""
    threshold: float
    estimates: Estimates
    statistics: Statistics
    notes: list[Note]
    tables: dict[str, Table]
