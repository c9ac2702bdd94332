"""Finds the grouping factors, whether they are nested, and the effects that each has."""

from dataclasses import dataclass, replace
from itertools import count

import numpy as np

from jaxlogit.arrays import Array
from jaxlogit.design.encoder import FormulaEncoder
from jaxlogit.design.formula import FORMULA
from jaxlogit.design.groups.factors import GroupingFactor
from jaxlogit.design.recipe import Recipe
from jaxlogit.errors import InputError, suggest
from jaxlogit.estimation.problem import Problem
from jaxlogit.estimation.random import fit  # noqa: F401 (it tells `find_optimum` how to fit these)
from jaxlogit.estimation.random.grouping import Grouping
from jaxlogit.estimation.random.problem import RandomProblem
from jaxlogit.likelihoods.family import Family
from jaxlogit.likelihoods.latent.random_effects import Effect, RandomEffects
from jaxlogit.likelihoods.layout import layout_of
from jaxlogit.likelihoods.units import MatchedSet
from jaxlogit.tables.batches import Batches
from jaxlogit.tables.table import Table
from jaxlogit.training.groups import in_whole_groups
from jaxlogit.training.outcome import Outcome
from jaxlogit.training.random.checks import GroupedSample, check_integration

_SIGNS = {"normal": 0, "lognormal": 1, "-lognormal": -1}
_KEY = "model.distributions"


@dataclass(frozen=True, eq=False)
class RandomGroups:
    """The factors, with the fewest levels first."""

    factors: list[GroupingFactor]
    grouping: Grouping
    points: int | None
    largest: Array
    """The largest size of each effect's column in a fitted row."""

    def problem(self, fixed: Problem) -> RandomProblem:
        """Return the problem of the same rows with their random effects."""
        means = [effect.mean_column for effect in self.grouping.effects.effects if effect.sign]
        if means and (len(fixed.basis.replaced) or not fixed.aliased.keys().isdisjoint(means)):
            raise InputError(
                "a lognormal coefficient needs terms that are not nearly combinations of each other. "
                "Remove the aliased terms, and centre those that are squared.",
                _KEY,
            )
        return RandomProblem.of(fixed, self.grouping, self.points)


def _parents(codes: list[Array], counts: list[int]) -> list[Array] | None:
    """Return each level's level in the factor before, or None if some level has several."""
    parents = [np.zeros(counts[0], np.int32)]
    for outer, inner, n_levels in zip(codes, codes[1:], counts[1:], strict=False):
        parents.append(np.empty(n_levels, np.int32))
        parents[-1][inner] = outer
        if (parents[-1][inner] != outer).any():
            return None
    return parents


def _effects(
    recipe: Recipe, encoder: FormulaEncoder, family: Family, names: list[str]
) -> tuple[Effect, ...]:
    own_predictors = layout_of(family, len(encoder.names)).formulas.count("")
    effects, blocks = list[Effect](), count()
    for term in sorted(recipe.random_terms, key=lambda term: names.index(term.factor)):
        columns = [0] if encoder.intercepts[term.key] else []
        columns += [p for t in encoder.random_terms if t.predictor == term.key for p in t.positions]
        if not columns:
            raise InputError(
                f"the random term of {term.factor!r} has nothing that could vary. Name a column before "
                "the bar. In matched sets an intercept cancels, so it does not count.",
                FORMULA,
            )
        block, factor = next(blocks), names.index(term.factor)
        effects += [
            Effect(factor, next(blocks) if term.independent else block, predictor, int(column))
            for predictor in range(own_predictors)
            for column in columns
        ]
    return tuple(effects)


def _with_distributions(
    effects: tuple[Effect, ...], recipe: Recipe, encoder: FormulaEncoder, family: Family
) -> tuple[Effect, ...]:
    names, changed = [encoder.names[effect.column] for effect in effects], list(effects)
    fixed = {encoder.names[p]: int(p) for term in encoder.terms for p in term.positions}
    for name, distribution in recipe.settings.model.distributions.items():
        if name not in names:
            raise InputError(f"{name!r} has no random coefficient. {suggest(name, names)}", _KEY)
        if not (sign := _SIGNS[distribution]):
            continue
        if not isinstance(family.unit, MatchedSet) or family.n_predictors > 1:
            raise InputError(
                "a lognormal coefficient is for models of choices, such as `likelihood: conditional`. "
                "Remove this key.",
                _KEY,
            )
        if name not in fixed or names.count(name) > 1:
            raise InputError(
                f"a lognormal {name!r} must be among the fixed terms, which gives the mean of its "
                "logarithm, and in one random term.",
                _KEY,
            )
        place = names.index(name)
        changed[place] = effects[place]._replace(sign=sign, mean_column=fixed[name])
    return tuple(changed)


def learn_random_groups(
    recipe: Recipe,
    batches: Batches[Table],
    encoder: FormulaEncoder,
    outcome: Outcome,
    family: Family,
) -> tuple[Batches[Table], RandomGroups]:
    """Return the rows in batches that cut no innermost group, and their groups."""
    if not batches.streamed:
        batches = in_whole_groups(batches, Table.row_numbers)
    parts = {term.factor: term.parts for term in recipe.random_terms}
    factors = sorted(
        (GroupingFactor.of(name, own, batches) for name, own in parts.items()), key=len
    )
    if batches.streamed:
        batches = in_whole_groups(batches, factors[-1].codes)
    codes = [np.concatenate(batches.collect(factor.codes)) for factor in factors]
    names, counts = [factor.name for factor in factors], list(map(len, factors))
    listed = _with_distributions(_effects(recipe, encoder, family, names), recipe, encoder, family)
    effects = RandomEffects(tuple(names), listed)
    grouping = Grouping(effects, np.eye(len(effects)), codes, counts, _parents(codes, counts))
    sample = GroupedSample(recipe, batches, encoder, outcome, family, grouping)
    moments, largest = sample.checked_moments()
    grouping = replace(grouping, moments=moments, weights=sample.group_weights())
    points = check_integration(recipe.settings, grouping, batches.streamed)
    return batches, RandomGroups(factors, grouping, points, largest)
