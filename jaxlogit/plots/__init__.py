"""The report's charts on matplotlib's axes. Each function draws on `ax`, or a new one, and returns it.

Those that take `rows` evaluate the model on that table, and by default on its training rows. Rows
that miss a value, or whose prediction is not estimable, are left out.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxlogit.errors import InputError, listing
from jaxlogit.metrics.evaluation import NONE_ESTIMABLE, curves, evaluate_batches
from jaxlogit.model.model import Model, result_of
from jaxlogit.model.new_rows import rows_to_evaluate
from jaxlogit.plots import effect_charts, fit_charts, level_charts, metric_charts, row_charts
from jaxlogit.plots.chart import Chart
from jaxlogit.tables.table import Table

if TYPE_CHECKING:
    from matplotlib.axes import Axes

__all__ = [
    "calibration",
    "caterpillar",
    "coefficient_path",
    "confusion",
    "convergence",
    "effect",
    "forest",
    "lift",
    "logistic_curve",
    "penalty_path",
    "precision_recall",
    "roc",
]

_NO_PATH = (
    "this model has no penalty path. Fit it with `penalty={'kind': 'lasso', 'strength': 'cv'}`."
)


def _drawn(chart: Chart | None, ax: "Axes | None", otherwise: str = "") -> "Axes":
    from jaxlogit.plots.axes import draw  # the report imports this package, and not matplotlib

    if chart is None:
        raise InputError(otherwise or "these rows give nothing to draw. Give rows of every class.")
    return draw(chart, ax)


def _batches(model: Model, rows: Any, vectors: dict[str, Any]) -> Sequence[Table]:
    if not result_of(model).scorer.outcome.classes:
        raise InputError("this model's likelihood lists no classes. Plot its `forest`.")
    if rows is not None:
        return list(rows_to_evaluate(result_of(model).scorer, rows, **vectors)[0].slices())
    if result_of(model).training is None:
        raise InputError("a saved model or a finished run keeps no training rows. Give `rows`.")
    return result_of(model).training_rows().batches


def _curves(model: Model, rows: Any, vectors: dict[str, Any]) -> metric_charts.Tables:
    return curves(result_of(model).scorer, _batches(model, rows, vectors))


def forest(model: Model, *, most: int = 40, ax: "Axes | None" = None) -> "Axes":
    """Draw the `most` strongest slopes and their intervals: as odds ratios, for logit models.

    `ax` is the matplotlib axes to draw on; without it a new figure is made. Returns the axes.

    >>> plots.forest(model, most=10)
    """
    return _drawn(
        fit_charts.forest_chart(result_of(model), most),
        ax,
        "the model has no finite slope to draw.",
    )


def caterpillar(model: Model, effect: str | None = None, *, ax: "Axes | None" = None) -> "Axes":
    """Draw each level's predicted random effect and its interval, in rising order.

    `effect` is a term and its factor, and by default the first that varies.
    `ax` is the matplotlib axes to draw on; without it a new figure is made. Returns the axes.

    >>> plots.caterpillar(model, "Intercept | clinic")
    """
    makers = level_charts.caterpillar_charts(result_of(model))
    if not makers:
        raise InputError("this model has no random effect that varies. Plot its `forest`.")
    if effect is not None and effect not in makers:
        raise InputError(
            f"no random effect {effect!r} varies. Give {listing(list(makers))}.", "effect"
        )
    return _drawn(makers[effect or next(iter(makers))](), ax)


def logistic_curve(
    model: Model, rows: Any = None, *, ax: "Axes | None" = None, **vectors: Any
) -> "Axes":
    """Draw the probability against the only predictor, or else the log-odds, with the data.

    `rows` is a table with the outcome, and by default the training rows. For a model of arrays it
    is a matrix, and `vectors` are `y=` and any others that the fit had.
    `ax` is the matplotlib axes to draw on; without it a new figure is made. Returns the axes.

    >>> plots.logistic_curve(model, test_rows)
    """
    batches = _batches(model, rows, vectors)
    n_rows, tables = sum(map(len, batches)), curves(result_of(model).scorer, batches)
    return _drawn(row_charts.logistic_chart(result_of(model).scorer, batches, n_rows, tables), ax)


def roc(model: Model, rows: Any = None, *, ax: "Axes | None" = None, **vectors: Any) -> "Axes":
    """Draw the ROC curve; of more than two classes, each against the rest.

    `rows` is a table with the outcome, and by default the training rows. For a model of arrays it
    is a matrix, and `vectors` are `y=` and any others that the fit had.
    `ax` is the matplotlib axes to draw on; without it a new figure is made. Returns the axes.

    >>> plots.roc(model, test_rows)
    """
    return _drawn(metric_charts.roc_chart(_curves(model, rows, vectors)), ax)


def precision_recall(
    model: Model, rows: Any = None, *, ax: "Axes | None" = None, **vectors: Any
) -> "Axes":
    """Draw precision against recall.

    `rows` is a table with the outcome, and by default the training rows. For a model of arrays it
    is a matrix, and `vectors` are `y=` and any others that the fit had.
    `ax` is the matplotlib axes to draw on; without it a new figure is made. Returns the axes.

    >>> plots.precision_recall(model, test_rows)
    """
    return _drawn(metric_charts.precision_recall_chart(_curves(model, rows, vectors)), ax)


def calibration(
    model: Model, rows: Any = None, *, ax: "Axes | None" = None, **vectors: Any
) -> "Axes":
    """Draw the observed proportion against the mean prediction, in groups of similar predictions.

    `rows` is a table with the outcome, and by default the training rows. For a model of arrays it
    is a matrix, and `vectors` are `y=` and any others that the fit had.
    `ax` is the matplotlib axes to draw on; without it a new figure is made. Returns the axes.

    >>> plots.calibration(model, test_rows)
    """
    return _drawn(metric_charts.calibration_chart(_curves(model, rows, vectors)), ax)


def lift(model: Model, rows: Any = None, *, ax: "Axes | None" = None, **vectors: Any) -> "Axes":
    """Draw each decile's event rate as a multiple of the overall rate.

    `rows` is a table with the outcome, and by default the training rows. For a model of arrays it
    is a matrix, and `vectors` are `y=` and any others that the fit had.
    `ax` is the matplotlib axes to draw on; without it a new figure is made. Returns the axes.

    >>> plots.lift(model, test_rows)
    """
    return _drawn(metric_charts.lift_chart(_curves(model, rows, vectors)), ax)


def confusion(
    model: Model, rows: Any = None, *, ax: "Axes | None" = None, **vectors: Any
) -> "Axes":
    """Draw the confusion matrix, shaded by each cell's proportion of its true class.

    `rows` is a table with the outcome, and by default the training rows. For a model of arrays it
    is a matrix, and `vectors` are `y=` and any others that the fit had.
    `ax` is the matplotlib axes to draw on; without it a new figure is made. Returns the axes.

    >>> plots.confusion(model, test_rows)
    """
    from jaxlogit.plots.axes import draw_confusion

    metrics = evaluate_batches(result_of(model).scorer, _batches(model, rows, vectors))
    if not metrics["n_rows"]:
        raise InputError(NONE_ESTIMABLE)
    return draw_confusion(
        result_of(model).scorer.outcome.classes, np.array(metrics["confusion"], float), ax
    )


def effect(model: Model, variable: str, values: Any = None, *, ax: "Axes | None" = None) -> "Axes":
    """Draw the average probability as `variable` takes each of `values` in every training row.

    The usual `values` are a category's levels, or a grid over the bulk of a number.
    `ax` is the matplotlib axes to draw on; without it a new figure is made. Returns the axes.

    >>> plots.effect(model, "age", [20, 40, 60])
    """
    curve = model.effect_curve(variable, values)
    return _drawn(
        effect_charts.effect_chart(curve, variable, result_of(model).scorer.outcome.name), ax
    )


def penalty_path(model: Model, *, ax: "Axes | None" = None) -> "Axes":
    """Draw the cross-validated loss against the penalty's strength.

    `model` must have been fitted with a penalty whose strength is `"cv"`.
    `ax` is the matplotlib axes to draw on; without it a new figure is made. Returns the axes.

    >>> plots.penalty_path(model)
    """
    return _drawn(fit_charts.path_chart(result_of(model)), ax, _NO_PATH)


def coefficient_path(model: Model, *, ax: "Axes | None" = None) -> "Axes":
    """Draw the slopes against the penalty's strength.

    `model` must have been fitted with a penalty whose strength is `"cv"`.
    `ax` is the matplotlib axes to draw on; without it a new figure is made. Returns the axes.

    >>> plots.coefficient_path(model)
    """
    return _drawn(fit_charts.coefficient_path_chart(result_of(model)), ax, _NO_PATH)


def convergence(model: Model, *, ax: "Axes | None" = None) -> "Axes":
    """Draw the solver's objective at each iteration.

    `ax` is the matplotlib axes to draw on; without it a new figure is made. Returns the axes.

    >>> plots.convergence(model)
    """
    return _drawn(
        fit_charts.convergence_chart(result_of(model)),
        ax,
        "this fit took one step, so it has no trace.",
    )
