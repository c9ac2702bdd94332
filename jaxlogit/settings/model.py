"""The keys under `model`."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, FiniteFloat, field_validator, model_validator

from jaxlogit.settings.base import Label, OneOrSeveral, Section, Share, validated
from jaxlogit.settings.random_effects import Points, Segments
from jaxlogit.settings.scorecard import SelectSettings


class Weights(Section):
    """A column of row weights."""

    column: Label = Field(description="The column that holds the weights.")
    kind: Literal["frequency", "sampling"] = Field(
        description="`frequency`: a row stands for that many equal rows. `sampling`: survey weights."
    )


class Penalty(Section):
    """Firth's penalty, or a shrinkage penalty on glmnet's scale."""

    kind: Literal["firth", "ridge", "lasso", "elastic_net"] = Field(description="The penalty.")
    strength: Annotated[float, Field(gt=0)] | Literal["cv"] | None = Field(
        None, description="A number, or by default `cv` to choose it by cross-validation."
    )
    l1_ratio: Annotated[float, Field(ge=0, le=1)] | None = Field(
        None, description="The lasso's share of an elastic net; 0.5 by default."
    )
    standardize: bool = Field(True, description="Penalise as if each column had variance 1.")
    exempt: Annotated[list[Label], OneOrSeveral] = Field(
        [], description="Terms or columns that are not penalised."
    )
    rule: Literal["min", "1se"] = Field(
        "min", description="Take the least loss, or the strongest within a standard error of it."
    )
    folds: int = Field(10, ge=2, le=100, description="The folds that choose the strength.")
    steps: int = Field(100, ge=2, le=1000, description="The strengths on the path.")
    min_ratio: Share | None = Field(None, description="The path's last strength over its first.")

    @model_validator(mode="before")
    @classmethod
    def _from_bare_kind(cls, value: Any) -> Any:
        value = {"kind": value} if isinstance(value, str) else value
        if (
            isinstance(value, dict)
            and value.get("kind") != "firth"
            and value.get("strength") is None
        ):
            return value | {"strength": "cv"}
        return value

    @field_validator("strength", mode="wrap")
    @classmethod
    def _number_or_cv(cls, value: Any, validate: Any) -> Any:
        try:
            return validate(value)
        except ValueError:
            raise ValueError(f"this should be a number above 0, or `cv`, not {value!r}") from None

    @model_validator(mode="after")
    def _keys_suit_the_kind(self) -> Self:
        given = self.model_dump(exclude_defaults=True).keys() - {"kind"}
        if self.kind == "firth" and given:
            raise ValueError(f"`{min(given)}` does not apply to Firth's penalty. Remove it")
        if self.l1_ratio is not None and self.l1_ratio != self.l1_share:
            raise ValueError("`l1_ratio` applies to `kind: elastic_net`. Use that, or remove it")
        of_cv = given & {"rule", "folds", "steps", "min_ratio"}
        if of_cv and self.strength != "cv":
            raise ValueError(
                f"`{min(of_cv)}` applies only with `strength: cv`. Use that, or remove it"
            )
        return self

    @property
    def l1_share(self) -> float:
        mixed = 0.5 if self.l1_ratio is None else self.l1_ratio
        return {"ridge": 0.0, "lasso": 1.0}.get(self.kind, mixed)


class Bound(Section):
    """Limits on a coefficient, on the scale of its column."""

    min: float | None = Field(None, description="The least value.")
    max: float | None = Field(None, description="The greatest value.")

    @model_validator(mode="after")
    def _leaves_room(self) -> Self:
        if self.min is None and self.max is None:
            raise ValueError("give `min`, `max` or both, as in `{max: 0}`")
        if self.min is not None and self.max is not None and self.min > self.max:
            raise ValueError("`min` is above `max`. Swap them")
        return self


class ModelSettings(Section):
    """What to fit."""

    formula: str = Field(description="The outcome and the terms: `y ~ x + g`.")
    likelihood: Any = Field(
        None,
        description="`logit` for two classes and `multinomial` for more, unless given: `probit`, "
        "`cloglog`, `ordinal`, `conditional`, `nested`, or your own as `file.py:name`.",
    )
    event: Label | None = Field(None, description="Of two classes, the one that is modelled.")
    baseline: Label | None = Field(None, description="The class that others are compared with.")
    order: list[Label] | None = Field(None, description="The classes of an ordinal model, rising.")
    non_proportional: Annotated[list[Label], OneOrSeveral] = Field(
        [], description="The terms of an ordinal model that get a coefficient at each cutpoint."
    )
    group: Label | None = Field(None, description="The matched set of a conditional model.")
    alternative: Label | None = Field(
        None, description="The column that names each row's alternative, in a model of choices."
    )
    available: Label | None = Field(
        None, description="The column that says whether a row's alternative was on offer."
    )
    nests: dict[Label, list[Label]] | None = Field(
        None,
        description="The alternatives in each nest of a nested logit: `{rail: [tram, train]}`.",
    )
    characteristics: list[Label] | None = Field(
        None,
        description="The factors that are constant within every group, whose interactions with a "
        "category leave out its reference level. By default the rows show which they are.",
    )
    trials: Label | None = Field(None, description="The outcome counts events out of this column.")
    offset: Label | None = Field(None, description="A column added to the linear predictor.")
    predictors: dict[str, str] = Field({}, description="Formulas of a likelihood's predictors.")
    without_intercept: Annotated[list[str], OneOrSeveral] = Field(
        [],
        description="Those of `predictors` whose intercept is fixed at 0. Unlike with `~ 0 + g`, "
        "their factors keep a reference level.",
    )
    columns: list[Label] = Field([], description="Further columns that a likelihood reads.")
    weights: Weights | None = Field(None, description="Row weights.")
    penalty: Penalty | None = Field(None, description="A penalty; none by default.")
    bias_correction: bool = Field(
        False, description="Correct the bias that absorbed levels of few rows leave."
    )
    new_levels: Literal["empty", "average"] = Field(
        "empty", description="What `predict` gives an absorbed level that training did not see."
    )
    select: SelectSettings | None = Field(None, description="Stepwise selection of terms.")
    event_rate: Share | None = Field(
        None,
        description="The portfolio's, if the rows were sampled by outcome. It moves the intercept.",
    )
    bounds: dict[Label, Bound] = Field({}, description="Limits on terms: `{age: {min: 0}}`.")
    start: dict[Label, FiniteFloat | list[FiniteFloat]] = Field(
        {}, description="Starting values by term, `class[term]` or parameter: `{age: 0.1}`."
    )

    integration: Literal["auto", "laplace"] | Points = Field(
        "auto",
        description="How random effects are integrated: `auto`, `laplace` or `{points: 25}`.",
    )
    distributions: dict[Label, Literal["normal", "lognormal", "-lognormal"]] = Field(
        {}, description="The laws of a mixed logit's random coefficients: `{price: -lognormal}`."
    )
    segments: Segments | None = Field(None, description="Latent classes.")

    @field_validator("integration", mode="before")
    @classmethod
    def _method_or_points(cls, value: Any) -> Any:
        if isinstance(value, dict):
            return validated(Points, value)
        if not isinstance(value, Points) and value not in ("auto", "laplace"):
            raise ValueError(f"this should be `auto`, `laplace` or `{{points: 25}}`, not {value!r}")
        return value

    @field_validator("start", mode="wrap")
    @classmethod
    def _numbers_by_name(cls, value: Any, validate: Any) -> Any:
        try:
            return validate(value.to_dict() if hasattr(value, "to_dict") else value)
        except ValueError:
            raise ValueError(
                "give a finite number, or a list of them, for each name, as in `{age: 0.1}`"
            ) from None

    @model_validator(mode="after")
    def _predictors_have_formulas(self) -> Self:
        unknown = [name for name in self.without_intercept if name not in self.predictors]
        if unknown:
            raise ValueError(
                f"`without_intercept` names {unknown[0]!r}, which has no formula under "
                "`predictors`. Give it one, or remove it"
            )
        return self

    @property
    def points(self) -> int | None:
        """The points that integrate a random effect: 1 for Laplace's method, or None to choose."""
        if isinstance(self.integration, Points):
            return self.integration.points
        return 1 if self.integration == "laplace" else None

    @property
    def shrunk(self) -> bool:
        """Whether there is a ridge, lasso or elastic-net penalty."""
        return self.penalty is not None and self.penalty.kind != "firth"

    @property
    def firth(self) -> bool:
        return self.penalty is not None and self.penalty.kind == "firth"

    @property
    def weight_kind(self) -> str | None:
        return self.weights.kind if self.weights else None

    @property
    def sampled(self) -> bool:
        """Whether there are sampling weights, which count no rows and have no scale."""
        return self.weight_kind == "sampling"
