"""What a covariance estimator returns, and the steps that several of them share."""

from dataclasses import dataclass, field, replace

from jaxlogit.arrays import Array
from jaxlogit.errors import InputError, listing
from jaxlogit.inference.covariance.matrix import Covariance, on_user_columns
from jaxlogit.records import Note, ResultTable
from jaxlogit.training.sampling.numbering import partition_by, row_at
from jaxlogit.training.solution import Solution
from jaxlogit.training.training import Training


@dataclass(frozen=True, eq=False)
class CovarianceEstimate:
    """A covariance, and what its estimator has to tell the reader."""

    covariance: Covariance | None
    notes: list[Note] = field(default_factory=list)
    tables: dict[str, ResultTable] = field(default_factory=dict)


def with_unmeasured(
    solution: Solution, covariance: Covariance, directions: Array | None, unit: str
) -> CovarianceEstimate:
    """Withhold the standard errors that depend on `directions`, which rest on a single `unit`."""
    if directions is None:
        return CovarianceEstimate(covariance)
    optimum, finite = solution.optimum, solution.finite_indices
    unmeasured = on_user_columns(optimum.problem.basis, optimum.free, directions)
    covariance = replace(covariance, unmeasured=unmeasured)
    terms = solution.training.describe(finite[covariance.lacks_variance[finite]])
    message = (
        f"There is no standard error for {listing(terms)}: each rests on a single {unit}, and a "
        "sandwich measures only how those differ from one another."
    )
    notes = [Note(kind="one_cluster", message=message, terms=terms)] if terms else []
    return CovarianceEstimate(covariance, notes)


def require_whole_groups(training: Training, values: dict[str, Array], key: str) -> None:
    """Refuse columns, given by name for all rows, that vary within a group of the likelihood."""
    group = training.recipe.roles.get("group")
    if group is None:
        return
    groups = partition_by(training.batches, group)
    for name, column in values.items():
        if (row := groups.first_row_that_differs(column)) is not None:
            raise InputError(
                f"{row_at(training.batches, row).locate(0)}: {name!r} varies within a group of "
                f"{group.text!r}. The group is the unit of this likelihood, so give all its rows "
                "one value.",
                key,
            )
