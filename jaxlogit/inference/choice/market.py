"""Shares, elasticities and consumer surplus, by enumerating situations, with the delta method.

An array of quantities here has one more axis, the last: each quantity, and then its gradient in
the estimates. So a sum or a difference of such arrays carries its gradient with it.
"""

from collections.abc import Callable, Sequence
from functools import cached_property, partial, reduce
from itertools import product
from typing import Any

import numpy as np

from jaxlogit.arrays import Array
from jaxlogit.core.devices import on_host
from jaxlogit.design.choice.scenarios import NamedScenarios
from jaxlogit.design.encoder import FormulaEncoder
from jaxlogit.errors import InputError, suggest
from jaxlogit.inference.choice import kernels
from jaxlogit.inference.choice.blocks import Block, blocks_of
from jaxlogit.inference.choice.mixtures import Mixture
from jaxlogit.inference.choice.scenarios import changed_block
from jaxlogit.inference.effects.variables import FormulaVariable, find_variables
from jaxlogit.inference.estimates import Estimates
from jaxlogit.inference.wald import probability_columns, wald_columns
from jaxlogit.likelihoods.builtin import is_built_in
from jaxlogit.records import ResultTable
from jaxlogit.scoring.group_scorers import MatchedSetScorer
from jaxlogit.scoring.scorer import Scorer
from jaxlogit.settings.choice import BASE, Scenario
from jaxlogit.tables.batches import Batches, added
from jaxlogit.tables.table import Table
from jaxlogit.threads import n_cores, parallel_map
from jaxlogit.training.choices import alternatives_in, check_scenario, vary_within_groups

EVERY = "(all)"
"""Stands for the alternatives together, where a variable is the same for all of them."""
_CHANGE = {
    "estimate": "change",
    "std_error": "change_std_error",
    "ci_low": "change_low",
    "ci_high": "change_high",
}


class UndefinedResultError(InputError):
    """The request is sound, but these estimates give it no answer."""


def choice_scorer(scorer: Scorer) -> MatchedSetScorer:
    """Return `scorer`, having refused a model that has no alternatives."""
    is_choice = "alternative" in scorer.recipe.roles and isinstance(scorer.encoder, FormulaEncoder)
    if not (is_choice and isinstance(scorer, MatchedSetScorer)):
        raise InputError(
            "shares, elasticities and consumer surplus are for a conditional or nested model that "
            "knows its alternatives. Fit one with `alternative: COLUMN`, or from `data.wide`."
        )
    return scorer


