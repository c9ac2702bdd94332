"""What a fit tells of its random effects: each level's, and how much the levels differ."""

from collections.abc import Iterator

import numpy as np
from scipy.special import ndtri

from jaxlogit.arrays import Array
from jaxlogit.errors import listing
from jaxlogit.estimation.random.fit import RandomOptimum
from jaxlogit.estimation.random.refinement import Refinement
from jaxlogit.inference.estimates import Estimates
from jaxlogit.inference.wald import probability_columns
from jaxlogit.likelihoods.shortcuts import latent_variance
from jaxlogit.records import Note, ResultTable
from jaxlogit.scoring.latent.random_scorers import RandomScorer
from jaxlogit.training.solution import Solution

_DIFFERENCE = 1e-6


def level_table(scorer: RandomScorer) -> ResultTable:
    """Return the columns of `random_effects.csv`. A lognormal effect is that on the logarithm."""
    effects, posterior, layout = scorer.effects, scorer.levels.posterior, scorer.layout
    classes = layout.labels(scorer.outcome.baseline_first, scorer.encoder.names)[0]
    owners = [classes[index] for index in np.flatnonzero(layout.is_variance)]
    table: ResultTable = {
        name: [] for name in ("group", "level", "class", "term", "estimate", "std_error")
    }
    for factor, own, found in zip(
        scorer.levels.factors, effects.of_factors, posterior.factors, strict=True
    ):
        root, width = posterior.root[own, own], own.stop - own.start
        variances = ((root @ found.covariances[:, -width:, -width:]) * root).sum(axis=2)
        table["group"] += [factor.name] * (len(factor) * width)
        table["level"] += factor.levels.labels.repeat(width).tolist()
        table["class"] += owners[own] * len(factor)
        table["term"] += [scorer.encoder.names[column] for column in effects.columns[own]] * len(
            factor
        )
        table["estimate"] += (found.means[:, -width:] @ root.T).ravel().tolist()
        table["std_error"] += np.sqrt(np.maximum(variances, 0.0)).ravel().tolist()
    if len(set(owners)) == 1:
        del table["class"]
    return table


def variance_table(solution: Solution, estimates: Estimates) -> ResultTable | None:
    """Return each factor's intraclass correlation and median odds ratio, where they are defined.

    A factor's variance is what its effects add to the predictor, on average over the rows.
    """
    optimum, family = solution.optimum, solution.training.family
    assert isinstance(optimum, RandomOptimum)
    if (residual := latent_variance(family)) is None:
        return None
    grouping, own = optimum.problem.grouping, optimum.problem.basis.own
    effects, level = grouping.effects, solution.settings.inference.level

    def correlations(parameters: Array) -> Array:
        parts = effects.covariance(parameters) * grouping.moments
        variances = np.array([parts[part, part].sum() for part in effects.of_factors])
        # Two rows of an inner group share the effects of the outer ones too.
        shared = variances if grouping.parents is None else variances.cumsum()
        return shared / (variances.sum() + residual)

    at = optimum.estimates[own]
    values, gradients = correlations(at), np.zeros((len(effects.factors), len(optimum.theta)))
    for index, step in zip(own, np.diag(_DIFFERENCE * (np.abs(at) + 1e-30)), strict=True):
        gradients[:, index] = (correlations(at + step) - correlations(at - step)) / (2 * step.sum())
    std_errors = np.full(len(values), np.nan)
    if estimates.covariance:
        std_errors = np.where(values > 0, estimates.covariance.std_errors(gradients), np.nan)
    icc = probability_columns(values, std_errors, level, estimates.df)
    table: ResultTable = {
        "group": list(effects.factors),
        "levels": list(grouping.counts),
        "icc": values.tolist(),
        "icc_std_error": std_errors.tolist(),
        "icc_low": icc["ci_low"].tolist(),
        "icc_high": icc["ci_high"].tolist(),
    }
    if solution.training.layout.reports_odds:
        rows = estimates.table(level).set_index(estimates.indices)[
            ["estimate", "ci_low", "ci_high"]
        ]
        alone = [effects.columns[part].tolist() == [0] for part in effects.of_factors]
        deviations = rows.loc[own[[part.start for part in effects.of_factors]]].to_numpy()
        with np.errstate(over="ignore"):
            ratios = np.where(alone, np.exp(np.sqrt(2) * ndtri(0.75) * deviations.T), np.nan)
        table |= dict(
            zip(("median_odds_ratio", "mor_low", "mor_high"), ratios.tolist(), strict=True)
        )
    return table


def integration_phrase(refinement: Refinement) -> str:
    """Say how the likelihood was integrated, and what the check of that found."""
    if not refinement.points:
        return "Laplace's approximation, which is not checked"
    method = f"adaptive quadrature with {' x '.join(f'{n:,}' for n in refinement.points)} points"
    if refinement.change is None:
        return f"{method}, as set; not checked"
    change = max(refinement.change, 0.001)
    return f"{method}; the last refinement moved no estimate by over {change:.3f} standard errors"


def random_notes(solution: Solution) -> Iterator[Note]:
    optimum, training = solution.optimum, solution.training
    assert isinstance(optimum, RandomOptimum)
    basis, values, refinement = optimum.problem.basis, optimum.estimates, optimum.refinement
    deviations, correlations = np.split(basis.own, [len(basis.effects)])
    zero = training.describe(deviations[values[deviations] == 0])
    whole = training.describe(correlations[np.abs(values[correlations]) == 1])
    if zero:
        message = (
            f"{listing(zero)} {'is' if len(zero) == 1 else 'are'} estimated as zero: the groups differ "
            "by no more than chance would make them. That is the maximum of the likelihood, and the "
            "other estimates are those of the model without the effect."
        )
        yield Note(kind="bound", message=message, terms=zero)
    if whole:
        message = (
            f"{listing(whole)} {'is' if len(whole) == 1 else 'are'} estimated as 1 or -1, with no "
            "standard error: the data show no variation in one effect apart from the other. That is "
            "the maximum of the likelihood. Consider `||`, or fewer random slopes."
        )
        yield Note(kind="bound", message=message, terms=whole)
    if len(optimum.zero_entries) and not zero and not whole:
        message = (
            "The covariance of the random effects is singular: the data show no variation in some "
            "combination of them. That is the maximum of the likelihood, and the standard errors are "
            "those given that. Consider `||`, or fewer random slopes."
        )
        yield Note(kind="bound", message=message)
    if not refinement.settled:
        message = (
            "The integral over the random effects had not settled at the most points that are "
            "affordable, so the estimates may be off by about what the last refinement moved them. Fit "
            "fewer random effects."
        )
        yield Note(kind="integration", message=message)
    if (
        not refinement.points
        and min(optimum.problem.totals.weight / n for n in optimum.problem.grouping.counts) < 10
    ):
        message = (
            "Some factor has under 10 rows a level. Laplace's approximation can be far off in groups "
            "so small, above all in the standard deviations."
        )
        yield Note(kind="laplace", message=message)
