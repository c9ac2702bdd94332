"""The tables `bins`, `scorecard` and `selection` of a fit, and the notes that go with them."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from jaxlogit.arrays import Array
from jaxlogit.design.binning.evidence import bin_evidence, information
from jaxlogit.design.encoder import FormulaEncoder
from jaxlogit.design.encodings import Category, Supervised, is_evidence
from jaxlogit.design.supervised import class_weights
from jaxlogit.design.training_column import TrainingColumn
from jaxlogit.errors import counted, listing
from jaxlogit.inference.result import FitResult
from jaxlogit.records import Note, ResultTable
from jaxlogit.scoring.card import Card
from jaxlogit.scoring.points import variable_name
from jaxlogit.training.training import Training

UNSEEN = "(unseen)"


def _bins_of(category: Category) -> Array:
    return category.bins if isinstance(category, Supervised) else np.arange(len(category.levels))


def _first_levels(category: Category) -> Array:
    """Return a level of each bin. What it has, all the bin's levels have."""
    return np.unique(_bins_of(category), return_index=True)[1]


def _bin_labels(category: Category) -> list[str]:
    bins = _bins_of(category)
    members: list[list[str]] = [[] for _ in range(bins.max() + 1)]
    for level, place in zip(category.levels, bins.tolist(), strict=True):
        members[place].append(level)
    if category.edges is not None:
        return [levels[0] for levels in members]
    return [", ".join(f'"{n}"' if ", " in n else n for n in levels) for levels in members]


def bin_columns(category: Category, counts: Array, one_row: float) -> dict[str, Any]:
    """Return one variable's part of `bins.csv`. `counts` are each level's non-events and events."""
    counts = np.column_stack([np.bincount(_bins_of(category), of_class) for of_class in counts.T])
    sizes, totals = counts.sum(axis=1), counts.sum(axis=0)
    if isinstance(category, Supervised) and category.kind == "woe":
        evidence = np.array(category.scores[0])[_first_levels(category)]
    else:
        evidence = bin_evidence(counts, totals, one_row)
    return {
        "bin": np.array(_bin_labels(category), object),
        "count": sizes,
        "share": sizes / sizes.sum(),
        "non_events": counts[:, 0],
        "events": counts[:, 1],
        "event_rate": counts[:, 1] / np.where(sizes > 0, sizes, np.nan),
        "woe": evidence,
        "iv": information(counts, totals, evidence) + 0.0,
    }


def _stacked(names: Sequence[str], parts: Sequence[dict[str, Any]]) -> ResultTable:
    variables = np.repeat(np.array(names, object), [len(part["bin"]) for part in parts])
    columns = {key: np.concatenate([part[key] for part in parts]).tolist() for key in parts[0]}
    return {"variable": variables.tolist()} | columns


def _bins_table(training: Training, encoder: FormulaEncoder) -> ResultTable:
    """List the weights of evidence of two classes, and in a card every variable."""
    recipe, one_row, names, parts = encoder.recipe, 1 / training.weight_scale, [], []
    for factor, category in encoder.categories.items():
        if isinstance(category, Supervised) and category.counts is not None:
            counts = np.array(category.counts)
        elif training.settings.scorecard:
            column = TrainingColumn(
                recipe, training.batches, recipe.factors[factor].expression, factor
            )
            counts = class_weights(column, category, 2, partial(training.outcome.codes, recipe))[0]
        else:
            continue
        names.append(variable_name(encoder, factor))
        parts.append(bin_columns(category, counts, one_row))
    return _stacked(names, parts) if parts else {}


def _card_table(card: Card, encoder: FormulaEncoder) -> ResultTable:
    parts = []
    for variable in card.variables:
        category = encoder.categories[variable.factor]
        labels, levels = _bin_labels(category), _first_levels(category).tolist()
        if category.unseen in ("average", "reference"):
            labels.append(UNSEEN)
            levels.append(-1 if category.unseen == "average" else category.reference)
        points = np.array(variable.points, int if card.rounded else float)[levels]
        parts.append({"bin": np.array(labels, object), "points": points})
    return _stacked([variable.name for variable in card.variables], parts)


def _selection_note(training: Training) -> Iterator[Note]:
    settings, dropped = training.settings.model.select, list(training.recipe.unselected)
    if settings is None or training.selection is None:
        return
    result = f"left out {listing(dropped)}" if dropped else "kept every term"
    if len(dropped) > 1:
        result = f"left out {counted(len(dropped), 'term')}: {listing(dropped)}"
    message = (
        f"Stepwise selection by {settings.by.upper()} {result}. The same rows chose the terms and "
        "estimated them, which makes estimates too large and standard errors too small. So there are "
        "no p-values or intervals. Judge the model on rows that it did not see."
    )
    yield Note(kind="selected", message=message, terms=dropped)


def _event_rate_note(training: Training) -> Iterator[Note]:
    if (rate := training.settings.model.event_rate) is None:
        return
    message = (
        f"The event rate is {100 * training.totals.class_shares[1]:.3g}% in the training rows, and is "
        f"stated to be {100 * rate:.3g}% in the portfolio. So the intercept is moved by "
        f"{-training.sampling_offset:+.4f}, and all probabilities are the portfolio's. The metrics of "
        "a run weight its rows to match, and average effects take them as they were sampled."
    )
    yield Note(kind="event_rate", message=message)


def _sign_note(result: FitResult, encoder: FormulaEncoder) -> Iterator[Note]:
    scorer = result.scorer
    slopes = scorer.layout.coefficients(scorer.estimates)[0]
    of_evidence = [term for term in encoder.terms if is_evidence(encoder.encodings[term.name])]
    if wrong := [term.name for term in of_evidence if slopes[term.positions[0]] < 0]:
        message = (
            f"The card gives more points to the riskier bins of {listing(wrong)}, since other "
            "variables already account for that risk. `select: aic` leaves out such terms."
        )
        yield Note(kind="wrong_sign", message=message, terms=wrong)


def with_scorecard_tables(result: FitResult, training: Training) -> FitResult:
    """Return a fit with those of the tables and notes that apply to it."""
    encoder, card = result.scorer.encoder, result.scorer.card
    tables: dict[str, ResultTable] = {}
    notes = [*_selection_note(training), *_event_rate_note(training)]
    if training.selection is not None:
        tables["selection"] = training.selection
    if isinstance(encoder, FormulaEncoder):
        if bins := _bins_table(training, encoder):
            tables["bins"] = bins
        if card:
            tables["scorecard"] = _card_table(card, encoder)
            notes += _sign_note(result, encoder)
    # The note on selection says all that the one on learned columns does.
    earlier = [note for note in result.notes if note.kind != "learned" or "selection" not in tables]
    return replace(result, tables=result.tables | tables, notes=(*earlier, *notes))
