"""The keys under `inference.survey`."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from jaxlogit.settings.base import Label, Section

_Positive = Annotated[float, Field(gt=0)]
_OF_STRATA = ("strata", "psu", "fpc", "lonely")
_OF_REPLICATES = ("kind", "scale", "rho", "mse")


class SurveySettings(Section):
    """How the sample was drawn: its strata and PSUs, or else its replicate weights."""

    strata: Label | None = Field(None, description="The column that names each row's stratum.")
    psu: Label | None = Field(
        None,
        description="The column that names each row's primary sampling unit within its stratum. "
        "By default each row is one.",
    )
    fpc: Label | None = Field(
        None,
        description="The column with the number of PSUs in the stratum's population, or with the "
        "fraction of them that was sampled.",
    )
    lonely: Literal["error", "centre", "certainty"] = Field(
        "error", description="What to do with a stratum that has one PSU."
    )
    replicates: list[Label] | None = Field(
        None,
        min_length=1,
        description="The columns of replicate weights: a list, or a pattern such as `repwt*`.",
    )
    kind: Literal["jackknife", "brr", "fay", "bootstrap", "successive_differences"] | None = Field(
        None, description="How the replicate weights were made."
    )
    scale: _Positive | list[_Positive] | None = Field(
        None,
        description="What multiplies the replicates' squared deviations: one number, or one for "
        "each replicate. By default it follows from `kind`.",
    )
    rho: Annotated[float, Field(ge=0, lt=1)] | None = Field(
        None,
        description="Fay's coefficient: the factor on the weights of the half that is left out.",
    )
    mse: bool = Field(
        False,
        description="Measure the replicates' deviations from the full sample's estimate, and not "
        "from their own mean.",
    )
    df: _Positive | None = Field(
        None, description="The degrees of freedom, where the survey's manual states them."
    )

    @field_validator("replicates", mode="before")
    @classmethod
    def _one_or_many(cls, value: Any) -> Any:
        return [value] if isinstance(value, str) else value

    @field_validator("lonely", mode="before")
    @classmethod
    def _other_spellings(cls, value: Any) -> Any:
        return "centre" if value in ("center", "adjust") else value

    def _given(self, keys: tuple[str, ...]) -> list[str]:
        return [key for key in keys if getattr(self, key) != type(self).model_fields[key].default]

    @model_validator(mode="after")
    def _one_kind_of_design(self) -> Self:
        if self.replicates is None:
            if given := self._given(_OF_REPLICATES):
                raise ValueError(f"`{given[0]}` applies only with `replicates`")
            return self
        if given := self._given(_OF_STRATA):
            raise ValueError(
                f"replicate weights already hold the design. Remove `{given[0]}`, or `replicates`"
            )
        if self.kind is None:
            raise ValueError(
                "say how the replicate weights were made. Add `kind`: jackknife, brr, fay, bootstrap "
                "or successive_differences"
            )
        if self.rho is not None and self.kind != "fay":
            raise ValueError("`rho` applies only with `kind: fay`")
        return self
