"""The figures of a fit as a whole: likelihoods, deviances and information criteria."""

import numpy as np
from scipy.special import chdtrc, gammaln, xlogy

from jaxlogit import hosts
from jaxlogit.design.recipe import Dropped
from jaxlogit.estimation.null import null_entries, null_log_likelihood
from jaxlogit.inference.infer import Inference
from jaxlogit.records import DroppedRows, Statistics
from jaxlogit.tables.evaluate import Scope
from jaxlogit.training.outcome import row_weights
from jaxlogit.training.solution import Solution
from jaxlogit.training.training import Training


def _binomial_terms(training: Training) -> tuple[float, float]:
    """Return the log binomial coefficients, and the saturated log-likelihood without them."""
    totals = np.zeros(2)
    for scope in map(Scope, training.batches if training.family.trials else ()):
        events = scope.numbers(training.recipe.outcome).astype(np.float64)
        trials = scope.numbers(training.recipe.roles["trials"]).astype(np.float64)
        others, weights = trials - events, row_weights(training.recipe, scope)
        terms = np.array(
            [
                gammaln(trials + 1) - gammaln(events + 1) - gammaln(others + 1),
                xlogy(events, events / trials) + xlogy(others, others / trials),
            ]
        )
        totals += terms.sum(axis=1) if weights is None else terms @ weights
    constant, saturated = hosts.summed(totals).tolist()
    return constant, saturated


def fit_statistics(solution: Solution, inference: Inference, dropped: Dropped) -> Statistics:
    training, optimum = solution.training, solution.optimum
    totals, outcome = training.totals, training.outcome
    sampling = training.recipe.settings.model.weight_kind == "sampling"
    n, k = totals.n_rows if sampling else totals.weight, len(solution.problem.free)
    df_model = k - len(null_entries(solution.problem))
    constant, saturated = _binomial_terms(training)
    fitted, null = optimum.log_likelihood, null_log_likelihood(solution.problem)
    ratio = None if null is None else max(0.0, 2 * (fitted - null))
    test, statistic = inference.overall_test or ("likelihood ratio", ratio)
    class_weights = totals.class_weights[np.argsort(outcome.order)].tolist()
    countable = bool(class_weights) and not sampling
    return Statistics(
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
        test=test,
        lr_statistic=statistic if df_model else None,
        lr_p_value=chdtrc(df_model, statistic) if df_model and statistic is not None else None,
        class_weights=dict(zip(outcome.classes, class_weights, strict=True)),
        events_per_coefficient=min(class_weights) / df_model if countable and df_model else None,
        converged=True,
        separated=optimum.limit is not None,
        iterations=max(len(optimum.trace), 1),
        method=optimum.method,
        device=solution.problem.rows.placement.name,
        streamed=not isinstance(solution.problem.rows.pieces, list),
        dropped=DroppedRows(**{name: getattr(dropped, name) for name in DroppedRows.model_fields}),
    )
