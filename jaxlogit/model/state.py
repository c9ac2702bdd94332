"""What a fitted model consists of."""

from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from jaxlogit.errors import InputError, listing
from jaxlogit.model.arrays import table_from_arrays
from jaxlogit.model.results import Columns, Estimates, Note, Statistics
from jaxlogit.model.scoring import Scorer
from jaxlogit.model.solution import Solution, solve
from jaxlogit.model.training import Training
from jaxlogit.settings import Settings
from jaxlogit.tables.encoder import MatrixEncoder
from jaxlogit.tables.frames import table_from_frame
from jaxlogit.tables.table import Needs, Table


@dataclass(eq=False, repr=False)
class ModelState:
    scorer: Scorer
    estimates: Estimates
    statistics: Statistics
    notes: list[Note]
    """What the reader has to know: dropped rows, separation, aliased columns."""
    tables: dict[str, Columns] = field(default_factory=dict)
    """Further results that were computed with the fit, such as `trace` and `effects`."""
    training: Training | None = None
    """Refers to the caller's rows, and holds no copy of them. A loaded model has none."""

    @property
    def settings(self) -> Settings:
        return self.scorer.recipe.settings

    def table_of(self, rows: Any, needs: Needs, vectors: dict[str, Any]) -> Table:
        """Return a frame, or a matrix and further values for its rows, as the scorer reads it."""
        encoder = self.scorer.encoder
        if not isinstance(encoder, MatrixEncoder):
            if vectors:
                raise InputError(f"give {listing(vectors)} as columns of the frame, not apart.")
            return table_from_frame(rows, needs, self.settings.data.missing)
        if absent := needs.names.keys() - vectors.keys():
            raise InputError(
                f"this model needs {listing(sorted(absent))} for each row, as keywords."
            )
        names = encoder.names[1:]
        if isinstance(rows, pd.DataFrame) and set(names) <= set(map(str, rows.columns)):
            rows = rows.rename(columns=str)[names]
        return table_from_arrays(rows, vectors, len(names))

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
