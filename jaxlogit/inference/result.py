"""All that a fit found. A `Model` is the user's view of one of these."""

from dataclasses import dataclass, field

from jaxlogit.errors import InputError
from jaxlogit.inference.estimates import Estimates
from jaxlogit.records import Note, ResultTable, Statistics
from jaxlogit.scoring.reference import Reference
from jaxlogit.scoring.scorer import Scorer
from jaxlogit.settings import Settings
from jaxlogit.tables.checksum import checksum
from jaxlogit.training.fallback import with_room
from jaxlogit.training.solution import Solution, solve
from jaxlogit.training.training import Training


@dataclass(frozen=True, eq=False, repr=False)
class FitResult:
    scorer: Scorer
    estimates: Estimates
    statistics: Statistics
    notes: tuple[Note, ...]
    """What the reader has to know: dropped rows, separation, aliased columns."""
    tables: dict[str, ResultTable] = field(default_factory=dict)
    """Further results that were computed with the fit, such as `trace` and `effects`."""
    training: Training | None = None
    """Refers to the caller's rows, and holds no copy of them. A loaded model has none."""
    rows_checksum: bytes | None = None
    """Of the rows as they were fitted, if the caller can change them."""

    copies: tuple["FitResult", ...] = field(default=(), kw_only=True)
    """The fits of the imputed copies that this one pools. `training` is then the first copy's."""

    reference: Reference | None = field(default=None, kw_only=True)
    """The training rows' counts by bin, once `with_reference` has made them."""

    @property
    def settings(self) -> Settings:
        return self.scorer.recipe.settings

    def training_rows(self) -> Training:
        """Return the training rows, having made sure that they are still those of the fit."""
        if self.training is None:
            raise InputError(
                "this needs the training rows, which a saved model or a finished run does not "
                "keep. Ask for it under `inference`, or fit again with `jaxlogit.fit`."
            )
        if self.rows_checksum and checksum(self.training.batches) != self.rows_checksum:
            raise InputError("the training rows have been changed since the fit. Fit again.")
        return self.training

    def solution(self) -> Solution:
        """Pack the training rows again, for a result that was not computed with the fit."""
        if self.copies:
            raise InputError(
                "this is of one set of rows, and a pooled model has several. Fit a single imputation."
            )
        start = None if self.statistics.separated else self.scorer.estimates
        return with_room(lambda training: solve(training, start), self.training_rows())
