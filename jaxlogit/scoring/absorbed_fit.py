"""From a fit's vector of absorbed effects to the form in which they are reported and saved."""

from dataclasses import replace

import numpy as np

from jaxlogit.arrays import Array
from jaxlogit.estimation.absorbed.optimum import AbsorbedOptimum
from jaxlogit.estimation.absorbed.panel import State
from jaxlogit.estimation.absorbed.problem import AbsorbedProblem
from jaxlogit.estimation.absorbed.separation import shift_in_limit
from jaxlogit.estimation.estimability import NullSpace
from jaxlogit.scoring.absorbed import AbsorbedScorer, FactorEffects
from jaxlogit.scoring.scorer import Scorer
from jaxlogit.training.solution import Solution

# A change that should move no row is magnified this much, so that a row that it does move, moves by
# more than 1. The solves behind it leave far less than the inverse of this.
_MAGNIFIED = 1e6
_N_DIRECTIONS = 2


def _null_space(problem: AbsorbedProblem) -> tuple[NullSpace | None, Array | None]:
    """Return random changes of the aliased columns' coefficients, and those of the effects."""
    if not problem.aliased:
        return None, None
    panel, random, changes = problem.panel, np.random.default_rng(0), list[State]()
    for _ in range(_N_DIRECTIONS):
        change = State(np.zeros(problem.layout.size), np.zeros(panel.factors.n_levels))
        for column, null in problem.null_changes.items():
            size = max(problem.aliased[column].size / problem.basis.scale[column], 1e-30)
            change = change.moved(null, _MAGNIFIED * random.uniform(1, 2) / size)
        changes.append(change)
    counted = panel.weights_of(slice(None)) > 0
    furthest = max(np.abs(panel.predictor(c, slice(None))[counted]).max() for c in changes)
    shrinkage = max(1.0, 10 * furthest)  # a column may be aliased only to within rounding
    slopes = problem.basis.to_user(np.column_stack([change.theta for change in changes]))
    directions = problem.layout.coefficients(slopes).swapaxes(0, 1) / shrinkage
    return NullSpace(directions), np.column_stack(
        list(map(panel.user_effects, changes))
    ) / shrinkage


def _centred(problem: AbsorbedProblem, effects: Array) -> Array:
    """Shift effects to the formula's first factor, until each other's average is 0 in each set."""
    factors, (first, *others) = problem.panel.factors, problem.formula_order
    for other in others:
        found = problem.connections.sets[min(first, other), max(first, other)]
        of_first, of_other = found if first < other else reversed(found)
        own, count = effects[factors.slices[other]], max(of_first.max(), of_other.max()) + 1
        rows = factors.counts[factors.slices[other]]
        means = np.bincount(of_other, rows * own, count) / np.bincount(of_other, rows, count).clip(
            1
        )
        own -= means[of_other]
        effects[factors.slices[first]] += means[of_first]
    return effects


def with_absorbed_effects(plain: Scorer, solution: Solution) -> AbsorbedScorer:
    optimum, whole, learned = solution.optimum, solution.problem, solution.training.absorbed
    assert isinstance(optimum, AbsorbedOptimum) and isinstance(whole, AbsorbedProblem) and learned
    panel, separation = optimum.problem.panel, optimum.separation
    effects = _centred(whole, panel.user_effects(optimum.reached.state))
    null_space, aliasing = _null_space(whole)
    shift = shift_in_limit(panel) if separation else whole.connections.shift
    if optimum.limit and (apart := whole.connections.shift) is not None:
        # The separating direction decides rows that `shift` moves, but none that joins two sets.
        no_slopes = np.zeros((whole.layout.width, 1, _N_DIRECTIONS))
        null_space, extra = null_space or NullSpace(no_slopes), np.outer(apart, [_MAGNIFIED, 0.0])
        aliasing = extra if aliasing is None else aliasing + extra
    optional = {
        "shift": None if shift is None else _MAGNIFIED * shift,
        "aliasing": aliasing,
        "direction": panel.user_effects(separation.direction)
        if separation and optimum.limit
        else None,
    }
    factors = []
    for factor, number in zip(learned.factors, whole.formula_order, strict=True):
        levels = panel.factors.slices[number]
        own = np.where(factor.dropped == 0, np.nan, np.copysign(np.inf, factor.dropped))
        live, rows = whole.connections.live[levels], panel.factors.counts[levels]
        own[factor.fitted[live]] = effects[levels][live]
        further = {}
        for name, values in optional.items():
            if values is not None:
                further[name] = np.zeros((len(own), *values.shape[1:]))
                further[name][factor.fitted] = values[levels]
        average = float(np.average(effects[levels], weights=rows * live))
        factors.append(FactorEffects(factor.levels, own, average, **further))
    return AbsorbedScorer.of(replace(plain, null_space=null_space), factors)
