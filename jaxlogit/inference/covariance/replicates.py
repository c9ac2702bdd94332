"""The covariance from a survey's replicate weights. The model is fitted again with each set."""

from functools import partial

import numpy as np

from jaxlogit.arrays import Array
from jaxlogit.errors import listing
from jaxlogit.estimation.nearby import replicate_estimates
from jaxlogit.estimation.refit import fit_as_new_data, refit_each
from jaxlogit.inference.covariance.estimate import CovarianceEstimate
from jaxlogit.inference.covariance.matrix import Covariance
from jaxlogit.inference.covariance.replicate_weights import ReplicateWeights
from jaxlogit.records import Note, ResultTable
from jaxlogit.settings.survey import SurveySettings
from jaxlogit.training.solution import Solution


def replicated(solution: Solution, survey: SurveySettings) -> CovarianceEstimate:
    problem, optimum = solution.problem, solution.optimum
    weights = ReplicateWeights(solution.training, survey)
    notes, df = weights.notes(), weights.df

    def fitted(name: str) -> Array:
        factors = weights.factors(name)
        if not factors.any():
            return np.full(problem.layout.size, np.nan)
        estimates = replicate_estimates(optimum, factors)
        return fit_as_new_data(problem, optimum, factors) if estimates is None else estimates

    deviations = refit_each(problem, fitted, weights.names) - optimum.estimates
    lost = np.isnan(deviations)
    deviations[:, lost.any(axis=0)] = 0.0
    if not survey.mse:
        deviations -= deviations.mean(axis=0)
    root = deviations.T * np.sqrt(weights.scales)
    matrix, unstable = root @ root.T, np.flatnonzero(lost.any(axis=0))
    matrix[unstable] = matrix[:, unstable] = np.nan
    named = np.intersect1d(unstable, solution.finite_indices)
    if terms := solution.training.describe(named):
        failing = np.array(weights.names)[lost[:, named].any(axis=1)].tolist()
        message = (
            f"There is no standard error for {listing(terms)}: with the replicate weights "
            f"{listing(failing, 3)} the estimate is separated or cannot be found, and leaving those "
            "out would understate it. Pool rare levels."
        )
        notes.append(Note(kind="replicates", message=message, terms=terms))
    table: ResultTable = {"replicate": weights.names, "scale": weights.scales.tolist()}
    covariance = Covariance(matrix, partial(np.asarray, root), df)
    return CovarianceEstimate(covariance, notes, {"replicates": table})
