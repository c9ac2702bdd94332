"""Contrasts and effects of any fit. Those of a pooled one are computed on each copy, and pooled."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from jaxlogit.inference.absorbed.effects import rows_to_average
from jaxlogit.inference.effects.tables import Effects
from jaxlogit.inference.hypotheses.contrasts import Contrast, Contrasts
from jaxlogit.inference.pooling.tables import pooled_table
from jaxlogit.inference.result import FitResult
from jaxlogit.records import ResultTable


@dataclass(frozen=True, eq=False)
class PooledContrasts(Contrasts):
    """Joint tests are made at the pooled estimates, whose covariance knows the D1 test."""

    copies: Sequence[FitResult]

    def table(self, contrasts: Sequence[Contrast], level: float) -> ResultTable:
        tables = [contrasts_of(copy).table(contrasts, level) for copy in self.copies]
        return pooled_table(tables, self.copies)


@dataclass(frozen=True, eq=False)
class PooledEffects:
    """Each copy's effects are averages over its own rows, with its own estimates."""

    copies: Sequence[FitResult]

    @cached_property
    def _each(self) -> list[Effects]:
        return list(map(_own_effects, self.copies))

    def tables(self) -> dict[str, ResultTable]:
        each = [effects.tables() for effects in self._each]
        return {name: pooled_table([own[name] for own in each], self.copies) for name in each[0]}

    def curve(self, name: str, wanted: Any) -> ResultTable:
        first = self._each[0].curve(name, wanted)
        # The usual grid follows a copy's values, and all must use the same one.
        wanted = list(dict.fromkeys(first["value"])) if wanted is None else wanted
        return pooled_table([first, *(e.curve(name, wanted) for e in self._each[1:])], self.copies)

    def risks(self, name: str, wanted: Any) -> ResultTable:
        first = self._each[0].risks(name, wanted)
        if wanted is None and not self._each[0].variables[name].levels:
            wanted = list(dict.fromkeys(first["level"]))
        return pooled_table([first, *(e.risks(name, wanted) for e in self._each[1:])], self.copies)


def contrasts_of(result: FitResult) -> Contrasts:
    if result.copies:
        return PooledContrasts(result.scorer, result.estimates, result.copies)
    return Contrasts(result.scorer, result.estimates)


def effects_of(result: FitResult) -> Effects | PooledEffects:
    result.scorer.family.require_row_probabilities("effects")
    return PooledEffects(result.copies) if result.copies else _own_effects(result)


def table_from_rows(result: FitResult, make: Callable[[Effects], ResultTable]) -> ResultTable:
    """Return the table that `make` gives a fit's effects, or else pool those of its copies."""
    if not result.copies:
        return make(_own_effects(result))
    return pooled_table([make(_own_effects(copy)) for copy in result.copies], result.copies)


def _own_effects(result: FitResult) -> Effects:
    training = result.training_rows()
    return Effects(training, *rows_to_average(training, result.scorer, result.estimates))
