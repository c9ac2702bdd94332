"""Plain words for what is unusual in a fit: dropped rows, aliased columns and separation."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from jaxlogit import hosts
from jaxlogit.arrays import Array
from jaxlogit.design.encoder import FormulaEncoder
from jaxlogit.design.recipe import Dropped
from jaxlogit.errors import counted, listing
from jaxlogit.records import Note
from jaxlogit.tables.evaluate import Scope
from jaxlogit.training.solution import Solution
from jaxlogit.training.training import Training

_NOTABLE_SHARE = 0.05
_MOST_CAUSES = 6


def dropped_notes(training: Training, dropped: Dropped) -> list[Note]:
    """Warn when so many rows miss a value that the rest may not stand for them."""
    candidates = dropped.n_read - dropped.filtered
    if dropped.missing <= _NOTABLE_SHARE * candidates:
        return []
    column = dropped.by_column.most_common(1)[0][0]
    causes = ", ".join(f"{name!r} in {count:,}" for name, count in dropped.by_column.most_common(3))
    message = (
        f"{dropped.missing:,} of {counted(candidates, 'row')} ({dropped.missing / candidates:.0%}) "
        f"were dropped for a missing value: {causes}. "
    )
    outcome, rows = training.outcome, training.totals.class_rows
    if dropped.outcomes and rows is not None:
        kept = Counter({outcome.classes[c]: n for c, n in zip(outcome.order, rows, strict=True)})
        shown = (
            outcome.classes[-1:] if len(outcome.classes) == 2 else outcome.classes[:_MOST_CAUSES]
        )

        def rates(counts: Counter[str]) -> str:
            return ", ".join(f"{counts[name] / counts.total():.1%} {name!r}" for name in shown)

        message += f"The outcome is {rates(kept)} in the fitted rows, "
        message += f"and {rates(dropped.outcomes)} in the dropped ones. "
    behind_terms = (f.expression.column for f in training.recipe.factors.values())
    if column in behind_terms:
        message += f"To keep them, set `encodings: {{{column}: {{missing: indicator}}}}`."
    else:
        message += (
            "To keep them, fill the column under `data.derive`, or give the term that uses it a "
            "`missing:` policy under `encodings`."
        )
    return [Note(kind="dropped", message=message, terms=[column], n_rows=dropped.missing)]


def aliasing_notes(solution: Solution) -> list[Note]:
    names, notes = solution.training.encoder.names, []
    grouped = solution.problem.family.likelihood.relative
    for column, sources in sorted(solution.problem.aliased.items()):
        if sources.any():
            cause = f"is a linear combination of {listing(names[source] for source in sources)}"
        elif grouped:
            cause = "does not vary within any group"
        else:
            cause = f"is {'constant' if len(sources) else 'zero'} in all fitted rows"
        message = f"{names[column]!r} is aliased, and has no estimate: it {cause}."
        notes.append(Note(kind="aliased", message=message, terms=[names[column]]))
    if isinstance(encoder := solution.training.encoder, FormulaEncoder):
        for name, category in encoder.categories.items():
            if category.kind == "dummy" and len(category.levels) == 1:
                message = (
                    f"{name!r} is {category.levels[0]!r} in all fitted rows, so it has no effect."
                )
                notes.append(Note(kind="one_level", message=message, terms=[name]))
    return notes


@dataclass(frozen=True, eq=False)
class LevelTable:
    """The fitted rows at each level of a category, by class, and how many of them are separated."""

    levels: list[str]
    rows: Array
    separated: Array

    @property
    def wholly_separated(self) -> Array:
        return self.separated == self.rows.sum(axis=1)


def separated_levels(solution: Solution) -> tuple[dict[str, LevelTable], Array]:
    """Tabulate the categories of a separated fit, and return its separated rows' numbers."""
    training, limit = solution.training, solution.optimum.limit
    assert limit is not None
    encoder, n_classes = training.encoder, training.family.n_classes
    tables = {
        name: LevelTable(
            e.levels, np.zeros((len(e.levels), n_classes), int), np.zeros(len(e.levels), int)
        )
        for name, e in encoder.categories.items()
    }
    row_numbers = []
    for first, batch in zip(training.totals.first_rows, training.batches, strict=True):
        part, rows = limit.closed.within(first, len(batch))
        row_numbers.append(batch.take(rows).row_numbers())
        if training.family.trials:  # only a row with one outcome can be separated
            y = np.zeros(len(batch), int)
            y[rows] = limit.closed.outcomes[part]
        else:
            y = training.outcome.codes(training.recipe, batch, training.outcome.order)
        for name, table in tables.items():
            assert isinstance(encoder, FormulaEncoder)
            codes = encoder.codes(Scope(batch), name).astype(int)
            table.rows.reshape(-1)[:] += np.bincount(
                codes * n_classes + y, minlength=table.rows.size
            )
            table.separated[:] += np.bincount(codes[rows], minlength=len(table.levels))
    for table in tables.values():
        table.rows[:], table.separated[:] = hosts.summed((table.rows, table.separated))
    return tables, np.concatenate(hosts.gathered(np.concatenate(row_numbers)))


