"""The keys under `split` and `evaluation`."""

from typing import Literal

from pydantic import Field

from jaxlogit.settings.base import Label, Section, Seed, Share


class SplitSettings(Section):
    """Which rows are held back to evaluate the model."""

    kind: Literal["holdout", "rule"] = Field(description="How rows are assigned.")
    test: Label | None = Field(
        None, description="The share of test rows (holdout; 0.3), or an expression (rule)."
    )
    seed: Seed = Field(0, description="Fixes the random assignment.")


class EvaluationSettings(Section):
    """How probabilities become predictions."""

    threshold: Share = Field(0.5, description="Above this probability, the event is predicted.")
