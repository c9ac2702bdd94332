"""The plain records of a fit: its statistics, its notes and its small tables."""

from typing import Any

from pydantic import BaseModel, ConfigDict

ResultTable = dict[str, list[Any]]
"""A small table of results, as lists of text and numbers."""


NOT_ESTIMABLE = "not_estimable"
"""The column that tables of effects and contrasts gain where a model has aliased columns. It
counts what the data do not determine: rows of an average, or 1 for a contrast."""


class Record(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)


class Note(Record):
    """Something that the reader of a fit has to know."""

    kind: str
    message: str
    terms: list[str] = []
    n_rows: int | None = None


class DroppedRows(Record):
    n_read: int
    filtered: int
    missing: int
    zero_weight: int
    by_column: dict[str, int]
    """Rows with a missing value. One row may count under several columns."""


class GroupCounts(Record):
    fitted: int
    dropped: int
    """Groups of one outcome, which tell a conditional model nothing."""
    dropped_rows: int


class AbsorbedCounts(Record):
    """The levels of one absorbed factor."""

    factor: str
    fitted: int
    dropped: int
    """Those of one outcome, and those that lost all their rows to other factors."""
    dropped_rows: int


class Statistics(Record):
    """The figures of a fit as a whole. Those that do not apply are None."""

    likelihood: str
    n_rows: int
    n_observations: float
    """The rows that frequency weights stand for; otherwise `n_rows`."""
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
    """The kind of test of all slopes that the next two come from."""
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
    filled: dict[str, int] = {}
    """By column, the fitted rows whose missing value was filled or made a level of its own."""
    events_per_coefficient: float | None = None
    groups: GroupCounts | None = None
    absorbed: list[AbsorbedCounts] = []
    n_absorbed: int = 0
    """The absorbed effects that the rows determine. They are among `n_coefficients`."""
    strength: float | None = None
    """Of a ridge, lasso or elastic-net penalty, as given or as cross-validation chose it."""
    n_nonzero: int | None = None
    """The penalised coefficients that are not zero."""
    df_denominator: float | None = None
    """The covariance's degrees of freedom, where tests use t and F."""
    integration: str | None = None
    """How random effects were integrated, and what the check of that found."""
    starts: str | None = None
    """How many of the starts of latent classes reached the best maximum."""
    finishing_steps: int | None = None
    """The steps of Newton's method, or of L-BFGS, that checked and finished another method's fit."""