def separation_note(solution: Solution, tables: Mapping[str, LevelTable], rows: Array) -> Note:
    training, limit = solution.training, solution.optimum.limit
    assert limit is not None
    outcome, width = training.outcome, len(training.encoder.names)
    classes = np.array([outcome.classes[place] for place in outcome.order], object)
    entries = np.flatnonzero(limit.infinite)
    columns = entries[entries < solution.problem.basis.n_coefficients] % width
    involved = {
        f for t in training.encoder.terms if np.isin(t.positions, columns).any() for f in t.factors
    }
    causes, explained = [], 0
    for name, table in (
        tables.items() if len(rows) < training.totals.n_rows or len(involved) == 1 else ()
    ):
        lacking = table.wholly_separated & ~table.rows.all(axis=1) & (name in involved)
        for level in np.flatnonzero(lacking):
            counts, where = table.rows[level], f"with {name} = {table.levels[level]!r}"
            explained += counts.sum()
            if np.count_nonzero(counts) > 1:
                causes.append(
                    f"none of the {counts.sum():,} rows {where} is {listing(classes[counts == 0])}"
                )
            elif counts.sum() > 1:
                causes.append(f"all {counts.sum():,} rows {where} are {classes[counts.argmax()]!r}")
            else:
                causes.append(f"the 1 row {where} is {classes[counts.argmax()]!r}")
    if len(causes) > _MOST_CAUSES:
        causes[_MOST_CAUSES:] = [f"{counted(len(causes) - _MOST_CAUSES, 'more level')} likewise"]
    if explained < len(rows):
        certain = all(hosts.gathered(limit.closed.certain(training.family).all()))
        effect = "give the outcome with certainty" if certain else "rule out a class with certainty"
        causes.append(
            f"the values of {listing(sorted(involved))} {effect} in {counted(len(rows), 'row')}"
        )
    terms = solution.describe(entries)
    shown = ", ".join(map(str, rows[:5])) + (", ..." if len(rows) > 5 else "")
    firth = training.family.likelihood.name in ("logit", "multinomial")
    message = (
        f"The data are separated, so {listing(terms)} {'has' if len(terms) == 1 else 'have'} no "
        f"finite estimate: {'; '.join(causes)}. That is {counted(len(rows), 'row')} in all "
        f"(numbers {shown}). "
        + (
            "The other estimates and their errors are exact. "
            if len(terms) < len(solution.problem.free)
            else ""
        )
        + f"For finite estimates of every term, set `penalty: {'firth' if firth else 'ridge'}`."
    )
    return Note(kind="separated", message=message, terms=terms, n_rows=len(rows))
