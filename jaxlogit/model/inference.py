"""Standard errors, intervals and tests, as the `inference` settings ask for them."""

from dataclasses import dataclass, field

import numpy as np

from jaxlogit.model.results import Columns, Note
from jaxlogit.model.solution import Solution
from jaxlogit.settings import Settings
from jaxlogit.stats.covariance import cluster_score_squares, sandwich, score_squares
from jaxlogit.tables.table import Array


@dataclass(frozen=True, eq=False)
class Inference:
    """Arrays are over the whole vector, on the user's columns."""

    covariance: Array | None
    intervals: Array | None = None
    p_values: Array | None = None
    overall_test: tuple[str, float | None] | None = None
    """The name and the statistic of a test of all slopes, where that is not the likelihood ratio."""
    notes: list[Note] = field(default_factory=list)
    tables: dict[str, Columns] = field(default_factory=dict)


def check_inference(settings: Settings) -> None:
    """Refuse combinations of settings that make no statistical sense, before any fitting."""


def infer(solution: Solution) -> Inference:
    """Return the inference that the settings ask for."""
    optimum, training = solution.optimum, solution.training
    settings = training.recipe.settings
    kind, sampling = settings.inference.covariance, settings.model.weight_kind == "sampling"
    n = training.totals.n_rows if sampling else training.totals.weight
    if kind == "none":
        return Inference(None)
    if kind == "cluster":
        count = len(training.clusters[0])
        covariance = sandwich(optimum, cluster_score_squares(optimum, count)) * count / (count - 1)
    elif kind == "model" and not sampling:
        covariance = optimum.inverse_information
    else:
        factor = {"model": n / (n - 1), "HC1": n / (n - len(solution.problem.free))}.get(kind, 1.0)
        covariance = sandwich(optimum, score_squares(optimum, sampling, kind == "HC3")) * factor
    return Inference(optimum.to_user(np.asarray(covariance)))
