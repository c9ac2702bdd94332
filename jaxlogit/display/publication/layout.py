"""Sets the lines of one or more models side by side, as the rows and columns of a sheet."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

from jaxlogit.display.publication.cells import Counts, estimate_text, p_text
from jaxlogit.display.publication.lines import Line, LineWriter, Subject
from jaxlogit.display.publication.notes import NoteWriter, shared_notes
from jaxlogit.display.publication.options import TableOptions, level_key
from jaxlogit.display.publication.sheet import Heading, Row, Sheet
from jaxlogit.display.text import count, fixed
from jaxlogit.inference.result import FitResult
from jaxlogit.likelihoods.responses import Ordered

TIMES = " \N{MULTIPLICATION SIGN} "
_OTHER = "Other parameters"
_MOST_COUNTED_CLASSES = 5
_ALL_ROWS = ("", "")


class Exhibit(NamedTuple):
    """A model to show."""

    result: FitResult
    crude: Sequence[FitResult] | None = None


class Key(NamedTuple):
    """Names a row alike in all models, whichever way round they write an interaction."""

    section: str
    parts: frozenset[tuple[Subject, str | None]]

    @classmethod
    def of_total(cls, name: str) -> "Key":
        return cls("", frozenset([(Subject(name, "total"), None)]))


_TOTALS = {name: Key.of_total(name) for name in ("Total", "N", "AIC")}


class _Column(NamedTuple):
    title: str
    cells: dict[Key, str]


def subject_text(line: Line, options: TableOptions) -> str:
    labels = [(options.variable_label(variable), unit) for variable, unit in line.subjects]
    return TIMES.join(f"{label} ({unit})" if unit else label for label, unit in labels)


def level_text(line: Line, options: TableOptions) -> str:
    pairs = zip(line.subjects, line.levels, strict=True)
    return TIMES.join(
        options.level_label(s.variable, level) for s, level in pairs if level is not None
    )


def count_key(line: Line) -> tuple[str, str] | None:
    """Return where `Counts` has the cases of a line, which only a main effect's level has."""
    level = line.levels[0]
    if len(line.subjects) > 1 or level is None or line.subjects[0].unit:
        return None
    return line.subjects[0].variable, level


def event_class(result: FitResult, line: Line | None) -> str | None:
    """Return the class whose cases are the events of a line, or of the whole model."""
    scorer = result.scorer
    shown = scorer.family.response.reported_classes(scorer.family.n_classes)
    if len(shown) == 1:
        return scorer.outcome.classes[shown[0]]
    return line.predictor if line and line.predictor in scorer.outcome.classes else None


