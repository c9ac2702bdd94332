"""The keys under `inference`."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from jaxlogit.settings.base import Label, OneOrSeveral, Section, Seed, Share
from jaxlogit.settings.survey import SurveySettings


class InferenceSettings(Section):
    """Standard errors, intervals and tests."""

    covariance: Literal["model", "HC0", "HC1", "HC3", "cluster", "bootstrap", "none"] = Field(
        "model", description="The source of standard errors."
    )
    cluster: Label | Annotated[list[Label], Field(min_length=1, max_length=6)] | None = Field(
        None, description="The column that names each row's cluster, or a list of such columns."
    )
    survey: SurveySettings | None = Field(None, description="The design of a sample survey.")
    draws: int = Field(200, ge=20, le=100_000, description="The number of bootstrap draws.")
    seed: Seed = Field(0, description="Fixes the bootstrap's draws.")
    intervals: Literal["wald", "profile"] | None = Field(
        None, description="`wald` by default, and `profile` under Firth's penalty."
    )
    level: Share = Field(0.95, description="The confidence level.")
    effects: bool = Field(False, description="Write average marginal effects.")
    term_tests: bool = Field(False, description="Write a test for each term.")
    contrasts: list[str] = Field(
        [],
        description="Smooth expressions of coefficients to estimate, as `g[T.b] - g[T.c]` or "
        "`time / price`.",
    )
    by: Annotated[list[Label], OneOrSeveral] = Field(
        [], description="Columns whose subgroups get their own effects and risks."
    )
    at: dict[Label, Any] = Field(
        {}, description="Values at which other variables are held, for effects and risks."
    )
    diagnostics: bool = Field(
        False, description="Write variance inflation and the most influential rows."
    )

    @property
    def clusters(self) -> list[str]:
        """The columns that `cluster` names."""
        return [self.cluster] if isinstance(self.cluster, str) else self.cluster or []

    @field_validator("at")
    @classmethod
    def _plain_values(cls, values: dict[str, Any]) -> dict[str, Any]:
        """NumPy's values could not be saved."""

        def plain(value: Any) -> Any:
            if isinstance(value, list | tuple | range):
                return list(map(plain, value))
            return value.tolist() if hasattr(value, "tolist") else value

        return {name: plain(value) for name, value in values.items()}

    @field_validator("cluster", mode="before")
    @classmethod
    def _different_columns(cls, value: Any) -> Any:
        if not isinstance(value, list | tuple):
            return value
        if len(set(map(str, value))) < len(value):
            raise ValueError("a column is listed twice. Remove one")
        return value[0] if len(value) == 1 else list(value)

    @model_validator(mode="after")
    def _survey_is_the_covariance(self) -> Self:
        if self.survey and (self.cluster or self.covariance not in ("model", "none")):
            raise ValueError(
                "a survey's design decides the standard errors. Remove `covariance` and `cluster`, "
                "and name any clusters in `survey.psu`"
            )
        return self

    @model_validator(mode="after")
    def _cluster_goes_with_its_covariance(self) -> Self:
        if self.covariance == "cluster" and self.cluster is None:
            raise ValueError("cluster errors need the column of clusters. Add `cluster: COLUMN`")
        if self.cluster is not None and self.covariance not in ("cluster", "bootstrap"):
            raise ValueError("`cluster` applies only with `covariance: cluster` or `bootstrap`")
        if len(self.clusters) > 1 and self.covariance == "bootstrap":
            raise ValueError(
                "the bootstrap draws the clusters of one column. For several, use "
                "`covariance: cluster`"
            )
        return self

    @model_validator(mode="after")
    def _draws_go_with_the_bootstrap(self) -> Self:
        for key in ("draws", "seed") if self.covariance != "bootstrap" else ():
            if getattr(self, key) != type(self).model_fields[key].default:
                raise ValueError(f"`{key}` applies only with `covariance: bootstrap`")
        return self
