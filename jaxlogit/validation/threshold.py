"""Chooses the probability above which the event is predicted."""

from typing import TYPE_CHECKING

from jaxlogit import hosts
from jaxlogit.design.encoder import MatrixEncoder
from jaxlogit.design.splits import inner_folds_of
from jaxlogit.errors import InputError
from jaxlogit.metrics.evaluation import Evaluation, uses_threshold
from jaxlogit.metrics.ranking import Ranking
from jaxlogit.scoring.scorer import Scorer
from jaxlogit.settings.evaluation import CostRatio, EvaluationSettings
from jaxlogit.training.training import Training

if TYPE_CHECKING:
    from jaxlogit.training.prepared import Prepared

INNER_FOLDS = 5
_DEFAULT = EvaluationSettings.model_fields["threshold"].default


def choose_threshold(scorer: Scorer, training: Training) -> float:
    """Return the threshold that the settings fix, or choose it on the training rows."""
    from jaxlogit.training.prepared import Prepared

    recipe, encoder = training.recipe, training.encoder
    wanted = recipe.settings.evaluation.threshold
    if wanted != _DEFAULT and not uses_threshold(scorer):
        raise InputError(
            "only a model of two classes, with no matched groups, predicts by a threshold. Remove it.",
            "evaluation.threshold",
        )
    if isinstance(wanted, float):
        return wanted
    columns = encoder.names[1:] if isinstance(encoder, MatrixEncoder) else None
    rows = Prepared(recipe, training.batches, matrix_columns=columns, store=training.store)
    return threshold_for(scorer, rows)


def threshold_for(scorer: Scorer, rows: "Prepared") -> float:
    """Return the threshold for a model of `rows`, judged by predictions that did not see a row."""
    from jaxlogit.validation.folds import Partition, fit_fold, naming, strata_of

    recipe, outcome = rows.recipe, scorer.outcome
    wanted = recipe.settings.evaluation.threshold
    if isinstance(wanted, float):
        return wanted
    folds = inner_folds_of(recipe, rows.batches, INNER_FOLDS, strata_of(recipe, outcome))
    partition, evaluation = (
        Partition(rows, folds, outcome),
        Evaluation(scorer, rows.store is not list),
    )
    for fold in range(folds.n_folds):
        with naming(f"inner fold {fold + 1} of `evaluation.threshold`"):
            evaluation.add(fit_fold(partition, fold), partition.rows(fold, test=True))
    return best_threshold(hosts.merged(evaluation.tally).ranking(), wanted)


def best_threshold(ranking: Ranking, rule: str | CostRatio) -> float:
    if not ranking.has_both:
        raise InputError(
            "the inner folds test rows of one class only, which cannot choose a threshold. Give a "
            "number.",
            "evaluation.threshold",
        )
    hits, alarms = ranking.hits, ranking.alarms
    if isinstance(rule, CostRatio):
        return ranking.best_threshold(rule.cost_ratio * hits - alarms)
    if rule == "f1":
        return ranking.best_threshold(hits / (ranking.called + hits[-1]))
    return ranking.best_threshold(hits * alarms[-1] - alarms * hits[-1])
