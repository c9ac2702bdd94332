"""The summary of a fit, as plain text."""

import textwrap
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from jaxlogit.errors import counted, printable
from jaxlogit.model.results import Note
from jaxlogit.model.state import ModelState

_WIDTH = 100
_MOST_NOTES = 12


def number(value: float | None, digits: int = 5) -> str:
    """Return a number to `digits` significant digits, and nothing for none."""
    if value is None or np.isnan(value):
        return ""
    return f"{value:.0f}" if 10**digits <= abs(value) < 1e12 else f"{value:.{digits}g}"


def p_value(value: float | None) -> str:
    return "<1e-300" if value == 0 else number(value, 3)


def aligned(rows: Iterable[Sequence[str]], left: int = 1) -> list[str]:
    """Return rows of cells as lines, with the first `left` columns flush left."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return [
        "  ".join(
            cell.ljust(width) if place < left else cell.rjust(width)
            for place, (cell, width) in enumerate(zip(row, widths, strict=True))
        ).rstrip()
        for row in cells
    ]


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

    def fixed(value: float | None, decimals: int = 3) -> str:
        return "" if value is None else f"{value:.{decimals}f}"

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
        figures[label] = f"{deviance(s.lr_statistic, s.df_model)}, p = {p_value(s.lr_p_value)}"
    return {label: text for label, text in figures.items() if text}


def _labelled(phrases: Mapping[str, str]) -> list[str]:
    indent = max(map(len, phrases)) + 2
    return [
        textwrap.fill(
            printable(text),
            _WIDTH,
            initial_indent=label.ljust(indent),
            subsequent_indent=" " * indent,
            break_long_words=False,
            break_on_hyphens=False,
        )
        for label, text in phrases.items()
    ]


def write_notes(notes: Sequence[Note]) -> list[str]:
    messages = [note.message for note in notes[:_MOST_NOTES]]
    if len(notes) > _MOST_NOTES:
        messages.append(
            f"There are {len(notes) - _MOST_NOTES:,} more: see `notes`, or summary.json."
        )
    return [line for message in messages for line in _labelled({"Note": message})]


def _coefficient_lines(table: pd.DataFrame, level: float) -> list[str]:
    tails = [f"{share:.4g}%" for share in (50 - 50 * level, 50 + 50 * level)]
    columns: dict[str, tuple[str, Any]] = {
        "estimate": ("estimate", number),
        "std_error": ("std error", number),
        "z": ("z", lambda z: "" if np.isnan(z) else f"{z:.2f}"),
        "p_value": ("p", p_value),
        "ci_low": (tails[0], number),
        "ci_high": (tails[1], number),
        "odds_ratio": ("odds ratio", lambda ratio: number(ratio, 4)),
        "or_low": (tails[0], lambda ratio: number(ratio, 4)),
        "or_high": (tails[1], lambda ratio: number(ratio, 4)),
    }
    labels = ["class", "term"] if table["class"].nunique() > 1 else ["term"]
    cells = [[name, *table[name]] for name in labels]
    cells += [
        [title, *map(show, table[name])]
        for name, (title, show) in columns.items()
        if table[name].notna().any()
    ]
    cells.append(["", *table["status"].replace("ok", "")])
    return aligned(zip(*cells, strict=True), left=len(labels))


def write_table(table: Mapping[str, Sequence[Any]]) -> list[str]:
    """Return a small table of results as lines, its columns of text first."""
    texts = [name for name, cells in table.items() if any(isinstance(cell, str) for cell in cells)]
    cells = [[name, *(cell or "" for cell in table[name])] for name in texts]
    cells += [
        [name.replace("_", " "), *map(p_value if name == "p_value" else number, column)]
        for name, column in table.items()
        if name not in texts
    ]
    return aligned(zip(*cells, strict=True), left=len(texts))


def write_summary(model: ModelState) -> str:
    level = model.settings.inference.level
    parts = [
        write_notes(model.notes),
        _labelled(facts(model)),
        _coefficient_lines(model.estimates.table(level), level),
        _labelled(fit_figures(model)),
    ]
    for name, title in (("term_tests", "Tests of terms"), ("effects", "Average marginal effects")):
        if name in model.tables:
            parts.append([title, *write_table(model.tables[name])])
    return "\n\n".join("\n".join(lines) for lines in parts if lines)
