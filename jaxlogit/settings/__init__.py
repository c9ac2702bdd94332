"""The schema of a config. Python keywords are checked against the same schema."""

from pydantic import Field

from jaxlogit.settings.base import Label, Section, label_of, validated
from jaxlogit.settings.choice import ChoiceSettings
from jaxlogit.settings.data import DataSettings
from jaxlogit.settings.encodings import EncodingSettings
from jaxlogit.settings.evaluation import EvaluationSettings, SplitSettings
from jaxlogit.settings.inference import InferenceSettings
from jaxlogit.settings.model import ModelSettings
from jaxlogit.settings.scorecard import ScorecardSettings
from jaxlogit.settings.solver import SolverSettings

__all__ = [
    "DataSettings",
    "EncodingSettings",
    "EvaluationSettings",
    "InferenceSettings",
    "ModelSettings",
    "Settings",
    "SolverSettings",
    "SplitSettings",
    "label_of",
    "validated",
]


class Settings(Section):
    """A whole config."""

    data: DataSettings = Field(default_factory=DataSettings)
    model: ModelSettings
    encodings: dict[Label, EncodingSettings] = {}
    scorecard: ScorecardSettings | None = None
    split: SplitSettings | None = None
    solver: SolverSettings = Field(default_factory=SolverSettings)
    inference: InferenceSettings = Field(default_factory=InferenceSettings)
    evaluation: EvaluationSettings = Field(default_factory=EvaluationSettings)
    choice: ChoiceSettings | None = None
    report: bool = Field(True, description="Write `report.html`.")
