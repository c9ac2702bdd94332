"""Standard errors by cluster, in one way or in several (Cameron, Gelbach and Miller, 2011)."""

from dataclasses import replace
from functools import partial, reduce
from itertools import combinations

import numpy as np
from scipy.linalg import eigh

from jaxlogit.arrays import Array
from jaxlogit.design.groups.sampling_roles import cluster_roles
from jaxlogit.errors import InputError
from jaxlogit.estimation.optimum import Optimum
from jaxlogit.inference.covariance import sandwich
from jaxlogit.inference.covariance.estimate import (
    CovarianceEstimate,
    require_whole_groups,
    with_unmeasured,
)
from jaxlogit.inference.covariance.matrix import Covariance
from jaxlogit.records import Note
from jaxlogit.training.sampling.numbering import intersection, partition_by
from jaxlogit.training.solution import Solution

_KEY = "inference.cluster"
_FEW_CLUSTERS = 30
# A negative variance that is this small a share of the model-based one is only rounding.
_ROUNDING = 1e-9


def require_two_clusters(counts: dict[str, int]) -> None:
    """`counts` has the number of clusters in each column."""
    name = min(counts, key=counts.__getitem__)
    if counts[name] < 2:
        raise InputError(
            f"{name!r} has one value in all fitted rows, and standard errors by cluster need at least "
            "two clusters. Name another column.",
            _KEY,
        )


def with_cluster_df(estimate: CovarianceEstimate, counts: dict[str, int]) -> CovarianceEstimate:
    """Give a covariance one degree of freedom less than the fewest clusters in any column."""
    assert estimate.covariance is not None
    name, count = min(counts.items(), key=lambda item: item[1])
    message = (
        f"{name!r} has only {count} clusters. With under {_FEW_CLUSTERS}, standard errors by cluster "
        f"tend to be too small, for which t with {count - 1} degrees of freedom makes up only in part."
    )
    notes = [Note(kind="few_clusters", message=message)] if count < _FEW_CLUSTERS else []
    covariance = replace(estimate.covariance, df=count - 1)
    return replace(estimate, covariance=covariance, notes=notes + estimate.notes)


def clustered(solution: Solution) -> CovarianceEstimate:
    names, optimum = solution.settings.inference.clusters, solution.optimum
    if len(names) > 1:
        return _in_several_ways(solution)
    counts = {names[0]: solution.training.n_clusters or 0}
    require_two_clusters(counts)
    middle = _middle(optimum, None, counts[names[0]])
    covariance = Covariance.of(optimum, sandwich.sandwich(optimum, middle))
    directions = sandwich.unmeasured_directions(optimum, middle)
    estimate = with_unmeasured(solution, covariance, directions, f"cluster of {names[0]!r}")
    return with_cluster_df(estimate, counts)


def _middle(optimum: Optimum, clusters: Array | None, count: int) -> Array:
    return sandwich.cluster_score_squares(optimum, clusters, count) * count / (count - 1)


def _in_several_ways(solution: Solution) -> CovarianceEstimate:
    """Add the sums by each column, take away those by each pair, add those by each three, and so on."""
    training, optimum = solution.training, solution.optimum
    columns = [training.recipe.roles[role] for role in cluster_roles(solution.settings)]
    ways = {column.text: partition_by(training.batches, column) for column in columns}
    counts = {name: way.n_parts for name, way in ways.items()}
    require_two_clusters(counts)
    require_whole_groups(training, {name: way.of_row for name, way in ways.items()}, _KEY)
    middle, unmeasured = np.zeros((len(optimum.free),) * 2), dict[str, Array]()
    for name, way in ways.items():
        own = _middle(optimum, *way)
        middle += own
        if (directions := sandwich.unmeasured_directions(optimum, own, way.of_row)) is not None:
            unmeasured[name] = directions
    for size in range(2, len(ways) + 1):
        for some in combinations(ways.values(), size):
            own = _middle(optimum, *reduce(partial(intersection, training.batches), some))
            middle += own if size % 2 else -own
    covariance, notes = _positive_semidefinite(optimum, middle)
    estimate = with_unmeasured(
        solution,
        covariance,
        np.hstack(list(unmeasured.values())) if unmeasured else None,
        f"cluster of {' or '.join(map(repr, unmeasured))}",
    )
    return with_cluster_df(replace(estimate, notes=estimate.notes + notes), counts)


def _positive_semidefinite(optimum: Optimum, middle: Array) -> tuple[Covariance, list[Note]]:
    """Return the sandwich, with any negative eigenvalues set to zero as R's `vcovCL` sets them."""
    if not len(middle) or eigh(middle, optimum.hessian, eigvals_only=True)[0] > -_ROUNDING:
        return Covariance.of(optimum, sandwich.sandwich(optimum, middle)), []
    inverse = optimum.inverse_information
    matrix = optimum.to_user(inverse @ middle @ inverse)
    varying = np.flatnonzero(matrix.any(axis=1))
    values, vectors = np.linalg.eigh(matrix[np.ix_(varying, varying)])
    root = np.zeros((len(matrix), len(varying)))
    root[varying] = vectors * np.sqrt(np.maximum(values, 0.0))
    message = (
        "The sum over the ways of clustering gave some combination of coefficients a negative "
        "variance, as it can where a column has few clusters. Its negative eigenvalues were set to "
        "zero, which makes no standard error smaller."
    )
    covariance = Covariance(root @ root.T, partial(np.asarray, root))
    return covariance, [Note(kind="repaired_covariance", message=message)]