@dataclass(frozen=True, eq=False)
class _Model:
    """The columns of one model."""

    name: str
    exhibit: Exhibit
    counts: Counts
    zero_one: set[str]
    options: TableOptions

    @property
    def result(self) -> FitResult:
        return self.exhibit.result

    @cached_property
    def writer(self) -> LineWriter:
        return LineWriter(self.result, self.zero_one, self.options.per)

    @cached_property
    def has_ratios(self) -> bool:
        return bool(self.result.estimates.has_odds_ratio.any())

    def _section(self, line: Line) -> str:
        outcome, label = self.result.scorer.outcome, self.options.level_label
        title = line.predictor
        if title in outcome.classes:
            title = label(outcome.name, title)
            if outcome.classes[outcome.baseline] not in self.result.estimates.classes:
                title += f" against {label(outcome.name, outcome.classes[outcome.baseline])}"
        elif title in (cutpoints := {f"{a}|{b}": a for a, b in pairwise(outcome.classes)}):
            above = label(outcome.name, cutpoints[title])
            title = f"{self.options.variable_label(outcome.name)} above {above}"
        if line.role != "term":
            return f"{_OTHER}: {title}" if title else _OTHER
        if self.has_ratios and not line.figures.is_log_ratio:
            return f"{title}: coefficients" if title else "Coefficients"
        return title

    def _keyed(self, lines: list[Line]) -> dict[Key, Line]:
        return {
            Key(self._section(line), frozenset(zip(line.subjects, line.levels, strict=True))): line
            for line in lines
            if line.role != "intercept" or self.options.intercepts
        }

    @cached_property
    def lines(self) -> dict[Key, Line]:
        return self._keyed(self.writer.lines())

    @cached_property
    def crude_lines(self) -> dict[Key, Line]:
        writers = [
            LineWriter(fit, self.zero_one, self.options.per) for fit in self.exhibit.crude or ()
        ]
        return self._keyed([ln for w in writers for ln in w.lines() if ln.role == "term"])

    def count_columns(self) -> list[_Column]:
        counts, outcome = self.counts, self.result.scorer.outcome
        if not (counts.cells and self.options.counts):
            return []
        places: dict[Key, tuple[tuple[str, str], Line | None]] = {
            _TOTALS["Total"]: (_ALL_ROWS, None)
        }
        places |= {k: (place, ln) for k, ln in self.lines.items() if (place := count_key(ln))}
        columns = [_Column("N", {k: counts.total_text(place) for k, (place, _) in places.items()})]
        if not isinstance(self.result.scorer.family.response, Ordered):
            events = {
                k: counts.class_text(p, event_class(self.result, ln))
                for k, (p, ln) in places.items()
            }
            return [*columns, _Column("Events (%)", events)]
        for name in outcome.classes if len(outcome.classes) <= _MOST_COUNTED_CLASSES else ():
            cells = {key: counts.class_text(place, name) for key, (place, _) in places.items()}
            columns.append(_Column(f"{self.options.level_label(outcome.name, name)} (%)", cells))
        return columns

    def estimate_columns(self, lines: dict[Key, Line]) -> list[_Column]:
        title = "Odds ratio" if self.has_ratios else "Coefficient"
        if not all(math.isnan(line.figures.low) for line in lines.values()):
            title += f" ({100 * self.result.settings.inference.level:.6g}% CI)"
        digits = self.options.digits
        columns = [
            _Column(title, {k: estimate_text(ln.figures, digits) for k, ln in lines.items()})
        ]
        if self.options.p_values:  # 0 is seldom the hypothesis for a parameter that is no slope
            columns.append(
                _Column(
                    "p",
                    {k: p_text(line.figures) for k, line in lines.items() if line.role != "other"},
                )
            )
        return columns

    def notes(self) -> Iterator[str]:
        yield from NoteWriter(self.writer, list(self.lines.values()), self.options).notes()
        if self.count_columns() and self.result.settings.model.sampled:
            yield "Counts are unweighted, and percentages are weighted."
        if self.exhibit.crude is None:
            return
        yield "A crude estimate is from a model of that variable alone, fitted to the same rows."
        mains = [k for k, ln in self.lines.items() if ln.role == "term" and len(ln.subjects) == 1]
        if any(key not in self.crude_lines for key in mains):
            yield "It is empty where such a model has no estimate."

    def labelled_names(self) -> Iterator[str]:
        """Yield all that a user may give a label to."""
        outcome = self.result.scorer.outcome
        yield outcome.name
        yield from (level_key(outcome.name, name) for name in outcome.classes)
        yield from (line.subjects[0].variable for line in self.lines.values())
        random = self.result.scorer.family.random
        yield from random.factors if random else ()
        for factor in self._factors:
            variable = self.writer.variable(factor)
            yield variable
            yield from (level_key(variable, level) for level in self.writer.levels(factor)[0])

    def plain_numbers(self) -> list[str]:
        numeric = [f for f in self._factors if self.writer.encoding(f).kind == "numeric"]
        return [name for name in map(self.writer.variable, numeric) if name not in self.zero_one]

    @property
    def _factors(self) -> list[str]:
        return list(dict.fromkeys(f for t in self.result.scorer.encoder.terms for f in t.factors))


def _merged(blocks: list[list[_Column]]) -> list[_Column] | None:
    """Return one block of columns for all models, if they agree wherever two have a row."""
    if any([c.title for c in block] != [c.title for c in blocks[0]] for block in blocks):
        return None
    merged = [_Column(column.title, {}) for column in blocks[0]]
    for block in blocks:
        for whole, (_, cells) in zip(merged, block, strict=True):
            if any(whole.cells.setdefault(key, text) != text for key, text in cells.items()):
                return None
    return merged


