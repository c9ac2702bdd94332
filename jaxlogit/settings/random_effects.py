"""The keys of random effects and latent classes, and the settings that those rule out."""

from typing import TYPE_CHECKING

from pydantic import Field, field_validator

from jaxlogit.errors import InputError
from jaxlogit.settings.base import Label, Section, Seed

if TYPE_CHECKING:
    from jaxlogit.settings import Settings

MEMBERSHIP = "membership"
"""The name of `segments.formula` among a model's formulas."""


class Points(Section):
    """A fixed number of adaptive points."""

    points: int = Field(
        ge=1,
        le=65_536,
        description="Along each dimension; in all, for a factor with over three effects. 1 is Laplace.",
    )

    @field_validator("points")
    @classmethod
    def _enough_for_a_curvature(cls, points: int) -> int:
        if points == 2:
            raise ValueError("two points cannot measure a posterior's width. Use 3 or more")
        return points


class Segments(Section):
    """Latent classes, each with coefficients of its own."""

    count: int = Field(ge=2, le=20, description="The number of segments.")
    by: Label | None = Field(
        None,
        description="The column of the units that belong to one; by default each row or group.",
    )
    formula: str = Field("~ 1", description="The terms that predict a unit's segment.")
    starts: int = Field(10, ge=1, le=1000, description="The random starts.")
    seed: Seed = Field(0, description="Fixes the starts.")


def check_latent_settings(settings: "Settings", has_random_terms: bool) -> None:
    """Refuse what a likelihood that sums over unobserved effects or classes cannot do."""
    model, solver, inference = settings.model, settings.solver, settings.inference
    if not has_random_terms:
        for key in ("integration", "distributions"):
            if getattr(model, key) not in ("auto", {}):
                raise InputError(
                    "this key is for random effects, and the formula has no term such as `(1 | g)`. "
                    "Add one, or remove the key.",
                    f"model.{key}",
                )
    if not (has_random_terms or model.segments):
        return
    if has_random_terms and model.segments:
        raise InputError(
            "segments and random terms are two models of how units differ, and are not fitted "
            "together. Keep one.",
            "model.segments",
        )
    if model.segments and model.start:
        raise InputError("segments are fitted from random starts. Remove this.", "model.start")
    what = "random effects" if has_random_terms else "segments"
    reasons = {
        "model.penalty": (
            model.penalty,
            "a penalty is defined for a likelihood with no unobserved part",
        ),
        "model.select": (model.select, "selection would refit them for each term"),
        "model.event_rate": (model.event_rate, "sampling by outcome changes how the groups differ"),
        "scorecard": (settings.scorecard, "points must add up to the log-odds"),
        "model.bounds": (model.bounds, "their solver keeps to no bounds"),
        "solver.method": (
            solver.name not in ("auto", "newton"),
            "they are fitted by Newton's method",
        ),
        "solver.device": (solver.device == "gpu", "their sums over groups run on the CPU"),
        "solver.distributed": (solver.distributed, "a group's rows must all be on one machine"),
        "inference.diagnostics": (
            inference.diagnostics,
            "a row has no term of the likelihood to itself",
        ),
        "inference.covariance": (inference.covariance == "HC3", "a row has no leverage of its own"),
    }
    for key, (is_set, reason) in reasons.items():
        if is_set:
            raise InputError(f"this does not go with {what}, since {reason}. Remove it.", key)
