"""How the summary words clusters, a survey's design and imputed copies."""

from jaxlogit.errors import counted
from jaxlogit.inference.result import FitResult

_REPLICATE_KINDS = {"brr": "BRR", "fay": "Fay", "successive_differences": "successive-difference"}


def imputation_phrase(result: FitResult) -> str:
    if not result.copies:
        return ""
    return (
        f"{len(result.copies)}, pooled by Rubin's rules; likelihoods are their mean, and metrics "
        "are from the first one's rows"
    )


def reference_phrase(result: FitResult) -> str:
    """Return the distribution that intervals use, unless it is the normal."""
    if result.copies:
        count = len(result.copies)
        return f"; pooled over {count} imputations; t with Barnard and Rubin's degrees of freedom"
    df = result.estimates.df
    return "" if df is None else f"; t with {df:g} degrees of freedom"


def sampling_phrase(result: FitResult) -> str:
    """Return what follows the name of the covariance, as ` by firm and year` does."""
    inference, tables = result.settings.inference, result.tables
    if inference.clusters:
        return f" by {' and '.join(inference.clusters)}"
    if (survey := inference.survey) is None:
        return ""
    if survey.kind:
        kind, count = (
            _REPLICATE_KINDS.get(survey.kind, survey.kind),
            len(tables["replicates"]["scale"]),
        )
        return f", {count:,} {kind} replicates"
    n_psus, n_strata = int(tables["survey"]["psus"][0]), int(tables["survey"]["strata"][0])
    phrase = f", {counted(n_psus, 'PSU')}"
    if survey.strata:
        phrase += f" in {n_strata:,} {'stratum' if n_strata == 1 else 'strata'}"
    return f"{phrase}, finite population" if survey.fpc else phrase
