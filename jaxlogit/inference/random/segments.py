"""What a fit tells of its latent classes: their sizes, and which one each unit is likely in."""

from collections.abc import Iterator

import numpy as np

from jaxlogit.estimation.segments.fit import SegmentOptimum
from jaxlogit.inference.estimates import Estimates
from jaxlogit.inference.wald import probability_columns
from jaxlogit.records import Note, ResultTable
from jaxlogit.training.solution import Solution


def segment_tables(solution: Solution, estimates: Estimates) -> dict[str, ResultTable]:
    """Return `segments.csv`, and where units have names, `segment_posteriors.csv`."""
    optimum, found = solution.optimum, solution.training.segments
    assert isinstance(optimum, SegmentOptimum) and found is not None
    objective, basis = optimum.problem.objective(optimum.free, optimum.theta), optimum.problem.basis
    priors, weights = np.exp(objective.log_priors(optimum.theta)), objective.weights
    count, weighted = priors.shape[1], priors * (weights / weights.sum())[:, None]
    names, shares = [f"segment {number}" for number in range(1, count + 1)], weighted.sum(axis=0)
    gradients = np.zeros((count, basis.size))
    for other, own in enumerate(basis.membership, 1):
        slopes = weighted * ((np.arange(count) == other) - priors[:, [other]])
        gradients[:, own] = slopes.T @ found.units.covariates
    covariance = estimates.covariance
    std_errors = covariance.std_errors(gradients) if covariance else np.full(count, np.nan)
    columns = probability_columns(
        shares, std_errors, solution.settings.inference.level, estimates.df
    )
    headings = ("share", "share_std_error", "share_low", "share_high")
    sizes = {name: cells.tolist() for name, cells in zip(headings, columns.values(), strict=True)}
    posterior = optimum.posterior
    if found.factor:
        units = {"level": found.factor.levels.labels.tolist()}
    else:
        units = {
            "row": np.concatenate([b.row_numbers() for b in solution.training.batches]).tolist()
        }
    units |= dict(zip(names, posterior.T.tolist(), strict=True))
    units["likeliest"] = [names[place] for place in posterior.argmax(axis=1).tolist()]
    return {"segments": {"segment": names, **sizes}, "segment_posteriors": units}


def starts_phrase(optimum: SegmentOptimum) -> str:
    return f"{optimum.starts.at_best} of {optimum.starts.tried} starts reached the best maximum"


def segment_notes(solution: Solution) -> Iterator[Note]:
    assert isinstance(solution.optimum, SegmentOptimum)
    tried, at_best, higher = solution.optimum.starts
    if higher:
        message = (
            f"{higher} of {tried} starts rose above this maximum without reaching one, as when a "
            "segment's outcomes become certain. The estimates are those of the best finite maximum. "
            "Consider fewer segments or terms."
        )
        yield Note(kind="segments", message=message)
    if at_best == 1 and tried > 1:
        message = (
            f"Only one of {tried} starts reached the best maximum, so there may be a higher one. Raise "
            "`segments.starts`."
        )
        yield Note(kind="segments", message=message)
