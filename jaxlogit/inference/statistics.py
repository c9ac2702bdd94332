"""The figures of a fit as a whole: likelihoods, deviances and information criteria."""

import numpy as np

from jaxlogit.arrays import Array
from jaxlogit.design.training_column import TrainingColumn
from jaxlogit.design.usable_rows import Dropped
from jaxlogit.estimation.constraints import ConstrainedProblem
from jaxlogit.estimation.null import null_indices, null_log_likelihood
from jaxlogit.estimation.random.fit import RandomOptimum
from jaxlogit.estimation.segments.fit import SegmentOptimum
from jaxlogit.inference.random.components import integration_phrase
from jaxlogit.inference.random.segments import starts_phrase
from jaxlogit.inference.wald import RATIO, HypothesisTest
from jaxlogit.records import DroppedRows, Statistics
from jaxlogit.tables.evaluate import Scope
from jaxlogit.tables.table import Table
from jaxlogit.training.row_values import outcome_columns
from jaxlogit.training.solution import Solution
from jaxlogit.training.training import Training


def _constant_terms(training: Training) -> Array:
    """Return what the fit leaves out of the log-likelihood, and the saturated model's value."""
    recipe, response = training.recipe, training.family.response
    if "trials" not in recipe.roles:
        return np.zeros(2)

    def of_batch(batch: Table) -> Array:
        scope, y = Scope(batch), training.outcome.observed(recipe, batch)
        return response.constant_terms(y, outcome_columns(recipe, scope), training.weights(scope))

    return training.batches.sum(of_batch)


def _filled(training: Training) -> dict[str, int]:
    """Count the fitted rows that a `missing:` policy kept, for each column that has any."""
    recipe = training.recipe
    counts = {
        name: TrainingColumn(recipe, training.batches, recipe.encoded(name), name).n_missing()
        for name, chosen in recipe.settings.encodings.items()
        if chosen.missing not in ("drop", "error") and name not in recipe.unselected
    }
    return {name: count for name, count in counts.items() if count}


def fit_statistics(
    solution: Solution, test: HypothesisTest | None, df: float | None, dropped: Dropped
) -> Statistics:
    """`test` is that of all slopes, where the plain likelihood ratio is not valid."""
    training, optimum, problem = solution.training, solution.optimum, solution.problem
    totals, outcome, sampling = training.totals, training.outcome, training.settings.model.sampled
    n, k = totals.n_rows if sampling else totals.weight, len(problem.free)
    df_model = k - len(null_indices(solution.problem))
    k += problem.n_absorbed  # the null model has them too
    constant, saturated = _constant_terms(training).tolist()
    fitted, null = optimum.log_likelihood, null_log_likelihood(solution.problem)
    test = test or HypothesisTest.of(
        RATIO, df_model, np.nan if null is None else max(0.0, 2 * (fitted - null))
    )
    tested = not np.isnan(test.statistic)
    class_weights = totals.class_weights[np.argsort(outcome.order)].tolist()
    countable = bool(class_weights) and not sampling
    statistics = Statistics(
        likelihood=training.family.likelihood.name,
        n_rows=totals.n_rows,
        n_observations=n,
        n_coefficients=k,
        df_model=df_model,
        df_residual=n - k,
        log_likelihood=fitted + constant,
        null_log_likelihood=None if null is None else null + constant,
        deviance=2 * (saturated - fitted),
        null_deviance=None if null is None else 2 * (saturated - null),
        aic=None if sampling else 2 * k - 2 * (fitted + constant),
        bic=None if sampling else k * np.log(n) - 2 * (fitted + constant),
        pseudo_r2=1 - (fitted + constant) / (null + constant)
        if null and null + constant < 0
        else None,
        test=test.kind,
        lr_statistic=test.statistic if tested else None,
        lr_p_value=test.p_value if tested else None,
        df_denominator=df,
        filled=_filled(training),
        groups=training.group_counts,
        absorbed=[factor.counts for factor in training.absorbed.factors]
        if training.absorbed
        else [],
        n_absorbed=problem.n_absorbed,
        finishing_steps=sum(line.solver != optimum.method for line in optimum.trace) or None,
        class_weights=dict(zip(outcome.classes, class_weights, strict=True)),
        events_per_coefficient=min(class_weights) / df_model if countable and df_model else None,
        integration=integration_phrase(optimum.refinement)
        if isinstance(optimum, RandomOptimum)
        else None,
        starts=starts_phrase(optimum) if isinstance(optimum, SegmentOptimum) else None,
        converged=True,
        separated=optimum.limit is not None,
        iterations=max(len(optimum.trace), 1),
        method=optimum.method,
        device=solution.problem.rows.placement.name,
        streamed=problem.rows.chunks.streamed,
        dropped=DroppedRows(**{name: getattr(dropped, name) for name in DroppedRows.model_fields}),
    )

    if not (isinstance(problem, ConstrainedProblem) and problem.strength):
        return statistics
    # These count each coefficient as one free parameter, which a shrunk one is not.
    not_valid = dict.fromkeys(("aic", "bic", "lr_statistic", "lr_p_value"))
    n_nonzero = int(np.count_nonzero(optimum.estimates[problem.sizes > 0]))
    return statistics.model_copy(
        update=not_valid | {"strength": problem.strength, "n_nonzero": n_nonzero}
    )
