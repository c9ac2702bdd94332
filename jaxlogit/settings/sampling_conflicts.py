"""The settings that do not go with a survey's design, or with imputed copies."""

from jaxlogit.errors import InputError
from jaxlogit.settings import Settings

_AS_SAMPLING = "Give the survey's weights as `weights: {column: COLUMN, kind: sampling}`."


def check_survey(settings: Settings) -> None:
    """Refuse a design that the weights, the penalty or the solver rule out."""
    survey, model = settings.inference.survey, settings.model
    if survey is None:
        return
    if model.weight_kind == "frequency":
        message = f"frequency weights count equal rows, which a survey's do not. {_AS_SAMPLING}"
        raise InputError(message, "model.weights")
    if not model.weights and survey.replicates:
        message = f"replicate weights need the full sample's weights beside them. {_AS_SAMPLING}"
        raise InputError(message, "model.weights")
    if not model.weights and survey.strata and survey.fpc:
        message = f"strata that were sampled at different rates need weights. {_AS_SAMPLING}"
        raise InputError(message, "model.weights")
    if model.firth or (model.shrunk and settings.inference.covariance != "none"):
        raise InputError(
            "a penalty biases the estimates on purpose, so the design gives them no valid standard "
            "errors. Remove the penalty or `inference.survey`.",
            "model.penalty",
        )
    if model.select:
        raise InputError(
            "AIC and BIC take the rows to be independent, and in a survey they are not. Choose the "
            "terms by `term_tests`.",
            "model.select",
        )
    if model.bounds and survey.replicates:
        raise InputError(
            "replicate weights are not valid where an estimate may rest on a bound. Remove this.",
            "model.bounds",
        )
    if settings.inference.intervals == "profile":
        raise InputError(
            "a profile interval takes the rows to be independent, and in a survey they are not. Use "
            "`intervals: wald`.",
            "inference.intervals",
        )
    if settings.solver.distributed:
        raise InputError(
            "a survey's PSUs are counted on one machine. Remove this.", "solver.distributed"
        )


def check_imputation(settings: Settings) -> None:
    """Refuse what cannot be pooled over imputed copies, and the splits that they would leak into."""
    inference, split = settings.inference, settings.split
    if split and split.kind != "rule":
        raise InputError(
            "the imputations were made from all rows and their outcomes, so rows that are held out "
            "afterwards would flatter the model. Choose the test rows first, impute without their "
            "outcomes, and name them with `split: {kind: rule, test: ...}`. Or fit the original data "
            "with `missing:` policies under `encodings`, which are learned in each fold.",
            "split",
        )
    if settings.model.select:
        raise InputError(
            "each copy would select other terms. Choose the terms first, as by pooled `term_tests`.",
            "model.select",
        )
    if settings.model.segments:
        raise InputError(
            "the segments of one copy need not be those of another, so their coefficients have no "
            "mean. Fit each imputation by itself, and compare.",
            "model.segments",
        )
    if settings.scorecard:
        raise InputError(
            "a scorecard has to score rows with missing values too. Fit it to the original data, with "
            "`missing: level` under `encodings`.",
            "scorecard",
        )
    if inference.intervals == "profile":
        raise InputError(
            "Rubin's rules pool estimates and their standard errors, and not profiles. Use `wald`.",
            "inference.intervals",
        )
    if inference.diagnostics:
        raise InputError(
            "diagnostics are of one copy's rows. Fit a single imputation to see them.",
            "inference.diagnostics",
        )
    if settings.solver.distributed:
        raise InputError(
            "imputed copies are pooled on one machine. Remove this.", "solver.distributed"
        )