def _adjusted_columns(model: _Model, with_total: bool, with_aic: bool) -> list[_Column]:
    columns, statistics = model.estimate_columns(model.lines), model.result.statistics
    if with_total:
        columns[0].cells[_TOTALS["N"]] = count(statistics.n_observations)
    if with_aic:
        columns[0].cells[_TOTALS["AIC"]] = fixed(statistics.aic, 1)
    return columns


def _spanned_columns(models: list[_Model]) -> Iterator[tuple[str, _Column]]:
    """Yield each column under its span. Models of the same rows share counts and crude estimates."""
    several, has_crude = len(models) > 1, models[0].exhibit.crude is not None
    counts = [model.count_columns() for model in models]
    crude = [model.estimate_columns(model.crude_lines) if has_crude else [] for model in models]
    same_size = len({model.result.statistics.n_observations for model in models}) == 1
    same_outcome = len({model.result.scorer.outcome.name for model in models}) == 1
    shared_counts = _merged(counts) if same_size and same_outcome else None
    shared_crude = None if shared_counts is None else _merged(crude)
    # AICs compare only models of the same rows, which condition on the same groups.
    groups = [model.result.statistics.groups for model in models]
    comparable = bool(shared_counts) and groups.count(groups[0]) == len(groups)
    yield from (("", column) for column in shared_counts or ())
    yield from (("Crude", column) for column in shared_crude or ())
    for model, own_counts, own_crude in zip(models, counts, crude, strict=True):
        span = model.name if several or model.options.names else "Adjusted" if has_crude else ""
        if shared_counts is None:
            yield from ((span, column) for column in own_counts)
        if shared_crude is None:
            yield from ((f"{span}, crude", column) for column in own_crude)
        columns = _adjusted_columns(model, not own_counts, several and comparable)
        yield from ((span, column) for column in columns)


def _ordered_lines(models: list[_Model]) -> dict[Key, Line]:
    """Return the lines of all models by section and term, each where it first appears."""
    sections: dict[str, dict[frozenset[Subject], dict[Key, Line]]] = {"": {}}
    for model in models:
        for key, line in model.lines.items():
            terms = sections.setdefault(key.section, {})
            terms.setdefault(frozenset(line.subjects), {}).setdefault(key, line)
    ordered: dict[Key, Line] = {}
    for section in sorted(sections, key=lambda title: title.startswith(_OTHER)):
        for subjects in sorted(sections[section], key=len):
            ordered |= sections[section][subjects]
    return ordered


def lay_out(exhibits: Sequence[Exhibit], options: TableOptions) -> Sheet:
    counts = [Counts.of(exhibit.result) for exhibit in exhibits]
    # A model that was saved with no counts goes by what the others know of its variables.
    known = {name for own in counts for name in own.zero_one}
    names = [*(options.names or ()), *(f"Model {n}" for n in range(1, len(exhibits) + 1))]
    models = [
        _Model(name, exhibit, own, own.zero_one if own.cells else known, options)
        for name, exhibit, own in zip(names, exhibits, counts, strict=False)
    ]
    options.check(
        dict.fromkeys(name for model in models for name in model.labelled_names()),
        dict.fromkeys(name for model in models for name in model.plain_numbers()),
        len(models),
    )
    columns = [(span, c) for span, c in _spanned_columns(models) if any(c.cells.values())]

    def cells(key: Key) -> list[str]:
        return [column.cells.get(key, "") for _, column in columns]

    rows = [
        Row(key.section, subject_text(line, options), level_text(line, options), cells(key))
        for key, line in _ordered_lines(models).items()
    ]
    rows += [
        Row("", name, "", cells(key), True) for name, key in _TOTALS.items() if any(cells(key))
    ]
    headings = [Heading(span, column.title) for span, column in columns]
    notes = shared_notes({model.name: list(model.notes()) for model in models})
    return Sheet(options.caption, headings, rows, notes)
