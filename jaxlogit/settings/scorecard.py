"""The keys under `scorecard` and `model.select`."""

from itertools import pairwise
from typing import Annotated, Any, Literal

from pydantic import Field, field_validator, model_validator

from jaxlogit.settings.base import Label, Section


class SelectSettings(Section):
    """Stepwise selection among the formula's terms."""

    by: Literal["aic", "bic"] = Field("aic", description="The criterion that each step lowers.")
    keep: list[Label] = Field([], description="Terms that stay, whatever the criterion says.")

    @model_validator(mode="before")
    @classmethod
    def _from_short_forms(cls, value: Any) -> Any:
        if isinstance(value, dict) and isinstance(value.get("keep"), str):
            return value | {"keep": [value["keep"]]}
        return {"by": value} if isinstance(value, str) else value


class ScorecardSettings(Section):
    """A points card: score = points + pdo x log2(odds against the event / odds)."""

    points: float = Field(600, ge=-1e9, le=1e9, description="The score at the odds of `odds`.")
    odds: float = Field(50, gt=0, description="The non-events for each event, at that score.")
    pdo: float = Field(20, gt=0, le=1e9, description="The points that double those odds.")
    round: bool = Field(True, description="Give each bin a whole number of points.")
    reasons: int = Field(
        4, ge=0, le=100, description="How many reasons for its score each row gets."
    )
    grades: Annotated[int, Field(ge=1, le=100)] | Annotated[list[float], Field(max_length=99)] = (
        Field(
            8,
            description="The number of rating grades, which divide the training rows evenly, or a "
            "list of the scores at which a better grade starts.",
        )
    )

    @model_validator(mode="before")
    @classmethod
    def _from_true(cls, value: Any) -> Any:
        return {} if value is True else value

    @field_validator("grades", mode="wrap")
    @classmethod
    def _count_or_limits(cls, value: Any, validate: Any) -> Any:
        try:
            grades = validate(value)
        except ValueError:
            raise ValueError(
                f"give a number from 1 to 100, or scores such as [560, 580, 600], not {value!r}"
            ) from None
        if isinstance(grades, list) and any(a == b for a, b in pairwise(sorted(grades))):
            raise ValueError("list each score once")
        return grades
