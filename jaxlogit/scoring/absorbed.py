"""Predictions that add the absorbed effects of each row's levels."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from jaxlogit.arrays import Array
from jaxlogit.design.encoder import Unseen
from jaxlogit.design.groups.levels import FactorLevels
from jaxlogit.errors import InputError
from jaxlogit.estimation.separation.margins import ON_THE_BOUNDARY
from jaxlogit.scoring.scorer import RowInputs, Scorer, ScoringDesign
from jaxlogit.tables.evaluate import Scope
from jaxlogit.tables.table import Table


@dataclass(frozen=True, eq=False)
class FactorEffects:
    """One absorbed factor of a fitted model. Arrays have an entry for each level."""

    levels: FactorLevels
    effects: Array
    """Infinite or NaN for a level that was dropped. Under separation, the finite part."""
    average: float
    """Over the fitted rows. It stands in for a level that training did not see."""
    shift: Array | None = None
    """A change of the effects that moves no row of uncertain outcome, but some other rows."""
    aliasing: Array | None = None
    """What goes with the directions of the scorer's null space, of shape (levels, directions)."""
    direction: Array | None = None
    """What goes with the scorer's separating direction."""


@dataclass(frozen=True, eq=False)
class AbsorbedScorer(Scorer):
    absorbed: Sequence[FactorEffects] = field(kw_only=True)

    @classmethod
    def of(cls, plain: Scorer, absorbed: Sequence[FactorEffects]) -> "AbsorbedScorer":
        return cls(**{f.name: getattr(plain, f.name) for f in fields(Scorer)}, absorbed=absorbed)

    @property
    def determines_all(self) -> bool:
        return False

    @cached_property
    def _of_columns(self) -> "AbsorbedScorer":
        """This scorer, with no say on which rows are estimable: that depends on their levels too."""
        return replace(self, null_space=None)

    def level_codes(self, scope: Scope) -> list[Array]:
        """Return each row's level of each factor, and -1 for one that training did not see."""
        return [
            own.levels.codes([scope.column(part) for part in factor.parts])
            for own, factor in zip(self.absorbed, self.recipe.absorbed, strict=True)
        ]

    def effects_at(self, codes: Sequence[Array]) -> Array:
        """Return the sum of each row's effects. It is not finite in a level that was dropped."""
        parts = zip(self.absorbed, codes, strict=True)
        with np.errstate(invalid="ignore"):
            return np.sum(
                [np.where(own < 0, f.average, f.effects[own]) for f, own in parts], axis=0
            )

    def direction_at(self, codes: Sequence[Array]) -> Array:
        """Return how far the separating direction moves each row's effects."""
        total = np.zeros(len(codes[0]))
        for factor, own in zip(self.absorbed, codes, strict=True):
            if (direction := factor.direction) is not None:
                usual = np.median(direction[np.isfinite(factor.effects)]) if (own < 0).any() else 0
                total += np.where(own < 0, usual, direction[own])
        return total

    def is_determined(
        self, codes: Sequence[Array], design: Any, z_direction: Array | None
    ) -> Array:
        """Return the rows whose predictor the fitted rows determine, or send to infinity."""
        shift = np.zeros(len(codes[0]))
        for factor, own in zip(self.absorbed, codes, strict=True):
            shift += 0.0 if factor.shift is None else factor.shift[own]
        determined = np.abs(shift) <= 1
        if z_direction is not None:
            determined |= np.abs(z_direction[0]) > ON_THE_BOUNDARY
        if self.null_space is None:
            return determined
        moves = self.null_space.moves(design)
        for factor, own in zip(self.absorbed, codes, strict=True):
            moves += 0.0 if factor.aliasing is None else factor.aliasing[own]
        return determined & self.null_space.determines(moves)

    def row_inputs(self, table: Table, unseen: Unseen = "error") -> RowInputs:
        inputs = Scorer.row_inputs(self._of_columns, table, unseen)
        scope, z, z_direction = inputs.scope, inputs.z, inputs.z_direction
        codes = self.level_codes(scope)
        effects = self.effects_at(codes)
        is_new = np.any([own < 0 for own in codes], axis=0)
        if z_direction is not None:
            z_direction[0] += self.direction_at(codes)
        design = ScoringDesign(self.encoder, scope, unseen) if self.null_space else None
        determined = self.is_determined(codes, design, z_direction)
        # An average level is no combination of the fitted ones, so only the rule decides on it.
        averages = "average" in (unseen, self.recipe.settings.model.new_levels)
        kept = np.where(is_new, averages, determined) & np.isfinite(effects)
        z[0] += np.where(kept, effects, 0.0)
        names = (factor.name for factor in self.recipe.absorbed)
        new = {n: int(np.count_nonzero(own[kept] < 0)) for n, own in zip(names, codes, strict=True)}
        inputs = inputs._replace(unseen=inputs.unseen + Counter(new))
        if kept.all():
            return inputs
        rows = np.zeros(len(table), bool)
        rows[inputs.rows] = kept
        return inputs._replace(
            rows=rows,
            scope=Scope(scope.table.take(kept)),
            z=z[:, kept],
            z_direction=None if z_direction is None else z_direction[:, kept],
            n_not_estimable=inputs.n_not_estimable + int(np.count_nonzero(~kept)),
        )


def fixed_effects(scorer: Scorer) -> pd.DataFrame:
    """Return the columns of `fixed_effects.csv`."""
    if not isinstance(scorer, AbsorbedScorer):
        raise InputError(
            "this model absorbs no factor. Write factors after a `|`, as in `y ~ x | person`."
        )
    frames = []
    for factor, own in zip(scorer.recipe.absorbed, scorer.absorbed, strict=True):
        status = np.where(np.isfinite(own.effects), "ok", "dropped")
        columns = {"level": own.levels.labels, "estimate": own.effects, "status": status}
        frames.append(pd.DataFrame({"factor": factor.name, **columns}))
    return pd.concat(frames, ignore_index=True)
