"""Several models on the same later rows, each tested against the first."""

from collections.abc import Iterable, Mapping
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import stdtr, stdtrit

from jaxlogit.arrays import Array
from jaxlogit.errors import InputError, counted, listing
from jaxlogit.metrics import paired
from jaxlogit.metrics.evaluation import as_cases, threshold_entry
from jaxlogit.metrics.tally import Assessment, Tally
from jaxlogit.monitoring.later_rows import LaterRows
from jaxlogit.scoring.group_scorers import GroupScorer
from jaxlogit.scoring.scorer import Scored, Scorer
from jaxlogit.tables.evaluate import Scope
from jaxlogit.tables.table import Table, as_labels

_TEST_COLUMNS = ["model", "metric", "difference", "std_error", "ci_low", "ci_high", "z", "p_value"]


class ModelScores(NamedTuple):
    """All the cases that one model could score, in the order of their rows."""

    scorer: Scorer
    cases: Scored
    row_numbers: Array
    clusters: pd.DataFrame
    """The columns that name each case's cluster. It has none where rows are independent."""

    def of_rows(self, numbers: Array) -> "ModelScores":
        kept = np.flatnonzero(np.isin(self.row_numbers, numbers))
        kept = kept[np.argsort(self.row_numbers[kept], kind="stable")]
        cases = self.cases._replace(**{n: v[kept] for n, v in _parts(self.cases).items()})
        return ModelScores(self.scorer, cases, self.row_numbers[kept], self.clusters.iloc[kept])


def _parts(cases: Scored) -> dict[str, Array]:
    return {name: values for name, values in cases._asdict().items() if values is not None}


def model_scores(name: str, later: LaterRows, tables: Iterable[Table]) -> ModelScores:
    scorer = later.scorer
    scorer.family.response.require_classes("a paired test of AUCs")
    if isinstance(scorer, GroupScorer):
        raise InputError(
            f"{name} judges the rows of a group together, and the paired tests are of single rows. "
            "Use `evaluate` on each model."
        )
    if later.absent_outcome:
        raise InputError(
            f"the rows have no column {later.absent_outcome[0]!r}, and models are compared on their "
            "outcomes. Give rows that have it."
        )
    batches, numbers, clusters = [], [], []
    for table in scorer.evaluable(tables):
        rows = later.judged(later.complete(later.population(table))[0])
        if len(rows) and len(rows := scorer.estimable(rows, "average")):
            cases, of_case = as_cases(scorer, rows, scorer.scored(rows)[0])
            batches.append(_parts(cases))
            numbers.append(rows.row_numbers()[of_case])
            labels = {each.text: as_labels(Scope(rows).column(each)) for each in later.clusters}
            names = {
                n: own.lookup(np.array(own.levels, object), "")[of_case]
                for n, own in labels.items()
            }
            clusters.append(pd.DataFrame(names, range(len(cases.y))))
    if not batches:
        raise InputError(f"{name} can score no row that has an outcome. Check the rows.")
    joined = {key: np.concatenate([batch[key] for batch in batches]) for key in batches[0]}
    return ModelScores(scorer, Scored(**joined), np.concatenate(numbers), pd.concat(clusters))


def _require_alike(models: Mapping[str, ModelScores], cases: Mapping[str, Scored]) -> None:
    (first, one), *others = models.items()
    for name, other in others:
        classes = [model.scorer.outcome.classes for model in (one, other)]
        if classes[0] != classes[1]:
            raise InputError(
                f"{first} has the classes {listing(classes[0])}, and {name} has {listing(classes[1])}. "
                "Compare models of one outcome, with the same event."
            )
        if not np.array_equal(cases[first].y, cases[name].y):
            raise InputError(
                f"{first} and {name} give some rows different outcomes. Compare models of one outcome."
            )
        kinds = {model.scorer.recipe.settings.model.sampled for model in (one, other)}
        if len(kinds) > 1 or not np.array_equal(cases[first].weights, cases[name].weights):  # type: ignore[arg-type]
            raise InputError(
                f"{first} and {name} weight the rows differently, so their metrics are not "
                "comparable. Take the weights' column out of the rows, and each counts once."
            )


def _metrics(scorer: Scorer, cases: Scored, n_rows: int) -> dict[str, Any]:
    tally, sampled = Tally(scorer.outcome.classes), scorer.recipe.settings.model.sampled
    tally.add(cases)
    scale = n_rows / tally.confusion.sum() if sampled else 1.0
    assessment = Assessment(tally, counted=not sampled, curves=False, scale=scale)
    return {"n_rows": n_rows} | assessment.metrics | threshold_entry(scorer)


def _tests(cases: Mapping[str, Scored], is_counted: bool, clusters: Array | None) -> pd.DataFrame:
    df = np.inf if clusters is None else max(int(clusters.max()), 1)
    first, *others = cases
    y, weights, rows = cases[first].y, cases[first].weights, []
    for metric, estimate, strata in (("auc", paired.auc, y), ("log_loss", paired.log_loss, 0 * y)):
        baseline = estimate(cases[first])
        for name in others:
            if baseline is None or (own := estimate(cases[name])) is None:
                continue
            difference, influence = own.minus(baseline)
            if clusters is None:
                std_error = paired.standard_error(influence, weights, strata, is_counted)
            else:
                std_error = paired.clustered_standard_error(influence, weights, clusters)
            margin = stdtrit(df, 0.975) * std_error
            z = difference / std_error if std_error else np.nan
            interval = difference - margin, difference + margin
            rows.append((name, metric, difference, std_error, *interval, z, 2 * stdtr(df, -abs(z))))
    return pd.DataFrame(rows, columns=_TEST_COLUMNS)


def compared(
    models: Mapping[str, ModelScores],
) -> tuple[dict[str, dict[str, Any]], pd.DataFrame, list[str]]:
    """Return each model's metrics on the rows that all can score, the tests, and any notes."""
    own_rows = {name: np.unique(model.row_numbers) for name, model in models.items()}
    common = reduce(lambda a, b: np.intersect1d(a, b, assume_unique=True), own_rows.values())
    if not len(common):
        raise InputError("no row is scored by all the models. Check their filters, and the rows.")
    models = {name: model.of_rows(common) for name, model in models.items()}
    cases = {name: model.cases for name, model in models.items()}
    _require_alike(models, cases)
    notes = [
        f"{name} scores {counted(len(rows) - len(common), 'more row')}, which another model cannot "
        "or filters out. Those are left out here."
        for name, rows in own_rows.items()
        if len(rows) > len(common)
    ]
    metrics = {name: _metrics(models[name].scorer, own, len(common)) for name, own in cases.items()}
    sampled = next(iter(models.values())).scorer.recipe.settings.model.sampled
    clusters = None
    if named := [model.clusters for model in models.values() if len(model.clusters.columns)]:
        clusters = named[0].groupby(list(named[0])).ngroup().to_numpy()
        notes.append(
            f"The paired tests allow for the {counted(clusters.max() + 1, 'cluster')} of "
            f"{listing(named[0])}."
        )
    return metrics, _tests(cases, not sampled, clusters), notes
