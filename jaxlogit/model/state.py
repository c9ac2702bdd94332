"""What a fitted model consists of."""

from dataclasses import dataclass, field
from typing import Any

from jaxlogit.errors import InputError
from jaxlogit.model.arrays import table_to_score
from jaxlogit.records import Estimates, Note, ResultTable, Statistics
from jaxlogit.scoring.scorer import Scorer
from jaxlogit.settings import Settings
from jaxlogit.tables.table import Needs, Table
from jaxlogit.training.solution import Solution, solve
from jaxlogit.training.training import Training


@dataclass(eq=False, repr=False)
class ModelState:
    scorer: Scorer
    estimates: Estimates
    statistics: Statistics
    notes: list[Note]
    """What the reader has to know: dropped rows, separation, aliased columns."""
    tables: dict[str, ResultTable] = field(default_factory=dict)
    """Further results that were computed with the fit, such as `trace` and `effects`."""
    training: Training | None = None
    """Refers to the caller's rows, and holds no copy of them. A loaded model has none."""

    @property
    def settings(self) -> Settings:
        return self.scorer.recipe.settings

    def table_of(self, rows: Any, needs: Needs, vectors: dict[str, Any]) -> Table:
        """Return a frame, or a matrix and further values for its rows, as the scorer reads it."""
        return table_to_score(self.scorer.encoder, self.settings, rows, needs, vectors)

    def solution(self) -> Solution:
        """Pack the training rows again, for a result that was not computed with the fit."""
        if self.training is None:
            raise InputError(
                "this needs the training rows, which a saved model or a finished run does not "
                "keep. Ask for it under `inference`, or fit again with `jaxlogit.fit`."
            )
        solution = solve(
            self.training, None if self.statistics.separated else self.scorer.estimates
        )
        before, now = self.tables["trace"]["objective"], solution.optimum.trace
        if now and abs(now[-1].objective - before[-1]) > 1e-6 * (1 + abs(before[-1])):
            raise InputError("the training rows have been changed since the fit. Fit again.")
        return solution
