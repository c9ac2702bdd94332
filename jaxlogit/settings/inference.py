"""The keys under `inference`."""

from typing import Any, Literal, Self

from pydantic import Field, model_validator

from jaxlogit.settings.base import Label, Section, Seed, Share


class InferenceSettings(Section):
    """Standard errors, intervals and tests."""

    covariance: Literal["model", "HC0", "HC1", "HC3", "cluster", "bootstrap", "none"] = Field(
        "model", description="The source of standard errors."
    )
    cluster: Label | None = Field(None, description="The column that names each row's cluster.")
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
    by: list[Label] = Field(
        [], description="Columns whose subgroups get their own effects and risks."
    )
    at: dict[Label, Any] = Field(
        {}, description="Values at which other variables are held, for effects and risks."
    )
    diagnostics: bool = Field(
        False, description="Write variance inflation and the most influential rows."
    )

    def bare(self) -> "InferenceSettings":
        """Return settings that use the same rows and compute no inference, as a fold needs."""
        return InferenceSettings(covariance="none").model_copy(update={"cluster": self.cluster})

    @model_validator(mode="after")
    def _cluster_goes_with_its_covariance(self) -> Self:
        if self.covariance == "cluster" and self.cluster is None:
            raise ValueError("cluster errors need the column of clusters. Add `cluster: COLUMN`")
        if self.cluster is not None and self.covariance not in ("cluster", "bootstrap"):
            raise ValueError("`cluster` applies only with `covariance: cluster` or `bootstrap`")
        return self

    @model_validator(mode="after")
    def _draws_go_with_the_bootstrap(self) -> Self:
        for key in ("draws", "seed") if self.covariance != "bootstrap" else ():
            if getattr(self, key) != type(self).model_fields[key].default:
                raise ValueError(f"`{key}` applies only with `covariance: bootstrap`")
        return self
