"""The covariance from a survey's replicate weights. The model is fitted again with each set."""

from functools import partial

import numpy as np

from jaxlogit.arrays import Array
from jaxlogit.blas import one_thread
from jaxlogit.errors import listing
from jaxlogit.estimation.nearby import replicate_estimates
from jaxlogit.estimation.refit import fit_as_new_data, refit_each
from jaxlogit.inference.covariance.estimate import CovarianceEstimate
from jaxlogit.inference.covariance.matrix import Covariance
from jaxlogit.inference.covariance.replicate_weights import ReplicateWeights
from jaxlogit.inference.covariance.shared_passes import AT_ONCE, SharedPasses, can_share_passes
from jaxlogit.records import Note, ResultTable
from jaxlogit.settings.survey import SurveySettings
from jaxlogit.threads import parallel_map
from jaxlogit.training.solution import Solution


def _estimates(solution: Solution, weights: ReplicateWeights) -> Array:
    """Return each replicate's estimates, with NaN for those that it cannot give."""
    problem, optimum, names = solution.problem, solution.optimum, weights.names

    def alone(name: str) -> Array:
        factors = weights.factors(name)
        if not factors.any():
            return np.full(problem.layout.size, np.nan)
        estimates = replicate_estimates(optimum, factors)
        return fit_as_new_data(problem, optimum, factors) if estimates is None else estimates

    if not can_share_passes(optimum):
        return refit_each(problem, alone, names)

    def together(start: int) -> list[Array]:
        some = names[start : start + AT_ONCE]
        found = passes.estimates(np.array(list(map(weights.factors, some))))
        return [alone(name) if own is None else own for name, own in zip(some, found, strict=True)]

    with one_thread(True):
        passes = SharedPasses(optimum)
        return np.concatenate(list(parallel_map(together, range(0, len(names), AT_ONCE))))


def replicated(solution: Solution, survey: SurveySettings) -> CovarianceEstimate:
    weights = ReplicateWeights(solution.training, survey)
    notes, df = weights.notes(), weights.df

    deviations = _estimates(solution, weights) - solution.optimum.estimates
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
