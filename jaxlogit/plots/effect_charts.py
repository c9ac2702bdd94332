"""Effect curves: the average probability with one variable set to each of its values."""

from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd

from jaxlogit.errors import InputError
from jaxlogit.inference.effects.tables import Effects
from jaxlogit.inference.result import FitResult
from jaxlogit.plots.chart import COLOURS, N_PICKED, Axis, Chart, Series, class_looks
from jaxlogit.plots.row_charts import sample_rows

_MOST_LEVELS = 25
_MOST_VARIABLES = 6
_MOST_ROWS = 2000


def effect_chart(curve: pd.DataFrame, variable: str, outcome: str, n_levels: int = 0) -> Chart:
    """Return the chart of a table from `Model.effect_curve`, which may list some of `n_levels`."""
    classes, values = (list(dict.fromkeys(curve[key])) for key in ("class", "value"))
    numeric, few = curve["value"].dtype.kind in "iuf", len(classes) <= len(COLOURS)
    caption = f"The first {len(values)} of {n_levels:,} levels." * (n_levels > len(values))
    caption += f" The {N_PICKED} classes that change most are coloured." * (not few)
    by_class, series = curve.groupby("class"), []
    changes = (by_class["estimate"].max() - by_class["estimate"].min()).fillna(0)
    for place, (name, (label, colour)) in enumerate(class_looks(classes, changes.get).items()):
        rows = by_class.get_group(name)
        middle, low, high = rows[["estimate", "ci_low", "ci_high"]].to_numpy(float).T
        look = label * (len(classes) > 1), colour, (low, high) if few else None
        if numeric:
            series.append(Series("line", rows["value"].to_numpy(float), middle, *look))
        else:
            aside = 0.6 * ((place + 0.5) / len(classes) - 0.5) * few
            series.append(Series("points", middle, np.arange(len(rows)) + aside, *look))
    label = f"Average P({outcome} = {classes[0]})" if len(classes) == 1 else "Average probability"
    if numeric:
        return Chart(variable, Axis(variable), Axis(label), series, caption)
    return Chart(variable, Axis(label), Axis("", names=list(map(str, values))), series, caption)


def _by_importance(result: FitResult, effects: Effects) -> list[str]:
    """Return the variables, by how far their terms move the linear predictors from row to row."""
    slopes = result.scorer.layout.coefficients(result.scorer.estimates).T

    def spread(name: str) -> float:
        parts = [effects.variables[name].design(rows).times(slopes) for rows in effects.batches]
        return np.concatenate(parts).std(axis=0).mean()

    return sorted(effects.variables, key=spread, reverse=True)


def main_effects(result: FitResult) -> tuple[list[Callable[[], Chart | None]], str]:
    """Return what draws the curves of the strongest variables over a sample, and words on that."""
    n_rows = result.statistics.n_rows
    try:
        result.scorer.family.require_row_probabilities("effects")
        training = result.training_rows()
    except InputError:
        return [], ""
    few = result.scorer.family.n_classes <= len(COLOURS)
    most_rows = _MOST_ROWS if few else _MOST_ROWS // 8  # the work grows as the classes' square
    sample = sample_rows(training.batches, most_rows, n_rows)
    effects, n_used = (
        Effects(training, sample, result.scorer, result.estimates),
        sum(map(len, sample)),
    )
    names = _by_importance(result, effects)

    def chart(name: str) -> Chart | None:
        levels = effects.variables[name].levels
        labels = list(levels.values) if levels else []
        curve = pd.DataFrame(effects.curve(name, labels[:_MOST_LEVELS] or None))
        if curve["estimate"].isna().all():  # as for an aliased column
            return None
        return effect_chart(curve, name, result.scorer.outcome.name, len(labels))

    rows = "all fitted rows" if n_used == n_rows else f"a sample of {n_used:,} fitted rows"
    remark = (
        f"Each curve is the average probability over {rows}, with one variable set to each value."
    )
    if result.estimates.covariance is not None and few:
        remark += f" Any bands and lines are {100 * result.settings.inference.level:g}% intervals."
    if len(names) > _MOST_VARIABLES:
        remark += f" Of {len(names):,} variables, these {_MOST_VARIABLES} move the prediction most."
    return [partial(chart, name) for name in names[:_MOST_VARIABLES]], remark
