"""A penalty's path over the training rows, and the strength that cross-validation picks on it."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from jaxlogit import progress
from jaxlogit.arrays import Array
from jaxlogit.design.splits import inner_folds_of
from jaxlogit.errors import ConvergenceError
from jaxlogit.estimation.constraints import ConstrainedProblem
from jaxlogit.estimation.penalty_path import held_out_losses, null_fit, strengths_of, walk
from jaxlogit.tables.evaluate import Scope
from jaxlogit.training.training import Training


@dataclass(frozen=True, eq=False)
class PenaltyPath:
    """Fits at falling strengths. Losses are mean negative log-likelihoods of held-out rows."""

    strengths: Array
    estimates: sparse.csr_array
    """A whole vector for each strength, on the user's columns."""
    losses: Array | None = None
    std_errors: Array | None = None
    chosen: int = 0


def fit_path(
    training: Training, problem: ConstrainedProblem, strengths: Array | None = None
) -> PenaltyPath:
    settings = training.recipe.settings
    penalty, null, rows = settings.model.penalty, null_fit(problem), []
    assert penalty is not None
    if strengths is None:
        strengths = strengths_of(problem, null, penalty.steps, penalty.min_ratio)
    for theta in walk(problem, null, strengths, settings.solver.tolerance):
        rows.append(sparse.csr_array(problem.tidied(problem.basis.to_user(theta))[None]))
        progress.report(f"Penalty path, step {len(rows)} of {len(strengths)}")
    if not rows:
        raise _no_path()
    return PenaltyPath(strengths[: len(rows)], sparse.vstack(rows, format="csr"))


def _no_path() -> ConvergenceError:
    return ConvergenceError(
        "the fit does not converge even at the strongest penalty. Exempt fewer terms, or merge "
        "classes that have only a few rows.",
        "model.penalty",
    )


def cross_validated(training: Training, problem: ConstrainedProblem) -> PenaltyPath:
    """Return the path with its losses over folds of the training rows, and the chosen step."""
    recipe, batches, path = training.recipe, training.batches, fit_path(training, problem)
    penalty, tolerance = recipe.settings.model.penalty, recipe.settings.solver.tolerance
    assert penalty is not None
    folds = inner_folds_of(recipe, batches, penalty.folds, training.outcome.strata(recipe))
    sides = np.empty((folds.n_folds, 2, sum(batches.sizes)), bool)

    def mark_sides(number: int) -> Array:
        """Note which rows of a batch train and test in each fold, and return their weights."""
        batch, first = batches[number], batches.first_rows[number]
        masks: Array = np.array(folds.masks(batch))
        sides[:, :, first : first + len(batch)] = masks
        own = training.weights(Scope(batch))
        return masks.sum(axis=2) if own is None else masks @ own

    weights = batches.numbers().sum(mark_sides)
    totals = np.full((folds.n_folds, len(path.strengths)), np.nan)
    for fold, (weight, _) in enumerate(weights):
        fits = held_out_losses(
            problem, sides[fold], weight, penalty.standardize, path.strengths, tolerance
        )
        for step, total in enumerate(fits):
            totals[fold, step] = total
            progress.report(f"Choosing the strength: fold {fold + 1} of {len(totals)}, step {step}")
    totals[np.isinf(totals)] = np.nan
    tested = weights[:, 1]
    losses = totals.sum(axis=0) / tested.sum()
    if np.isnan(losses).all():
        raise _no_path()
    variance = np.average((totals / tested[:, None] - losses) ** 2, 0, tested)
    std_errors, chosen = np.sqrt(variance / max(len(tested) - 1, 1)), int(np.nanargmin(losses))
    if penalty.rule == "1se":
        chosen = int(np.argmax(losses <= losses[chosen] + std_errors[chosen]))
    return replace(path, losses=losses, std_errors=std_errors, chosen=chosen)
