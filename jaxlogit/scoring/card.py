"""A points card as plain data, and the scores, grades and reasons that it gives."""

from typing import Self

import numpy as np
import pandas as pd
from pydantic import ConfigDict, Field, model_validator

from jaxlogit.arrays import Array
from jaxlogit.design.encoder import Encoder, FormulaEncoder, Unseen
from jaxlogit.design.encodings import Learned
from jaxlogit.tables.evaluate import Scope


class CardVariable(Learned):
    model_config = ConfigDict(allow_inf_nan=False)

    factor: str
    """Its key in the encoder's `categories`."""
    name: str
    """What the card's table and a reason call it."""
    points: list[float]
    """Of each of the category's `levels`, and last of a level that is scored as the average."""
    best: float
    """The most points that any training row got."""


class Card(Learned):
    """It is `Scorer.card`. A row's score is the sum of the points of its level of each variable.

    Its grade is 1, the best, plus the number of `grade_limits` that are above the score.
    Its reasons are the variables in which its points are below `best`, the furthest below first.
    Of those that tie, the earlier in `variables` comes first. Reasons that are left over are empty.
    A row with no prediction has no score, grade or reason.
    """

    model_config = ConfigDict(allow_inf_nan=False)

    variables: list[CardVariable] = Field(min_length=1)
    rounded: bool
    """Whether all points are whole numbers."""
    n_reasons: int = Field(ge=0, le=100)
    grade_limits: list[float] = Field(default_factory=list)
    """The lowest score of each grade but the worst, falling."""
    grade_rates: list[float] = Field(default_factory=list)
    """The mean predicted probability of each grade's training rows."""

    @model_validator(mode="after")
    def _limits_fall(self) -> Self:
        if (np.diff(self.grade_limits) >= 0).any():
            raise ValueError("the limits of the grades do not fall")
        return self

    def suits(self, encoder: Encoder) -> bool:
        """Say whether it has points for each level of each of a model's categories."""
        sizes = {name: len(category.levels) + 1 for name, category in encoder.categories.items()}
        return sizes == {variable.factor: len(variable.points) for variable in self.variables}

    def points(self, encoder: FormulaEncoder, scope: Scope, unseen: Unseen) -> Array:
        """Return the points of complete rows, of shape (variables, rows)."""
        points = np.empty((len(self.variables), len(scope.table)))
        for row, variable in zip(points, self.variables, strict=True):
            row[:] = np.take(variable.points, encoder.codes(scope, variable.factor, unseen))
        return points

    def grades(self, scores: Array) -> Array:
        return 1 + np.searchsorted(-np.array(self.grade_limits), -scores)

    def reasons(self, points: Array) -> list[pd.Categorical]:
        """Return each row's first reason, its second, and so on."""
        names = [variable.name for variable in self.variables]
        best = np.array([variable.best for variable in self.variables])
        shortfalls, rows = np.subtract(best, points.T, order="C"), np.arange(points.shape[1])
        reasons = []
        for _ in range(self.n_reasons):
            worst = shortfalls.argmax(axis=1)
            codes = np.where(shortfalls[rows, worst] > 0, worst, -1)
            reasons.append(pd.Categorical.from_codes(codes, names))
            shortfalls[rows, worst] = 0.0
        return reasons

    def frame(self, points: Array, scored: Array) -> pd.DataFrame:
        """Return `score`, `grade` and the reasons. `points` are of the rows that `scored` marks."""
        scores = points.sum(axis=0)
        columns = {
            "score": pd.array(scores.astype(np.int64), "Int64") if self.rounded else scores,
            "grade": pd.array(self.grades(scores), "Int64"),
            **{f"reason_{n}": reason for n, reason in enumerate(self.reasons(points), 1)},
        }
        return pd.DataFrame(columns, np.flatnonzero(scored)).reindex(range(len(scored)))
