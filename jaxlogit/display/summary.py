"""The summary of a fit, as plain text."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import pandas as pd

from jaxlogit.design.term_subsets import fitted_formula
from jaxlogit.display.sampling import imputation_phrase, reference_phrase, sampling_phrase
from jaxlogit.display.text import (
    Grid,
    fixed,
    labelled,
    note_lines,
    number,
    p_value,
    paragraphs,
    ratio,
)
from jaxlogit.errors import counted
from jaxlogit.inference.covariance.estimators import estimator_of
from jaxlogit.inference.result import FitResult
from jaxlogit.records import Note, Statistics
from jaxlogit.scoring.latent.random_scorers import RandomScorer

_MOST_NOTES_OF_A_KIND = 8
FURTHER_TABLES = {
    "segments": "Segments",
    "variance_components": "Variation between groups",
    "proportional_odds": "Tests of proportional odds (a term that fails can go in `non_proportional`)",
    "term_tests": "Tests of terms",
    "contrasts": "Contrasts",
    "shares": "Shares",
    "surplus": "Change in consumer surplus, per situation",
    "elasticities": "Elasticities of shares",
    "variance_inflation": "Variance inflation",
    "effects": "Average marginal effects",
    "subgroup_effects": "Average marginal effects in subgroups",
    "subgroup_differences": "Differences between subgroups",
}


def _penalty(result: FitResult) -> str:
    penalty, statistics = result.settings.model.penalty, result.statistics
    if penalty is None:
        return ""
    parts = [penalty.kind.replace("_", " ")]
    if penalty.kind == "elastic_net":
        parts.append(f"l1_ratio {number(penalty.l1_share)}")
    if statistics.strength is not None:
        how = " (chosen by cross-validation)" if "path" in result.tables else ""
        parts.append(f"strength {number(statistics.strength)}{how}")
    if statistics.n_nonzero is not None and penalty.kind != "ridge":
        parts.append(f"{counted(statistics.n_nonzero, 'slope')} not zero")
    return ", ".join(parts)


def _classes(result: FitResult) -> dict[str, str]:
    outcome, weights = result.scorer.outcome, np.array([*result.statistics.class_weights.values()])
    return result.scorer.family.response.describe(outcome.classes, outcome.baseline, weights)


def _rows_left_out(result: FitResult) -> dict[str, int]:
    """Return how many of the rows that were read were not fitted, by cause."""
    statistics, dropped = result.statistics, result.statistics.dropped
    causes = ", ".join(f"{name} {n:,}" for name, n in dropped.by_column.items())
    left_out = {
        "filtered out or not on offer"
        if "available" in result.scorer.recipe.roles
        else "filtered out": dropped.filtered,
        f"dropped as missing ({causes})": dropped.missing,
        "with no weight": dropped.zero_weight,
        "dropped in groups of one outcome": statistics.groups.dropped_rows
        if statistics.groups
        else 0,
    }
    left_out["dropped in levels of one outcome"] = sum(f.dropped_rows for f in statistics.absorbed)
    left_out["held out"] = dropped.n_read - statistics.n_rows - sum(left_out.values())
    return {why: n for why, n in left_out.items() if n > 0}


def row_grid(result: FitResult) -> Grid:
    """Return what became of the rows that were read."""
    n_read = result.statistics.dropped.n_read
    counts = {"read": n_read, **_rows_left_out(result), "fitted": result.statistics.n_rows}
    rows = [[why, f"{n:,}", f"{n / n_read:.1%}"] for why, n in counts.items()]
    return Grid(["Rows", "number", "percent"], rows)


def _filled(result: FitResult) -> str:
    """Return how many fitted rows missed each column, and what they got instead."""
    instead = {"indicator": "marked as missing", "level": "a level of their own"}
    phrases = []
    for name, n_rows in result.statistics.filled.items():
        policy = result.settings.encodings[name].missing
        phrases.append(f"{name} in {counted(n_rows, 'row')} ({instead.get(policy, policy)})")
    return "; ".join(phrases)


def _standard_errors(result: FitResult) -> str:
    estimates = result.estimates
    if estimates.covariance is None:
        return "not computed"
    source = estimator_of(result.settings).label + sampling_phrase(result)
    if result.settings.model.select:
        return source  # a selected model has no intervals
    intervals = "Wald intervals" if estimates.intervals is None else "profile intervals"
    return f"{source}; {intervals}{reference_phrase(result)}"


def _weights(result: FitResult) -> str:
    weights, statistics = result.settings.model.weights, result.statistics
    if weights is None:
        return ""
    if weights.kind == "sampling":  # their total says nothing, since their scale is arbitrary
        return f"{weights.column} (sampling)"
    total = sum(statistics.class_weights.values()) or statistics.n_observations
    return f"{weights.column} ({weights.kind}), total {number(total, 8)}"


def _random_effects(result: FitResult) -> str:
    scorer = result.scorer
    factors = scorer.levels.factors if isinstance(scorer, RandomScorer) else []
    phrases = [f"{factor.name} ({len(factor):,} levels)" for factor in factors]
    phrases += [f"{name} is {law}" for name, law in result.settings.model.distributions.items()]
    return "; ".join(phrases)


def _solver(statistics: Statistics) -> str:
    verdict = "reached the limit of a separated fit" if statistics.separated else "converged"
    steps = counted(statistics.iterations, "iteration")
    if statistics.finishing_steps:
        steps += f" and {counted(statistics.finishing_steps, 'finishing Newton step')}"
    streamed = ", streamed" if statistics.streamed else ""
    return f"{statistics.method} {verdict} in {steps} on {statistics.device}{streamed}"


def facts(result: FitResult) -> dict[str, str]:
    """Return what was fitted to what, as labelled phrases."""
    statistics, settings, scorer = result.statistics, result.settings.model, result.scorer
    categories = scorer.encoder.categories.items()
    references = [f"{n} = {c.levels[c.reference]}" for n, c in categories if c.kind == "dummy"]
    rows = [f"{statistics.n_rows:,} fitted of {statistics.dropped.n_read:,}"]
    rows += [f"{n:,} {why}" for why, n in _rows_left_out(result).items()]
    groups = statistics.groups
    phrases = {
        "Model": f"{statistics.likelihood} of {scorer.outcome.name}",
        "Formula": fitted_formula(scorer.recipe)
        if scorer.recipe.factors or scorer.recipe.unselected or statistics.absorbed
        else "",
        **_classes(result),
        "Reference levels": "; ".join(references),
        "Rows": "; ".join(rows),
        "Imputations": imputation_phrase(result),
        "Filled values": _filled(result),
        "Weights": _weights(result),
        "Trials": settings.trials,
        "Offset": settings.offset,
        "Group": groups
        and f"{settings.group} ({groups.fitted:,} fitted, {groups.dropped:,} dropped)",
        "Random effects": _random_effects(result),
        "Segments": settings.segments and f"{settings.segments.count}; {statistics.starts}",
        "Integration": statistics.integration,
        "Absorbed": "; ".join(
            f"{f.factor} ({counted(f.fitted, 'level')}, {f.dropped:,} dropped)"
            for f in statistics.absorbed
        ),
        "Nests": "; ".join(f"{n}: {', '.join(own)}" for n, own in (settings.nests or {}).items()),
        "Not proportional": ", ".join(settings.non_proportional),
        "Penalty": _penalty(result),
        "Standard errors": _standard_errors(result),
        "Solver": _solver(statistics),
    }
    return {label: text for label, text in phrases.items() if text}


def fit_figures(result: FitResult) -> dict[str, str]:
    """Return the statistics of the whole fit, as labelled phrases."""
    s = result.statistics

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
        df = (
            f"{s.df_model}"
            if s.df_denominator is None
            else f"{s.df_model} and {s.df_denominator:g}"
        )
        figures[label] = f"{s.lr_statistic:.3f} on {df} degrees of freedom, {p}"
    return {label: text for label, text in figures.items() if text}


def note_messages(notes: Sequence[Note]) -> list[str]:
    """Return the first notes of each kind, so that many of one kind hide no other."""
    seen, messages = Counter[str](), []
    for note in notes:
        seen[note.kind] += 1
        if seen[note.kind] <= _MOST_NOTES_OF_A_KIND:
            messages.append(note.message)
    if hidden := len(notes) - len(messages):
        messages.append(f"{counted(hidden, 'more note')} like these: see `notes`, or summary.json.")
    return messages


def strongest(table: pd.DataFrame, most: int) -> pd.DataFrame:
    """Return the `most` largest estimates in the table's order: in standard errors, if any has one."""
    std_errors, sizes = table["std_error"], table["estimate"].abs()
    sizes = sizes.div(std_errors if std_errors.notna().any() else 1).mask(sizes == np.inf, np.inf)
    return table.loc[sizes.fillna(-1).nlargest(most).index].sort_index()


