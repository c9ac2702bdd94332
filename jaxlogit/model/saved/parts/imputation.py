"""The saved form of one imputed copy's fit. Its labels are those of the pooled model."""

from pydantic import Field

from jaxlogit.model.saved.format_1 import Numbers, Part


class Copy(Part):
    vector: Numbers
    covariance: Numbers | None
    """The lower triangle, row by row, over the whole vector."""
    root: Numbers | None
    """Row by row, a square root of it, where the matrix alone lacks digits."""
    unmeasured: Numbers | None
    df: float | None = Field(gt=0)
