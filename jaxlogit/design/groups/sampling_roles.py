"""The columns that say how the rows came to be: clusters, a survey's design and imputed copies.

A fit reads them. Scoring and evaluation never do.
"""

from collections.abc import Iterable

from jaxlogit.settings import Settings
from jaxlogit.tables.patterns import matching

_SURVEY_ROLES = ("strata", "psu", "fpc")
# With these, mice and Stata keep track of the rows of a stack.
_OF_IMPUTERS = [".id", "_mi_id", "_mi_miss"]


def cluster_roles(settings: Settings) -> list[str]:
    """Return `cluster`, `cluster 2` and so on: a role for each column in `inference.cluster`."""
    count = len(settings.inference.clusters)
    return ["cluster" if number == 1 else f"cluster {number}" for number in range(1, count + 1)]


def sampling_columns(settings: Settings) -> dict[str, tuple[str, str]]:
    """Return, for each role that the settings fill, its column and the key that names it."""
    inference = settings.inference
    columns = {
        role: (name, "inference.cluster")
        for role, name in zip(cluster_roles(settings), inference.clusters, strict=True)
    }
    for role in _SURVEY_ROLES if inference.survey else ():
        if name := getattr(inference.survey, role):
            columns[role] = (name, f"inference.survey.{role}")
    if settings.data.imputation:
        columns["imputation"] = (settings.data.imputation, "data.imputation")
    return columns


def is_sampling_role(role: str) -> bool:
    return role in (*_SURVEY_ROLES, "imputation") or role.startswith("cluster")


def is_unit_role(role: str) -> bool:
    """Say whether a role's column names groups of rows, so that its values keep their spelling."""
    return role in ("group", "strata", "psu") or role.startswith("cluster")


def replicate_patterns(settings: Settings) -> list[str]:
    survey = settings.inference.survey
    return (survey and survey.replicates) or []


def replicate_columns(settings: Settings, available: Iterable[str]) -> list[str]:
    """Return the columns of replicate weights. A pattern may fit the full sample's weights too."""
    available, weights = list(available), settings.model.weights
    names = [name for each in replicate_patterns(settings) for name in matching(each, available)]
    return [name for name in dict.fromkeys(names) if not (weights and name == weights.column)]


def bookkeeping_columns(settings: Settings, available: Iterable[str]) -> list[str]:
    """Return the columns that `.` leaves out though they have no role of their own."""
    return replicate_columns(settings, available) + (
        _OF_IMPUTERS if settings.data.imputation else []
    )
