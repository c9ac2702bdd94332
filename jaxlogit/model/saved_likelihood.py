"""How a saved model names its likelihood."""

from pathlib import Path

from jaxlogit.errors import InputError
from jaxlogit.likelihoods import Likelihood
from jaxlogit.likelihoods.builtin import BUILT_IN
from jaxlogit.likelihoods.family import Family
from jaxlogit.model.results import Record
from jaxlogit.settings import ModelSettings


class SavedLikelihood(Record):
    name: str


def save_likelihood(model: ModelSettings, family: Family) -> SavedLikelihood:
    if family.likelihood not in BUILT_IN.values():
        raise InputError("only a model with a built-in likelihood can be saved.")
    return SavedLikelihood(name=family.likelihood.name)


def restore_likelihood(saved: SavedLikelihood, model_path: Path, trust_code: bool) -> Likelihood:
    return BUILT_IN[saved.name]
