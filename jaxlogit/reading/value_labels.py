"""Stata's and SPSS's value labels. A column is a category where every value in it has one."""

from collections import Counter
from collections.abc import Collection

import numpy as np
import pandas as pd

from jaxlogit.arrays import Array
from jaxlogit.reading.names import tidy
from jaxlogit.reading.sentinels import Sentinels
from jaxlogit.reading.storage import Coded, LabelledValues
from jaxlogit.settings import label_of
from jaxlogit.tables.numerals import as_typed


class ValueLabels:
    """The distinct values of a labelled column in rising order, with the label of each.

    `known` are a trained model's levels. A label among them is never taken to be missing.
    """

    def __init__(
        self, column: LabelledValues, sentinels: Sentinels, known: Collection[str]
    ) -> None:
        self.column, self.known = column, known
        self.is_numeric = column.values.dtype.kind in "iuf"
        # Values that no row holds count too, so that every file has the same levels.
        listed = np.array(list(column.labels), column.values.dtype)
        codes, self.values = pd.factorize(np.append(column.values, listed), sort=True)
        self.codes = codes[: len(column.values)]
        self.unlabelled = [label_of(value) for value in self.values]
        self.labels = [tidy(column.labels.get(value, "")) for value in self.values.tolist()]
        by_value = sentinels.among(self.values) if self.is_numeric else [False] * len(self.values)
        missing = set(sentinels.missing)
        self.absent = np.array(
            [
                label not in known and (found or not text or bool({label, text} & missing))
                for label, text, found in zip(self.labels, self.unlabelled, by_value, strict=True)
            ],
            bool,
        )

    @property
    def is_complete(self) -> bool:
        """Whether every value that is not missing has a label."""
        return all(label or absent for label, absent in zip(self.labels, self.absent, strict=True))

    def _absent_rows(self) -> Array:
        return np.append(self.absent, True)[self.codes]

    def without_labels(self) -> Array:
        """Return the stored values, less those that are missing."""
        values = self.column.values
        if not self.absent.any():
            return values
        return np.where(self._absent_rows(), np.nan, values)

    def as_category(self) -> tuple[Coded, Array | None]:
        """Return the column as its labels, and the number behind each if there are numbers."""
        uses = Counter(tidy(label) for label in self.column.labels.values())
        texts = []
        for label, text, absent in zip(self.labels, self.unlabelled, self.absent, strict=True):
            if absent:
                texts.append("")
            elif not label or (text in self.known and label not in self.known):
                texts.append(text)
            elif uses[label] > 1 and label not in self.known:  # two codes are two levels
                texts.append(f"{label} ({text})")
            else:
                texts.append(label)
        # As in Stata and SPSS themselves, numeric codes state the order of their labels.
        coded = Coded(self.codes, texts, ordered=self.is_numeric)
        return coded, as_typed(self.values) if self.is_numeric else None
