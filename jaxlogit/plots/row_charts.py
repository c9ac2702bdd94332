"""The logistic curve, with a sample of the rows on it."""

from collections.abc import Sequence

import numpy as np
from scipy.special import expit, logit

from jaxlogit.arrays import Array
from jaxlogit.plots.chart import COLOURS, GREY, Axis, Chart, Series
from jaxlogit.plots.metric_charts import Tables, curves_in
from jaxlogit.scoring.group_scorers import GroupScorer
from jaxlogit.scoring.scorer import Scorer
from jaxlogit.tables.evaluate import Scope
from jaxlogit.tables.table import Table
from jaxlogit.training.row_values import outcome_columns

MOST_DOTS = 1000
_MOST_BATCHES = 8
_FURTHEST = 12.0


def spaced(n: int, most: int) -> Array:
    """Return at most `most` sorted positions below `n`, drawn the same way every time."""
    return np.sort(np.random.default_rng(0).choice(n, min(n, most), replace=False))


def sample_rows(batches: Sequence[Table], most: int, n_rows: int) -> list[Table]:
    """Return about `most` of `n_rows` rows. Few batches are read, since they may be on disk."""
    if n_rows <= most:
        return list(batches)
    places = np.linspace(0, len(batches) - 1, min(len(batches), _MOST_BATCHES)).round()
    sample = []
    for batch in (batches[int(place)] for place in places):
        sample.append(batch.take(spaced(len(batch), most // len(places))).compact())
    return sample


def _proportions(scorer: Scorer, rows: Table) -> Array:
    """Return each row's observed proportion of each class."""
    recipe, outcome = scorer.recipe, scorer.outcome
    y, columns = outcome.observed(recipe, rows), outcome_columns(recipe, Scope(rows))
    counts = scorer.family.response.class_counts(y, columns, len(outcome.classes))
    return (counts / counts.sum(axis=0))[np.argsort(outcome.order)].T


def _dots(x: Array, proportions: Array) -> Series:
    """Return rows as dots. Those at 0 or 1 are shaken a little, so that crowds show."""
    shake = np.random.default_rng(0).uniform(-0.025, 0.025, len(x))
    return Series("dots", x, proportions + shake * (proportions % 1 == 0), "rows", GREY)


def _only_number(scorer: Scorer, sample: Sequence[Table]) -> str | None:
    """Return the name of the numeric column that predictions depend on, if there is only one."""
    if len(scorer.needs.names) != 1 or not sample:
        return None
    (name,) = scorer.needs.names
    column = sample[0][name]
    return name if isinstance(column, np.ndarray) and column.dtype.kind in "iuf" else None


def _curves_of_number(scorer: Scorer, sample: Sequence[Table], name: str) -> list[Series]:
    x, classes = np.concatenate([rows[name] for rows in sample]), scorer.outcome.classes
    grid = np.linspace(np.nanmin(x), np.nanmax(x), 200)
    curves = scorer.probabilities(Table({name: grid}, len(grid)), "average")[0]
    proportions = np.concatenate([_proportions(scorer, rows) for rows in sample])
    return [_dots(x, proportions[:, 1]), Series("line", grid, curves[:, 1], f"P({classes[1]})")]


def _curves_of_log_odds(scorer: Scorer, sample: Sequence[Table], tables: Tables) -> list[Series]:
    series = []
    if sample:
        fitted = np.concatenate([scorer.probabilities(rows, "average")[0] for rows in sample])
        proportions = np.concatenate([_proportions(scorer, rows) for rows in sample])
        n, k = proportions.shape
        # Of more than two classes, each row is drawn for one class, in turn.
        cells = np.arange(n), np.ones(n, int) if k == 2 else np.arange(n) % k
        series.append(
            _dots(logit(fitted[cells].clip(0, 1)).clip(-_FURTHEST, _FURTHEST), proportions[cells])
        )
    groups = list(curves_in(tables, "calibration"))
    binary = len(scorer.outcome.classes) == 2
    for rows, label, colour in groups[-1:] if binary else groups:
        x = logit(rows["predicted"].to_numpy(float).clip(0, 1)).clip(-_FURTHEST, _FURTHEST)
        if binary:
            label, colour = ", ".join(filter(None, ["observed proportion", label])), COLOURS[1]
        series.append(Series("points", x, rows["observed"].to_numpy(float), label, colour))
    reach = np.concatenate([[-3.0, 3.0], *(part.x for part in series)])
    grid = np.linspace(np.nanmin(reach), np.nanmax(reach), 200)
    series.insert(
        1 if sample else 0, Series("line", grid, expit(grid), "model", COLOURS[0 if binary else -1])
    )
    return series


def logistic_chart(
    scorer: Scorer, batches: Sequence[Table], n_rows: int, tables: Tables
) -> Chart | None:
    """Return the fitted probability against the only predictor, or else against the log-odds."""
    classes, name = scorer.outcome.classes, scorer.outcome.name
    if not classes:
        return None
    # Probabilities within a group need all of its rows.
    sample = [] if isinstance(scorer, GroupScorer) else sample_rows(batches, MOST_DOTS, n_rows)
    n_dots, binary = sum(map(len, sample)), len(classes) == 2
    remarks = (
        [f"Dots are a sample of {n_dots:,} of {n_rows:,} rows."] if 0 < n_dots < n_rows else []
    )
    if binary and (column := _only_number(scorer, sample)):
        x, series = Axis(column), _curves_of_number(scorer, sample, column)
    else:
        x = Axis("Fitted log-odds" if binary else "Fitted log-odds of a class against the rest")
        series = _curves_of_log_odds(scorer, sample, tables)
        remarks.append("Each point is a group of rows with similar predictions.")
    y = Axis(f"P({name} = {classes[1]})" if binary else "Probability of the class", (-0.03, 1.03))
    return Chart("Logistic curve", x, y, series, " ".join(remarks))
