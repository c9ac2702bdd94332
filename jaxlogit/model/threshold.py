"""Chooses the probability above which the event is predicted."""

from jaxlogit.model.scoring import Scorer
from jaxlogit.model.training import Training


def choose_threshold(scorer: Scorer, training: Training) -> float:
    return training.recipe.settings.evaluation.threshold
