"""Scoring with latent classes: a probability is averaged over the segments that a row may be in."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from scipy.special import log_softmax, logsumexp

from jaxlogit.arrays import Array
from jaxlogit.design.groups.factors import GroupingFactor, with_optional
from jaxlogit.likelihoods.layout import SegmentLayout
from jaxlogit.scoring import within_groups
from jaxlogit.scoring.group_scorers import GroupScorer, MatchedSetScorer
from jaxlogit.scoring.latent.random_scorers import mixed_by_group
from jaxlogit.scoring.probabilities import class_log_probabilities, outcome_log_probabilities
from jaxlogit.scoring.scorer import RowInputs, Scorer, ScoringDesign
from jaxlogit.tables.evaluate import Scope
from jaxlogit.tables.expressions import Expression
from jaxlogit.tables.table import Needs, Table
from jaxlogit.training.row_values import row_columns


@dataclass(frozen=True, eq=False)
class SegmentScorer(Scorer):
    """A level of `segments.by` that training saw has its posterior. Other rows have their prior."""

    factor: GroupingFactor | None = field(default=None, kw_only=True)
    posterior: Array | None = field(default=None, kw_only=True)

    def for_population(self) -> Scorer:
        return replace(self, posterior=None)

    def _needs(self, expressions: list[Expression]) -> Needs:
        whole = super()._needs([*expressions, *self.recipe.groupings])
        return with_optional(super()._needs(expressions), whole)

    def _log_priors(self, z: Array) -> Array:
        scores = np.pad(z[self.family.membership_entries], [(1, 0), (0, 0)])
        return np.asarray(log_softmax(scores, axis=0))

    def _log_shares(self, inputs: RowInputs) -> Array:
        """Return the log-probability of each segment for each row: (segments, rows)."""
        shares = self._log_priors(inputs.z)
        if self.factor and self.posterior is not None:
            codes = self.factor.codes(inputs.scope.table)
            shares[:, codes >= 0] = np.log(np.maximum(self.posterior[codes[codes >= 0]].T, 1e-300))
        return shares

    def _mixed(self, inputs: RowInputs, of_segments: list[Array]) -> Array:
        return np.asarray(
            logsumexp(np.array(of_segments) + self._log_shares(inputs)[:, None], axis=0)
        )

    def _class_log_probabilities(self, inputs: RowInputs, y: Array | None) -> Array:
        plain, each = self.family.plain, inputs.z[self.family.segment_entries]
        columns = row_columns(self.recipe, plain, inputs.scope)
        mixed = self._mixed(inputs, [class_log_probabilities(plain, z, columns) for z in each])
        return np.minimum(mixed, 0.0)

    def _outcome_log_probabilities(self, inputs: RowInputs, y: Array) -> Array:
        plain, each = self.family.plain, inputs.z[self.family.segment_entries]
        columns = row_columns(self.recipe, plain, inputs.scope)
        return self._mixed(
            inputs, [outcome_log_probabilities(plain, z, y, columns)[None] for z in each]
        )[0]


@dataclass(frozen=True, eq=False)
class SegmentGroupScorer(GroupScorer, SegmentScorer):
    def _by_group(self, of: within_groups.OfGroup, inputs: RowInputs, y: Array) -> Array:
        z, shares = inputs.z[self.family.segment_entries], np.exp(self._log_shares(inputs))
        block = np.concatenate([z, shares[:, None]], axis=1).T
        return mixed_by_group(of, self, inputs, y, [block], self.family.plain)


@dataclass(frozen=True, eq=False)
class SegmentSetScorer(MatchedSetScorer, SegmentGroupScorer):
    def components(self, table: Table, estimates: Array) -> Iterator[tuple[Any, Array]]:
        layout = self.layout
        assert isinstance(layout, SegmentLayout)
        z = layout.row_inputs(ScoringDesign(self.encoder, Scope(table), "average"), estimates)
        yield from zip(np.exp(self._log_priors(z)), estimates[layout.of_segments], strict=True)
