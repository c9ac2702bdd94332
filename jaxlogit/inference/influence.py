"""How much single rows weigh in a fit: leverage and Cook's distance."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxlogit.arrays import Array
from jaxlogit.core import terms
from jaxlogit.core.chunks import Rowset
from jaxlogit.core.kernels import Order, TermsOfRows, row_terms
from jaxlogit.core.terms import Arguments, RowTerms
from jaxlogit.estimation.optimum import Optimum
from jaxlogit.likelihoods.family import Family

# With no row above this leverage, each direction rests on at least 20 rows.
_NOTABLE_LEVERAGE = 0.05


def leverage_arguments(optimum: Optimum, sampling: bool) -> Arguments:
    arguments = optimum.objective.arguments(
        optimum.theta[optimum.free], optimum.inverse_information
    )
    return arguments._replace(sampling=np.float64(sampling))


def _remainder(family: Family, hat: Any) -> jax.Array:
    """Return the identity less each row's hat matrix, with rows along the first axis."""
    return jnp.eye(family.size) - hat.transpose(2, 0, 1)


def _notable(family: Family, rows: Rowset, arguments: Arguments, group_size: int) -> RowTerms:
    leverage, score, _ = terms.leverage(family, rows, arguments, group_size)
    return RowTerms(
        (leverage > _NOTABLE_LEVERAGE) * (rows.weights > 0) * 1.0, jnp.zeros_like(score)
    )


def _indispensable(family: Family, rows: Rowset, arguments: Arguments, group_size: int) -> RowTerms:
    leverage, score, hat = terms.leverage(family, rows, arguments, group_size)
    left = 1 - leverage if family.size == 1 else jnp.linalg.det(_remainder(family, hat))
    return RowTerms((left < 1e-8) * (rows.weights > 0) * 1.0, jnp.zeros_like(score))


def _count(optimum: Optimum, sampling: bool, of: TermsOfRows) -> int:
    arguments = leverage_arguments(optimum, sampling)
    return round(optimum.objective.total(of, arguments, Order.GRADIENT).value)


def has_notable_rows(optimum: Optimum, sampling: bool) -> bool:
    """Say whether some direction may rest on so few rows that a resample could miss them all."""
    return _count(optimum, sampling, _notable) > 0


def count_indispensable_rows(optimum: Optimum, sampling: bool) -> int:
    """Return how many rows have leverage 1, so that without one some estimate would not exist."""
    return _count(optimum, sampling, _indispensable)


def _influence(family: Family, rows: Rowset, arguments: Arguments, group_size: int) -> RowTerms:
    """Return the squared one-step change from deleting each row, and its hat matrix."""
    _, score, hat = terms.leverage(family, rows, arguments, group_size)
    assert hat is not None
    remainder = _remainder(family, hat)
    pull = jnp.linalg.solve(remainder, score.T[:, :, None])[:, :, 0].T
    pull *= rows.weights**arguments.sampling
    change = jnp.einsum("an,abn,bn->n", pull, terms.input_covariance(family, rows, arguments), pull)
    change = jnp.where(jnp.linalg.det(remainder) < 1e-8, jnp.nan, change)
    counted = rows.weights > 0
    return RowTerms(jnp.where(counted, change, 0.0), score, jnp.where(counted, hat, 0.0))


def row_influence(optimum: Optimum, sampling: bool) -> tuple[Array, Array]:
    """Return each row's leverage and Cook's distance. Both are 0 in a separated row."""
    problem, arguments = optimum.problem, leverage_arguments(optimum, sampling)
    change, _, hat = row_terms(
        problem.rows, _influence, problem.family, problem.basis.frame, arguments
    )
    return np.trace(np.asarray(hat)), np.asarray(change) / max(len(optimum.free), 1)
