"""Decides what a column means, whether it comes from a file, a frame or an array."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from jaxlogit.arrays import Array
from jaxlogit.errors import InputError, listing
from jaxlogit.reading.cells import Cells, Kind, Origin
from jaxlogit.reading.dates import DATE
from jaxlogit.reading.storage import (
    Booleans,
    Coded,
    LabelledValues,
    LongNumbers,
    as_strings,
    distinct_cells,
    plain_form,
)
from jaxlogit.reading.text_columns import TextReader, is_empty
from jaxlogit.reading.value_labels import ValueLabels
from jaxlogit.tables.table import Column, Labels, Needs

_KINDS_OF_ARRAYS: dict[str, Kind] = {"M": "dates", "b": "text"}


class ColumnReader:
    """Reads the batches of one column, in whatever type each is stored, with one meaning for all.

    `stated` holds the formats that settings impose, by kind, and `usual` is the format for cells
    that the column leaves open. `whole` yields the column's batches afresh, for looking ahead.
    """

    def __init__(
        self,
        name: str,
        needs: Needs,
        missing: Sequence[str] = (),
        stated: dict[Kind, str | None] | None = None,
        usual: str | None = None,
        whole: Callable[[], Iterable[Any]] | None = None,
    ) -> None:
        self.name, self.needs, self.missing, self.whole = name, needs, missing, whole
        self.text = TextReader(name, needs, missing, stated, usual, whole)
        """Reads cells of text, and holds the column's kind."""
        self._is_category = False
        self._stated_order: dict[str, int] = {}

    def read(self, values: Any, origin: Origin) -> Column:
        """Return a batch of the column."""
        self.text.origin, form = origin, plain_form(values, self.name)
        if isinstance(form, LabelledValues):
            return self._from_labelled(form)
        if isinstance(form, Booleans):
            return self._from_booleans(form.codes)
        if isinstance(form, np.ndarray):
            return self._from_array(form)
        if isinstance(form, LongNumbers) and self._can_be("numbers"):
            self.text.kind = "numbers"
            floats = form.digits.cast(pa.float64()).to_numpy(zero_copy_only=False)
            return self.text.exactly(floats, lambda: form.digits)
        if isinstance(form, Coded):
            if origin.is_written_as_text or not form.categorical:
                return self.text.from_cells(Cells(form, self.missing))
            if self.text.kind != "dates" and self.name not in self.needs.numbers:
                return self._from_category(form)
        return self.text.from_strings(as_strings(form))

    def _can_be(self, kind: Kind) -> bool:
        return self.text.kind in (None, kind) or self.name in self.needs.levels

    def _from_array(self, values: Array) -> Column:
        text = self.text
        if values.dtype.kind == "b":
            return self._from_booleans(values.view(np.int8))
        if is_empty(values) and (empty := self._empty_column(len(values))) is not None:
            return empty
        kind: Kind = "dates" if values.dtype.kind == "M" else "numbers"
        if kind == "numbers" and text.speller.is_boolean:
            absent = np.isnan(values) | text.sentinels.among(values)
            if (absent | (values == 0) | (values == 1)).all():
                return self._from_booleans(np.where(absent, -1, values).astype(np.int8))
        if not self._can_be(kind):
            return text.from_strings(as_strings(values))
        text.kind = kind
        if text.origin.is_written_as_text:  # Arrow parsed these numerals
            text.settle_numbers(values, text.formats["numbers"])
        return text.without_sentinels(values)

    def _empty_column(self, n_rows: int) -> Column | None:
        """Return a batch with no value as the kind that the others have, unless that is numbers.

        Its own type says nothing: writers store such a column as nulls, or as floats.
        """
        kind = "text" if self._is_category else self.text.kind or self._kind_ahead
        if kind == "text":
            return Labels(np.full(n_rows, -1, np.int8), ())
        return np.full(n_rows, "NaT", DATE) if kind == "dates" else None

    @cached_property
    def _kind_ahead(self) -> Kind | None:
        """The kind of the first batch that has a value."""
        for form in self._forms():
            if isinstance(form, np.ndarray):
                if not is_empty(form):
                    return _KINDS_OF_ARRAYS.get(form.dtype.kind, "numbers")
            elif isinstance(form, LabelledValues) and self._all_values_labelled:
                return "text"
            elif kind := Cells(distinct_cells(as_strings(form)), self.missing).kind():
                return "text" if isinstance(form, Coded) and form.categorical else kind
        return None

    def _forms(self) -> Iterator[Any]:
        if self.whole is not None:
            yield from (plain_form(values, self.name) for values in self.whole())

    def _from_booleans(self, codes: Array) -> Column:
        """Return the category that the words True and False in a text file would be."""
        text, complete = self.text, codes.min(initial=0) >= 0
        if text.kind == "numbers":  # earlier batches, or a model's training rows, had 0 and 1
            return codes if complete else np.where(codes < 0, np.nan, codes)
        coded = Coded(codes, ["False", "True"])
        if text.kind == "dates":
            return text.from_strings(as_strings(coded))
        text.kind = "text"
        column = text.labels(Cells(coded, self.missing))
        if self.name == self.needs.outcome and complete and column.levels == coded.texts:
            return codes.view(bool)  # so that predictions come back as booleans
        return column

    def _from_category(self, coded: Coded, numbers: Array | None = None) -> Labels:
        self._is_category = True
        column = self.text.labels(Cells(coded, self.missing), categorical=True, numbers=numbers)
        if coded.ordered and not self.needs.for_trained_model:
            self._check_order(column.levels)
        is_alphabetical = column.numbers is None and column.levels == sorted(column.levels)
        if self.whole and is_alphabetical and not coded.ordered:
            # Plain text is sorted over all batches, and a later one may have the first level.
            return replace(column, categorical=False)
        return replace(column, ordered=coded.ordered)

    def _check_order(self, levels: Sequence[str]) -> None:
        """Raise unless the levels are in the order of earlier batches, with any new ones on top."""
        order, before = self._stated_order, list(self._stated_order)
        places = [order.setdefault(level, len(order)) for level in levels]
        new_are_on_top = len(order) == len(before) or not before or before[-1] in levels
        if places != sorted(places) or not new_are_on_top:
            raise InputError(
                f"{self.text.origin.source}: the levels of column {self.name!r} are ordered as "
                f"{listing(levels)}, and in earlier rows as {listing(before)}. Save all parts with "
                "the same levels, in one order."
            )

    def _from_labelled(self, column: LabelledValues) -> Column:
        labelled = self._value_labels(column)
        if not self._reads_as_labels(labelled):
            return self.read(labelled.without_labels(), self.text.origin)
        coded, numbers = labelled.as_category()
        words = {text.lower() for text in coded.texts if text}
        if self.name == self.needs.outcome and words <= {"no", "yes"}:
            numbers = None  # "yes" is the event, also where the codes are 1 for yes and 2 for no
        return self._from_category(coded, numbers)

    def _value_labels(self, column: LabelledValues) -> ValueLabels:
        return ValueLabels(column, self.text.sentinels, set(self.needs.levels.get(self.name, ())))

    def _reads_as_labels(self, labelled: ValueLabels) -> bool:
        needs, name = self.needs, self.name
        if name in needs.numbers or name in needs.dates:
            return False
        if name in needs.levels:
            return True
        if needs.for_trained_model and name in needs.labels and name != needs.outcome:
            return True  # an expression compares it with a label
        return labelled.is_complete and self._all_values_labelled

    @cached_property
    def _all_values_labelled(self) -> bool:
        """Whether no file has a value without a label, which would make the column numbers."""
        return all(
            self._value_labels(form).is_complete
            if isinstance(form, LabelledValues)
            else not isinstance(form, np.ndarray) or is_empty(form)
            for form in self._forms()
        )
