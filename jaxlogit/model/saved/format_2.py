"""Format 2 of `model.json`: the parts in which it differs from format 1."""

from typing import Any

from pydantic import Field

from jaxlogit.model.saved import format_1
from jaxlogit.model.saved.format_1 import Numbers
from jaxlogit.model.saved.parts import absorbed as absorbed_part
from jaxlogit.model.saved.parts.bins import Encoding
from jaxlogit.model.saved.parts.card import Card
from jaxlogit.model.saved.parts.imputation import Copy
from jaxlogit.model.saved.parts.random_effects import RandomEffects, Segments
from jaxlogit.model.saved.parts.reference import Reference


class Estimates(format_1.Estimates):
    """`covariance` has the rows of separated parameters too, and zeros for aliased or held ones."""

    withheld: list[bool]
    """Those whose standard errors are not shown."""
    has_interval: list[bool]
    df: float | None = Field(gt=0)
    unmeasured: Numbers | None
    """Row by row, the directions whose variance a sandwich could not measure."""


class Statistics(format_1.Statistics):
    df_denominator: float | None
    absorbed: list[absorbed_part.Counts] = Field(default_factory=list)
    n_absorbed: int = 0
    integration: str | None = None
    starts: str | None = None
    filled: dict[str, int]
    """Empty in a model of format 1, which did not count them."""


class Model(format_1.Model):
    settings: dict[str, Any]
    """All of them, so that a change of a default does not change what a file means."""
    null_space: Numbers | None
    """By column, formula and direction. A row that these directions move is not estimable."""
    edges: Numbers | None
    """By parameter and direction. A row on which these directions disagree is not estimable."""
    absorbed: list[absorbed_part.Factor] | None = None
    encodings: dict[str, Encoding] | None  # type: ignore[assignment]
    unselected: list[str] | None = None
    """The terms of the formula that selection left out."""
    card: Card | None = None
    segments: Segments | None = None
    random_effects: RandomEffects | None = None
    reference: Reference | None = None
    estimates: Estimates
    statistics: Statistics
    copies: list[Copy] | None = None
    """The fits of the imputed copies, if the model pools some."""
