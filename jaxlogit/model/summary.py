"""The summary of a fit, as plain text."""

from collections.abc import Callable, Sequence
from functools import partial

import pandas as pd

from jaxlogit.errors import counted
from jaxlogit.model.results import Note
from jaxlogit.model.state import ModelState
from jaxlogit.model.text import (
    Grid,
    fixed,
    labelled,
    note_lines,
    number,
    p_value,
    paragraphs,
    ratio,
)

_MOST_NOTES = 12
FURTHER_TABLES = {"term_tests": "Tests of terms", "effects": "Average marginal effects"}


def facts(model: ModelState) -> dict[str, str]:
    """Return what was fitted to what, as labelled phrases."""
    statistics, settings, outcome = model.statistics, model.settings, model.scorer.outcome
    likelihood, dropped = model.scorer.family.likelihood, statistics.dropped
    shares = statistics.class_weights
    result = {"Model": f"{statistics.likelihood} of {outcome.name}"}
    if penalty := settings.model.penalty:
        result["Model"] += f", penalty {penalty.kind}"
    if model.scorer.recipe.factors:
        result["Formula"] = " ".join(settings.model.formula.split())
    if likelihood.outcomes == "binary":
        other, event = outcome.classes
        result["Event"] = f"{event} ({shares[event] / sum(shares.values()):.1%}), against {other}"
    elif likelihood.outcomes == "ordered":
        result["Classes"] = " < ".join(outcome.classes)
    elif likelihood.outcomes == "classes":
        result["Classes"] = ", ".join(outcome.classes)
        if not likelihood.symmetric:
            result["Classes"] += f"; the baseline is {outcome.classes[outcome.baseline]}"
    categories = model.scorer.encoder.categories.items()
    if references := [f"{n} = {c.levels[c.reference]}" for n, c in categories if c.kind == "dummy"]:
        result["Reference levels"] = "; ".join(references)
    causes = ", ".join(f"{name} {count:,}" for name, count in dropped.by_column.items())
    unfitted = (
        dropped.n_read
        - dropped.filtered
        - dropped.missing
        - dropped.zero_weight
        - statistics.n_rows
    )
    left_out = {
        "filtered out": dropped.filtered,
        f"dropped as missing ({causes})": dropped.missing,
        "with no weight": dropped.zero_weight,
        "held out or uninformative": unfitted,
    }
    result["Rows"] = "; ".join(
        [f"{statistics.n_rows:,} fitted of {dropped.n_read:,}"]
        + [f"{count:,} {why}" for why, count in left_out.items() if count]
    )
    if weights := settings.model.weights:
        result["Weights"] = (
            f"{weights.column} ({weights.kind}), total {number(sum(shares.values()), 8)}"
        )
    for key in ("trials", "offset", "group"):
        if column := getattr(settings.model, key):
            result[key.title()] = column
    inference = settings.inference
    errors = {"model": "sandwich" if settings.model.weight_kind == "sampling" else "model-based"}
    result["Errors"] = errors.get(inference.covariance, inference.covariance)
    result["Errors"] += f" by {inference.cluster}" if inference.cluster else ""
    result["Errors"] += (
        "; Wald intervals" if model.estimates.intervals is None else "; profile intervals"
    )
    verdict = "reached the limit of a separated fit" if statistics.separated else "converged"
    result["Solver"] = (
        f"{statistics.method} {verdict} in {counted(statistics.iterations, 'iteration')} on "
        f"{statistics.device}{', streamed' * statistics.streamed}"
    )
    return result


def fit_figures(model: ModelState) -> dict[str, str]:
    """Return the statistics of the whole fit, as labelled phrases."""
    s = model.statistics

    def deviance(value: float | None, df: float) -> str:
        return "" if value is None else f"{value:.3f} on {number(df, 10)} degrees of freedom"

    figures = {
        "Log-likelihood": fixed(s.log_likelihood),
        "Null log-likelihood": fixed(s.null_log_likelihood),
        "Residual deviance": deviance(s.deviance, s.df_residual),
        "Null deviance": deviance(s.null_deviance, s.df_residual + s.df_model),
        "AIC": fixed(s.aic),
        "BIC": fixed(s.bic),
        "Pseudo R-squared (McFadden)": fixed(s.pseudo_r2, 4),
    }
    if s.lr_statistic is not None:
        label = f"{s.test[0].upper()}{s.test[1:]} test"
        p = f"p = {p_value(s.lr_p_value)}".replace("= <", "< ")
        figures[label] = f"{deviance(s.lr_statistic, s.df_model)}, {p}"
    return {label: text for label, text in figures.items() if text}


def note_messages(notes: Sequence[Note], most: int = _MOST_NOTES) -> list[str]:
    messages = [note.message for note in notes[:most]]
    if len(notes) > most:
        messages.append(f"There are {len(notes) - most:,} more: see `notes`, or summary.json.")
    return messages


def coefficient_grid(table: pd.DataFrame, level: float) -> Grid:
    """Return rows of `coefficients.csv`, without the columns that are empty."""
    low, high = (f"{share:.4g}%" for share in (50 - 50 * level, 50 + 50 * level))
    columns: dict[str, tuple[str, Callable[[float], str]]] = {
        "estimate": ("estimate", number),
        "std_error": ("std error", number),
        "z": ("z", partial(fixed, decimals=2)),
        "p_value": ("p", p_value),
        "ci_low": (low, number),
        "ci_high": (high, number),
        "odds_ratio": ("odds ratio", ratio),
        "or_low": (low, ratio),
        "or_high": (high, ratio),
    }
    labels = ["class", "term"] if table["class"].nunique() > 1 else ["term"]
    cells = [[name, *table[name]] for name in labels]
    cells += [
        [title, *map(show, table[name])]
        for name, (title, show) in columns.items()
        if table[name].notna().any()
    ]
    if (table["status"] != "ok").any():
        cells.append(["status", *table["status"].replace("ok", "")])
    return Grid.of_columns(cells, len(labels))


def write_summary(model: ModelState) -> str:
    level = model.settings.inference.level
    parts = [
        note_lines(note_messages(model.notes)),
        labelled(facts(model)),
        coefficient_grid(model.estimates.table(level), level).lines(),
        labelled(fit_figures(model)),
    ]
    for name, title in FURTHER_TABLES.items():
        if name in model.tables:
            parts.append([title, *Grid.of_results(model.tables[name]).lines()])
    return paragraphs(parts)