class Market:
    """A model of choices on some situations. The batches are of complete rows, and cut none."""

    def __init__(self, scorer: Scorer, estimates: Estimates, batches: Batches[Table]) -> None:
        self.scorer, self._estimates, self._batches = choice_scorer(scorer), estimates, batches
        if scorer.direction is not None:
            raise UndefinedResultError(
                "the data are separated, so some utilities are infinite. Leave out the alternative "
                "or the term that separates them, or use `penalty: ridge`."
            )
        self.alternatives = alternatives_in(scorer.recipe, batches)
        self._shared_mixture: Mixture | None = None

    def _mean(self, of_block: Callable[[Block], Array]) -> Array:
        """Return the weighted mean over the situations of what `of_block` sums."""

        def weighed(block: Block) -> tuple[Array, float]:
            with on_host():
                return of_block(block), block.weights.sum()

        def of_batch(batch: Table) -> tuple[Array, float]:
            blocks = blocks_of(self.scorer, batch, self.alternatives)
            return reduce(added, parallel_map(weighed, blocks, n_cores()))

        sums, weight = self._batches.sum(of_batch)
        return sums / weight

    def _mixture(self, block: Block) -> Mixture:
        mixture = self._shared_mixture or Mixture(block, self._estimates.covariance)
        if mixture.suits_any_block:
            self._shared_mixture = mixture
        return mixture

    def _sum(self, block: Block, of: kernels.Sum, *inputs: Any) -> Array:
        return self._mixture(block).sum(of, block, inputs)

    def _require_estimable(self, block: Block) -> None:
        if len(self.scorer.estimable(block.table, "error")) < len(block.table):
            raise UndefinedResultError(
                "the data do not determine the choices in these situations: they have a "
                "combination of values that no fitted row has, in columns that are aliased."
            )

    def _demand(self, block: Block) -> Array:
        self._require_estimable(block)
        return block.slot_alternatives @ self._sum(block, kernels.demand, block.inputs)

    @cached_property
    def _base_shares(self) -> Array:
        return self._mean(self._demand)

    def _changing(self, key: str, scenario: Scenario) -> Callable[[Block], Block]:
        check_scenario(self.scorer.recipe, scenario, key, self.alternatives)
        return partial(changed_block, scenario=scenario, key=key, alternatives=self.alternatives)

    def _shares_under(self, key: str, scenario: Scenario) -> Array:
        changed = self._changing(key, scenario)
        return self._mean(lambda block: self._demand(changed(block)))

    def _columns(self, quantities: Array, interval: Any = wald_columns) -> ResultTable:
        """Return the estimates with their standard errors and intervals."""
        estimates, values, gradients = self._estimates, quantities[:, 0], quantities[:, 1:]
        std_errors = np.full(len(values), np.nan)
        if estimates.covariance is not None:
            std_errors = estimates.covariance.std_errors(gradients, averaged=True)
        level = self.scorer.recipe.settings.inference.level
        columns = interval(values, std_errors, level, estimates.df)
        if not estimates.has_interval.all():  # the outcome chose the terms, or their values
            for name in columns.keys() - {"estimate", "std_error"}:
                columns[name] = np.full(len(values), np.nan)
        return {name: cells.tolist() for name, cells in columns.items()}

    def shares(self, scenarios: NamedScenarios) -> ResultTable:
        """Return each alternative's share as things are, and under each scenario with its change."""
        base = self._base_shares
        shares = np.array([base, *(self._shares_under(*each) for each in scenarios.values())])
        names, alternatives = zip(*product([BASE, *scenarios], self.alternatives), strict=True)
        table: ResultTable = {"scenario": list(names), "alternative": list(alternatives)}
        table |= self._columns(np.concatenate(shares), probability_columns)
        if scenarios:
            changes = self._columns(np.concatenate(shares[1:] - base))
            table |= {new: [np.nan] * len(base) + changes[old] for old, new in _CHANGE.items()}
        return table

    @cached_property
    def _variables(self) -> dict[str, FormulaVariable]:
        """The columns in which utility has a slope."""
        return {
            variable.name: variable
            for variable in find_variables(self.scorer.encoder, self._batches)
            if isinstance(variable, FormulaVariable) and variable.smooth and not variable.is_factor
        }

    def _is_beside_the_terms(self, variable: FormulaVariable) -> bool:
        roles = self.scorer.recipe.roles
        beside = (e for role, e in roles.items() if role == "offset" or role.startswith("column "))
        return any(not e.sources.keys().isdisjoint(variable.expression.sources) for e in beside)

    def _variable(self, name: str, key: str) -> FormulaVariable:
        if name not in self._variables:
            raise InputError(
                f"utility has no slope in {name!r}, which has to be a number in the formula. For a "
                f"category or a step, compare scenarios. {suggest(name, self._variables)}",
                key,
            )
        if self._is_beside_the_terms(self._variables[name]):
            raise InputError(
                f"{name!r} also acts through the offset or `model.columns`, which its slope would "
                "leave out. Compare scenarios instead.",
                key,
            )
        return self._variables[name]

    def _are_attributes(self, variables: Sequence[FormulaVariable]) -> Array:
        expressions = [variable.expression for variable in variables]
        return vary_within_groups(self.scorer.recipe, self._batches, expressions)

    def _attributes(self) -> list[str]:
        """Return the numbers that differ between the alternatives, but for those of 0 and 1."""
        numbers = [
            variable
            for variable in self._variables.values()
            if not (variable.levels or self._is_beside_the_terms(variable))
        ]
        return [
            v.name for v, own in zip(numbers, self._are_attributes(numbers), strict=True) if own
        ]

    def elasticities(self, names: Sequence[str] | None, key: str) -> ResultTable:
        """Return the elasticity of each share in each alternative's value of each variable."""
        if not (names := names or self._attributes()):
            raise UndefinedResultError(
                "no number but 0 and 1 differs between the alternatives. Name a variable.", key
            )
        variables = [self._variable(name, key) for name in dict.fromkeys(names)]
        are_attributes, shares = self._are_attributes(variables), self._base_shares
        slopes = self._mean(partial(self._responses, variables, are_attributes))
        labels, quantities = list[tuple[str, str, str]](), list[Array]()
        for variable, is_attribute, own in zip(variables, are_attributes, slopes, strict=True):
            changed = self.alternatives if is_attribute else [EVERY]
            labels += product([variable.name], changed, self.alternatives)
            quantities += list(_ratio(own if is_attribute else own.sum(0, keepdims=True), shares))
        headings = ("variable", "changed", "alternative")
        table = {name: [label[place] for label in labels] for place, name in enumerate(headings)}
        return table | self._columns(np.concatenate(quantities))

    def _responses(
        self, variables: Sequence[FormulaVariable], are_attributes: Array, block: Block
    ) -> Array:
        if not are_attributes.all() and self._mixture(block).differs_by_situation:
            raise UndefinedResultError(
                f"{variables[int(are_attributes.argmin())].name!r} describes the chooser, and so may "
                "move the segments' shares too, which its slope would leave out. Compare scenarios."
            )
        slopes = np.array([block.relative_slope(variable) for variable in variables])
        by_slot = self._sum(block, kernels.responses, block.inputs, slopes)
        membership = block.slot_alternatives
        sums = np.einsum("cj,ai,vjip->vcap", membership, membership, by_slot, optimize=True)
        if null_space := self.scorer.null_space:
            directions = null_space.directions.reshape(len(null_space.directions), -1)
            moves = np.einsum("vwmb,wd->vmbd", slopes, directions)
            # What moves all the alternatives alike moves no choice.
            moves[~are_attributes] -= moves[~are_attributes, :1]
            for own, of_variable in zip(sums, moves, strict=True):
                if not null_space.determines(of_variable[block.present]).all():
                    own[:] = np.nan
        return sums

    def surplus(self, scenarios: NamedScenarios, price: str, key: str) -> ResultTable:
        """Return each scenario's change in consumer surplus per situation, in units of `price`."""
        if not is_built_in(self.scorer.family.likelihood):
            raise InputError(
                "consumer surplus comes from a model's log-sum, which is known for the conditional "
                "and the nested logit, and not for a likelihood of your own. Remove this.",
                key,
            )
        variable, quantities = self._variable(price, key), []
        for scenario in scenarios.values():
            of_block = partial(self._surplus, variable, self._changing(*scenario), key)
            change, likes_to_pay = self._mean(of_block)
            if likes_to_pay[0]:
                raise UndefinedResultError(
                    f"utility does not fall with {price!r} for {likes_to_pay[0]:.2%} of the "
                    "choosers, so it cannot be turned into money. If its coefficient is random, "
                    "give it the distribution `-lognormal`.",
                    key,
                )
            quantities.append(change)
        return {"scenario": list(scenarios)} | self._columns(np.array(quantities))

    def _surplus(
        self, price: FormulaVariable, changed: Callable[[Block], Block], key: str, block: Block
    ) -> Array:
        after, slope = changed(block), block.slope(price)
        self._require_estimable(after)
        is_linear = set(price.smooth) == set(price.factors) and all(
            np.allclose(other, slope[:, :1], rtol=1e-9, atol=0)
            for other in (slope, after.slope(price))
        )
        if not is_linear:
            raise UndefinedResultError(
                f"consumer surplus needs one marginal utility of money in each situation, and that "
                f"of {price.name!r} differs between alternatives or with the scenario. Enter it "
                "linearly, with the same coefficient for all alternatives.",
                key,
            )
        with np.errstate(invalid="ignore"):  # a coefficient of 0 is refused by the caller
            return self._sum(block, kernels.surplus, block.inputs, after.inputs, slope[:, 0])


def _ratio(top: Array, bottom: Array) -> Array:
    """Divide quantities, with the quotient rule for their gradients."""
    with np.errstate(divide="ignore", invalid="ignore"):
        values = top[..., :1] / bottom[..., :1]
        gradients = (top[..., 1:] - values * bottom[..., 1:]) / bottom[..., :1]
    return np.concatenate([values, gradients], axis=-1)
