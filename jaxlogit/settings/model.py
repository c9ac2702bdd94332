"""The keys under `model`."""

from typing import Any, Literal

from pydantic import Field, model_validator

from jaxlogit.settings.base import Label, Section


class Weights(Section):
    """A column of row weights."""

    column: Label = Field(description="The column that holds the weights.")
    kind: Literal["frequency", "sampling"] = Field(
        description="`frequency`: a row stands for that many equal rows. `sampling`: survey weights."
    )


class Penalty(Section):
    """Firth's penalty, or a shrinkage penalty on glmnet's scale."""

    kind: Literal["firth", "ridge", "lasso", "elastic_net"] = Field(description="The penalty.")

    @model_validator(mode="before")
    @classmethod
    def _from_bare_kind(cls, value: Any) -> Any:
        return {"kind": value} if isinstance(value, str) else value


class ModelSettings(Section):
    """What to fit."""

    formula: str = Field(description="The outcome and the terms: `y ~ x + g`.")
    likelihood: Any = Field(
        None,
        description="`logit` for two classes and `multinomial` for more, unless given: `probit`, "
        "`cloglog`, `ordinal`, `conditional`, or your own as `file.py:name`.",
    )
    event: Label | None = Field(None, description="Of two classes, the one that is modelled.")
    baseline: Label | None = Field(None, description="The class that others are compared with.")
    order: list[Label] | None = Field(None, description="The classes of an ordinal model, rising.")
    group: Label | None = Field(None, description="The matched set of a conditional model.")
    trials: Label | None = Field(None, description="The outcome counts events out of this column.")
    offset: Label | None = Field(None, description="A column added to the linear predictor.")
    predictors: dict[str, str] = Field({}, description="Formulas of a likelihood's predictors.")
    columns: list[Label] = Field([], description="Further columns that a likelihood reads.")
    weights: Weights | None = Field(None, description="Row weights.")
    penalty: Penalty | None = Field(None, description="A penalty; none by default.")

    @property
    def firth(self) -> bool:
        return self.penalty is not None and self.penalty.kind == "firth"

    @property
    def weight_kind(self) -> str | None:
        return self.weights.kind if self.weights else None
