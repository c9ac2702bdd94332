"""Scoring for the likelihoods whose unit is a group of rows."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from jaxlogit.arrays import Array
from jaxlogit.design.choice.offers import is_offered
from jaxlogit.design.encoder import Unseen
from jaxlogit.errors import InputError
from jaxlogit.estimation.estimability import NullSpace
from jaxlogit.estimation.separation.margins import ON_THE_BOUNDARY
from jaxlogit.likelihoods.units import has_event
from jaxlogit.scoring import within_groups
from jaxlogit.scoring.scorer import Prediction, RowInputs, Scored, Scorer
from jaxlogit.tables.table import Table
from jaxlogit.training.choices import refuse_several_choices
from jaxlogit.training.groups import codes_of, joined
from jaxlogit.training.row_values import row_columns


@dataclass(frozen=True, eq=False)
class GroupScorer(Scorer):
    """A row is predicted as a group of one. Outcomes are judged a whole group at a time."""

    def evaluable(self, tables: Iterable[Table]) -> Iterator[Table]:
        yield joined(list(tables))  # a group's rows may lie anywhere

    def groups(self, table: Table) -> Array:
        """Number the rows' groups from 0."""
        return codes_of(self.recipe, table)

    def log_probabilities(self, table: Table, unseen: Unseen = "error") -> Array:
        """Return each row's equal part of the log-probability of its group's outcomes."""
        inputs = self.row_inputs(table, unseen)
        y = self.outcome.observed(self.recipe, inputs.scope.table)
        return self._by_group(within_groups.shared_log_probability, inputs, y)

    def _by_group(self, of: within_groups.OfGroup, inputs: RowInputs, y: Array) -> Array:
        codes, z = self.groups(inputs.scope.table), inputs.z.T.copy()
        if inputs.z_direction is not None:
            z[:, 0] += within_groups.limit_offsets(codes, inputs.z_direction[0], ON_THE_BOUNDARY)
        columns = row_columns(self.recipe, self.family, inputs.scope)
        return within_groups.by_group(of, self.family, z, y, columns, codes)


@dataclass(frozen=True, eq=False)
class MatchedSetScorer(GroupScorer):
    """Rows compete for their group's events: one, unless the outcomes are known."""

    @property
    def uses_threshold(self) -> bool:
        return False

    def components(self, table: Table, estimates: Array) -> Iterator[tuple[Array | float, Array]]:
        """Yield the plain models that the population is a mixture of, each after its share.

        A share is a number that holds for any rows, or one for each row of `table` that is the
        same throughout a group. A plain model is a vector that is laid out as `layout.plain` says.
        Both must be smooth in `estimates`, and come in the same number and order whatever those
        are: standard errors take their derivatives by finite differences.
        """
        yield 1.0, estimates

    def scorable(self, tables: Iterable[Table]) -> Iterator[Table]:
        return self.evaluable(tables)

    def informative(self, table: Table) -> Table:
        y, groups = self.outcome.observed(self.recipe, table), self.groups(table)
        if "alternative" not in self.recipe.roles:
            return table.take(self.family.unit.informative(groups, y))
        refuse_several_choices(self.recipe, table, groups, y)
        return table.take(has_event(groups, y))

    def offered(self, table: Table) -> Array:
        """Return the rows whose alternative is not known to have been off offer."""
        available = self.recipe.roles.get("available")
        return is_offered(available, table) != 0 if available else np.ones(len(table), bool)

    def row_inputs(self, table: Table, unseen: Unseen = "error") -> RowInputs:
        offered = self.offered(table)
        if offered.all():
            return super().row_inputs(table, unseen)
        inputs, usable = super().row_inputs(table.take(offered), unseen), np.zeros(len(table), bool)
        usable[np.flatnonzero(offered)[inputs.rows]] = True
        return inputs._replace(rows=usable)

    def _by_class(
        self, table: Table, unseen: Unseen, logs: bool, y: Array | None = None
    ) -> Prediction:
        prediction = super()._by_class(table, unseen, logs, y)
        prediction.values[~self.offered(table)] = (0.0, -np.inf) if logs else (1.0, 0.0)
        return prediction

    def _determined(self, table: Table, null_space: NullSpace, moves: Array) -> Array:
        groups = self.groups(table)
        determined = null_space.determines(self.family.unit.identified_part(moves, groups))
        return np.bincount(groups, ~determined)[groups] == 0

    def _slices(self, table: Table) -> Iterable[Table]:
        return [table]

    def _class_log_probabilities(self, inputs: RowInputs, y: Array | None) -> Array:
        if y is None:
            # Any member would do, but with the likeliest no small chance is lost to rounding.
            y = within_groups.ranks(self.groups(inputs.scope.table), inputs.z[0]) == 0
        chances = self._by_group(within_groups.event_chances, inputs, y).clip(0, 1)
        with np.errstate(divide="ignore"):
            return np.array([np.log1p(-chances), np.log(chances)])

    def _require_defined(self, inputs: RowInputs, values: Array) -> None:
        undefined = np.isnan(values).any(axis=0)
        if undefined.any() and self.family.counts_events and np.isfinite(inputs.z).all():
            raise InputError(
                f"{inputs.scope.table.locate(int(undefined.argmax()))}: the likelihood "
                f"{self.family.likelihood.name!r} gives the members of this group no probabilities of "
                "their own. With several events, a choice of members has to be as likely as the "
                "product of their odds. Use `linear_predictors`, or compare models by their AIC."
            )
        super()._require_defined(inputs, values)

    def predicted(self, table: Table, probabilities: Array) -> Array:
        """Return 1 for the likeliest members of each group, as many as it has events."""
        offered = self.offered(table)
        known, codes = ~np.isnan(probabilities[:, 0]) & offered, np.where(offered, -1, 0)
        groups, chances = self.groups(table.take(known)), probabilities[known, 1]
        n_events = np.round(np.bincount(groups, chances))
        # Ties go by lot, since files often list the event first.
        tickets = table.row_numbers()
        if wide := self.recipe.settings.data.wide:  # a situation's rows share their number
            tickets = tickets + (table[wide.alternative].codes.astype(np.int64) << 40)
        lots = np.argsort(pd.util.hash_array(tickets[known]))
        ranks = within_groups.ranks(groups[lots], chances[lots].round(12))
        codes[np.flatnonzero(known)[lots]] = ranks < n_events[groups[lots]]
        return codes

    def _given_outcomes(self, table: Table) -> Array:
        return self.outcome.observed(self.recipe, table)

    def scored(self, table: Table) -> tuple[Scored, Counter[str]]:
        scored, unseen = super().scored(table)
        shares = self.log_probabilities(table, "average")
        return scored._replace(groups=self.groups(table), group_log_probabilities=shares), unseen
