"""Chooses the probability above which the event is predicted."""

from dataclasses import replace
from functools import reduce

from jaxlogit.design.splits import inner_folds_of
from jaxlogit.errors import InputError
from jaxlogit.inference.result import FitResult
from jaxlogit.metrics.evaluation import Evaluation
from jaxlogit.metrics.ranking import Ranking
from jaxlogit.scoring.portfolio import as_portfolio
from jaxlogit.scoring.scorer import Scorer
from jaxlogit.settings.evaluation import CostRatio, EvaluationSettings
from jaxlogit.tables.batches import merged
from jaxlogit.training.prepared import Prepared
from jaxlogit.validation.folds import FoldAssignment, fit_fold, naming

INNER_FOLDS = 5
_DEFAULT = EvaluationSettings.model_fields["threshold"].default


def with_threshold(result: FitResult, rows: Prepared) -> FitResult:
    """Return the fit of `rows` with the threshold that the settings fix, or that those rows choose."""
    scorer = result.scorer
    if result.settings.evaluation.threshold == _DEFAULT:
        return result
    if not scorer.uses_threshold:
        raise InputError(
            "only a model of two classes, with no matched groups, predicts by a threshold. Remove it.",
            "evaluation.threshold",
        )
    return replace(result, scorer=replace(scorer, threshold=threshold_for(scorer, rows)))


def threshold_for(scorer: Scorer, rows: Prepared) -> float:
    """Return the threshold for a model of `rows`, judged by predictions that did not see a row."""
    recipe, outcome = rows.recipe, scorer.outcome
    wanted = recipe.settings.evaluation.threshold
    if isinstance(wanted, float):
        return wanted
    folds = inner_folds_of(recipe, rows.batches, INNER_FOLDS, outcome.strata(recipe))
    assignment = FoldAssignment(rows, folds, outcome)

    def tested(fold: int) -> Evaluation:
        with naming(f"inner fold {fold + 1} of `evaluation.threshold`"):
            return Evaluation.of(
                as_portfolio(fit_fold(assignment, fold)), assignment.rows(fold, test=True)
            )

    # Unlike an AUC, a threshold compares no two rows: it is one probability for every fold's model.
    pooled = reduce(merged, map(tested, range(folds.n_folds)))
    if not pooled.n_rows:
        raise InputError(
            "the inner folds determine no prediction, so they cannot choose a threshold. Give a "
            "number.",
            "evaluation.threshold",
        )
    return best_threshold(pooled.tally.ranking(), wanted)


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
