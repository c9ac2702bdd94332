"""Plain words for what is unusual in a fit, such as dropped rows, aliasing and separation."""

from collections import Counter
from collections.abc import Iterator, Mapping

import numpy as np

from jaxlogit.design.usable_rows import Dropped
from jaxlogit.errors import counted, listing
from jaxlogit.inference.absorbed.notes import absorbed_cause, absorbed_notes
from jaxlogit.inference.absorbed.short_panels import bias_notes
from jaxlogit.likelihoods.choice import takes_firth
from jaxlogit.records import NOT_ESTIMABLE, Note, ResultTable
from jaxlogit.training.constraints import MAX_COEFFICIENTS
from jaxlogit.training.separated_levels import SeparatedRows
from jaxlogit.training.solution import Solution
from jaxlogit.training.training import Training

_NOTABLE_SHARE = 0.05
_MOST_CAUSES = 6


def fit_notes(solution: Solution, dropped: Dropped, separated: SeparatedRows | None) -> list[Note]:
    return [
        *_dropped_notes(solution.training, dropped),
        *([_separation_note(solution, separated)] if separated else []),
        *absorbed_notes(solution),
        *bias_notes(solution),
        *_solver_notes(solution),
        *_aliasing_notes(solution),
        *_learned_notes(solution),
    ]


def _dropped_notes(training: Training, dropped: Dropped) -> list[Note]:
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


def _solver_notes(solution: Solution) -> Iterator[Note]:
    groups, optimum, path = solution.training.group_counts, solution.optimum, solution.path
    if groups and groups.dropped:
        message = (
            f"{counted(groups.dropped, 'group')} ({counted(groups.dropped_rows, 'row')}) with only "
            f"one outcome {'was' if groups.dropped == 1 else 'were'} dropped, since such a group "
            f"tells nothing of the coefficients. That leaves {groups.fitted:,}."
        )
        yield Note(kind="groups_dropped", message=message, n_rows=groups.dropped_rows)
    if len(optimum.at_bound):
        terms = solution.training.describe(optimum.at_bound)
        message = (
            f"{listing(terms)} {'is' if len(terms) == 1 else 'are'} at a bound, with no standard "
            "error or p-value. The other estimates and any standard errors are those given that value."
        )
        yield Note(kind="bound", message=message, terms=terms)
    shrunk = solution.settings.model.shrunk
    if solution.problem.matrix_free and not shrunk:
        count = len(solution.problem.free)
        why = "are too many for a Hessian" if count > MAX_COEFFICIENTS else "need no Hessian here"
        message = (
            f"The {count:,} coefficients {why}, so {optimum.method} fitted them without one. There "
            "are no standard errors."
        )
        yield Note(kind="matrix_free", message=message)
    if path and path.chosen == len(path.strengths) - 1:
        message = (
            "Cross-validation chose the weakest penalty on its path, so a weaker one, or none, may "
            "do as well. To extend the path, lower `penalty.min_ratio`."
        )
        yield Note(kind="path_end", message=message)


def _aliasing_notes(solution: Solution) -> Iterator[Note]:
    encoder, unit = solution.training.encoder, solution.problem.family.unit
    for column, dependence in sorted(solution.problem.aliased.items()):
        name, sources = encoder.names[column], dependence.columns
        if sources.any():
            cause = f"is a linear combination of {listing(encoder.names[s] for s in sources)}"
        else:
            cause = unit.why_constant(is_zero=not len(sources))
        cause = absorbed_cause(solution, column) or cause
        message = f"{name!r} is aliased, and has no estimate: it {cause}."
        yield Note(kind="aliased", message=message, terms=[name])
    for name, category in encoder.categories.items():
        if category.kind == "dummy" and len(category.levels) == 1:
            message = f"{name!r} is {category.levels[0]!r} in all fitted rows, so it has no effect."
            yield Note(kind="one_level", message=message, terms=[name])


def _learned_notes(solution: Solution) -> Iterator[Note]:
    training = solution.training
    terms = [training.encoder.names[column] for column in training.encoder.supervised_columns]
    if (
        terms
        and solution.optimum.hessian is not None
        and solution.settings.inference.covariance != "none"
    ):
        message = (
            f"The values of {listing(terms)} were learned from the outcome, and the standard error "
            "takes them as known. So there is no test or interval for them, for their effects or for a "
            "prediction. To get those, enter the levels or bins as dummies."
        )
        yield Note(kind="learned", message=message, terms=terms)


def not_estimable_notes(tables: Mapping[str, ResultTable]) -> Iterator[Note]:
    """Count the results that are empty because they rest on aliased columns."""
    for name, table in tables.items():
        if count := np.count_nonzero(table.get(NOT_ESTIMABLE, [])):
            message = (
                f"Of the {name}, {count:,} {'is' if count == 1 else 'are'} empty because the data do "
                "not determine them: they need a combination of values that no fitted row has."
            )
            yield Note(kind="not_estimable", message=message)


def _separating_levels(
    solution: Solution, separated: SeparatedRows, involved: set[str]
) -> tuple[list[str], int]:
    """Describe the levels that lack a class, and count the rows that they account for."""
    classes, causes, explained = np.array(solution.training.outcome.baseline_first, object), [], 0
    if len(separated.row_numbers) == solution.training.totals.n_rows and len(involved) > 1:
        return [], 0
    for name, table in separated.by_level.items():
        lacking = table.wholly_separated & ~table.rows.all(axis=1) & (name in involved)
        for level in np.flatnonzero(lacking):
            counts, where = table.rows[level], f"with {name} = {table.levels[level]!r}"
            explained += counts.sum()
            if np.count_nonzero(counts) > 1:
                absent = listing(classes[counts == 0])
                causes.append(f"none of the {counts.sum():,} rows {where} is {absent}")
            elif counts.sum() > 1:
                causes.append(f"all {counts.sum():,} rows {where} are {classes[counts.argmax()]!r}")
            else:
                causes.append(f"the 1 row {where} is {classes[counts.argmax()]!r}")
    if len(causes) > _MOST_CAUSES:
        causes[_MOST_CAUSES:] = [f"{counted(len(causes) - _MOST_CAUSES, 'more level')} likewise"]
    return causes, explained


def _separation_note(solution: Solution, separated: SeparatedRows) -> Note:
    training, rows = solution.training, separated.row_numbers
    columns = solution.problem.layout.column[solution.is_separated]
    involved = {
        f for t in training.encoder.terms if np.isin(t.positions, columns).any() for f in t.factors
    }
    causes, explained = _separating_levels(solution, separated, involved)
    if explained < len(rows):
        effect = "give the outcome" if separated.all_certain else "rule out a class"
        causes.append(
            f"the values of {listing(sorted(involved))} {effect} with certainty in "
            f"{counted(len(rows), 'row')}"
        )
    terms = training.describe(np.flatnonzero(solution.is_separated))
    shown = ", ".join(map(str, rows[:5])) + (", ..." if len(rows) > 5 else "")
    sentences = [
        f"The data are separated, so {listing(terms)} {'has' if len(terms) == 1 else 'have'} no "
        f"finite estimate: {'; '.join(causes)}.",
        f"That is {counted(len(rows), 'row')} in all (numbers {shown}).",
    ]
    if len(terms) < len(solution.problem.free):
        sentences.append("The other estimates and their standard errors are exact.")
    penalty = "firth" if takes_firth(training.family.likelihood) else "ridge"
    if not (training.random or training.absorbed):
        sentences.append(f"For finite estimates of every term, set `penalty: {penalty}`.")
    return Note(kind="separated", message=" ".join(sentences), terms=terms, n_rows=len(rows))