def coefficient_grid(table: pd.DataFrame, level: float) -> Grid:
    """Return rows of `coefficients.csv`, without the columns that are empty."""
    low, high = (f"{percent:.4g}%" for percent in (50 - 50 * level, 50 + 50 * level))
    columns: dict[str, tuple[str, Callable[[float], str]]] = {
        "estimate": ("estimate", number),
        "std_error": ("std error", number),
        "z": ("t" if table["df"].notna().any() else "z", partial(fixed, decimals=2)),
        "p_value": ("p", p_value),
        "ci_low": (low, number),
        "ci_high": (high, number),
        "odds_ratio": ("odds ratio", ratio),
        "or_low": (low, ratio),
        "or_high": (high, ratio),
    }
    if "fmi" in table:
        columns |= {
            "df": ("df", partial(fixed, decimals=1)),
            "fmi": ("FMI", partial(fixed, decimals=2)),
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


def write_summary(result: FitResult) -> str:
    level = result.settings.inference.level
    parts = [
        note_lines(note_messages(result.notes)),
        labelled(facts(result)),
        coefficient_grid(result.estimates.table(level), level).lines(),
        labelled(fit_figures(result)),
    ]
    for name, title in FURTHER_TABLES.items():
        if name in result.tables:
            parts.append([title, *Grid.of_results(result.tables[name]).lines()])
    return paragraphs(parts)
