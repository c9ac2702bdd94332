"""The absorbed effects of a row's levels in SQL, as `AbsorbedScorer` adds them."""

from collections.abc import Sequence

import numpy as np

from jaxlogit.arrays import Array
from jaxlogit.design.groups.absorbed import AbsorbedFactor
from jaxlogit.design.groups.levels import FactorLevels
from jaxlogit.estimation.separation.margins import ON_THE_BOUNDARY
from jaxlogit.export.design import Design
from jaxlogit.export.estimability import aliased_moves
from jaxlogit.export.expressions import Translator
from jaxlogit.export.levels import by_number, level_codes
from jaxlogit.export.syntax import Sql, all_of, any_of, by_code, fill, integer, total
from jaxlogit.scoring.absorbed import AbsorbedScorer


def _codes(translator: Translator, factor: AbsorbedFactor, levels: FactorLevels) -> Sql:
    """Return each row's level, and one past the last for a level that training did not see."""
    query, parts = translator.query, []
    for part, column in zip(factor.parts, levels.columns, strict=True):
        value, codes = translator.value(part), {v: n for n, v in enumerate(column.labels.tolist())}
        query.require(fill("NOT missing", missing=value.is_missing()))
        numbers = None if column.numbers is None else column.numbers.tolist()
        parts.append(query.let(level_codes(value, codes, numbers, len(column)), factor.name))
    code = parts[0]
    for own, column, pairs in zip(parts[1:], levels.columns[1:], levels.pairs, strict=True):
        pair = fill(
            "CASE WHEN own < count THEN CAST(code AS DOUBLE) * count + own ELSE -1 END",
            code=code,
            own=own,
            count=integer(len(column)),
        )
        places = {number: place for place, number in enumerate(pairs.tolist())}
        code = query.let(by_number(query.let(pair, "pair"), places, len(pairs)), factor.name)
    return code


class AbsorbedEffects:
    def __init__(self, scorer: AbsorbedScorer, translator: Translator) -> None:
        self._scorer, self._query, self._factors = scorer, translator.query, scorer.absorbed
        self._codes = [
            _codes(translator, factor, own.levels)
            for factor, own in zip(scorer.recipe.absorbed, scorer.absorbed, strict=True)
        ]

    def _plus(self, start: list[Sql], tables: Sequence[Array | None], hint: str) -> Sql:
        """Add each factor's entry of its table, whose last is for an unseen level."""
        pairs = zip(self._codes, tables, strict=True)
        entries = [self._query.looked_up(code, table) for code, table in pairs if table is not None]
        return self._query.let(total([*start, *entries]), hint)

    def added_to(self, eta: Sql) -> Sql:
        tables = [np.append(f.effects, f.average) for f in self._factors]
        return self._plus([eta], [np.where(np.isfinite(t), t, 0.0) for t in tables], "eta")

    def added_to_direction(self, direction: Sql) -> Sql:
        tables = [
            None
            if f.direction is None
            else np.append(f.direction, np.median(f.direction[np.isfinite(f.effects)]))
            for f in self._factors
        ]
        return self._plus([direction], tables, "direction")

    def require_estimable(self, design: Design, direction: Sql | None) -> None:
        """Leave out the rows of dropped levels, and those whose sum of effects is not determined."""
        query, factors, is_new = self._query, self._factors, []
        for code, factor in zip(self._codes, factors, strict=True):
            is_new.append(fill("code = count", code=code, count=integer(len(factor.effects))))
            fitted = np.append(np.isfinite(factor.effects), True).astype(int)
            query.require(fill("fitted = 1", fitted=by_code(code, list(map(integer, fitted)))))
        shifts = [None if f.shift is None else np.append(f.shift, 0.0) for f in factors]
        connected = [fill("ABS(shift) <= 1", shift=self._plus([], shifts, "shift"))]
        if direction is not None:
            connected.append(fill("ABS(d) > edge", d=direction, edge=ON_THE_BOUNDARY))
        determined = [any_of(connected)]
        for number, move in enumerate(aliased_moves(query, design, self._scorer.null_space)):
            own = [
                None if f.aliasing is None else np.append(f.aliasing[:, number], 0.0)
                for f in factors
            ]
            determined.append(fill("ABS(move) <= 1", move=self._plus([move], own, "aliased")))
        if self._scorer.recipe.settings.model.new_levels == "average":
            query.require(any_of([*is_new, all_of(determined)]))
        else:
            query.require(all_of([fill("NOT new", new=any_of(is_new)), *determined]))
