"""The keys under `solver`."""

from typing import Literal

from pydantic import ByteSize, Field

from jaxlogit.settings.base import Section


class SolverSettings(Section):
    """How the optimum is found."""

    method: str = Field("auto", description="`auto` or `newton`.")
    device: Literal["auto", "cpu", "gpu"] = Field(
        "auto", description="`auto` takes a GPU where there is one and the job is large."
    )
    memory_limit: ByteSize | None = Field(
        None, gt=0, description="The data held at once, as `2GB`; larger data are streamed."
    )
    max_iterations: int | None = Field(None, ge=1, description="The most steps to take.")
    tolerance: float | None = Field(
        None,
        gt=0,
        le=1e-3,
        description="The largest last step, in log-odds for a typical value of a column.",
    )
