"""How much single rows weigh in a fit: leverage and Cook's distance."""

import jax
import jax.numpy as jnp
import numpy as np

from jaxlogit.arrays import Array
from jaxlogit.core import terms
from jaxlogit.core.chunks import Rowset
from jaxlogit.core.job import Order, TermsOfRows
from jaxlogit.core.kernels import row_terms
from jaxlogit.core.terms import Arguments, RowTerms
from jaxlogit.errors import InputError
from jaxlogit.estimation.optimum import Optimum
from jaxlogit.estimation.problem import Problem
from jaxlogit.likelihoods.family import Family

# With no row above this leverage, each direction rests on at least 20 rows.
_NOTABLE_LEVERAGE = 0.05
# A row is indispensable if less than this part of the information's determinant is left without it.
_NOTHING_LEFT = 1e-8


def require_leverage(problem: Problem, purpose: str, key: str | None) -> None:
    """Refuse a model whose rows have no leverage. `purpose` ends the sentence, and gives advice."""
    problem.family.unit.require_row_leverage(purpose, key)
    if not problem.has_plain_scores:
        raise InputError(
            "with random effects or absorbed factors, rows share parameters that are not among the "
            f"coefficients, so a row has no leverage of its own, which {purpose}",
            key,
        )


def leverage_arguments(optimum: Optimum, sampling: bool) -> Arguments:
    arguments = optimum.objective.arguments(
        optimum.theta[optimum.free], optimum.inverse_information
    )
    return arguments._replace(sampling=np.float64(sampling))


def _counted(rows: Rowset, chosen: jax.Array, score: jax.Array) -> RowTerms:
    """Return terms whose values sum to the number of chosen rows."""
    return RowTerms(jnp.where(chosen & (rows.weights > 0), 1.0, 0.0), jnp.zeros_like(score))


def _notable(family: Family, rows: Rowset, arguments: Arguments, group_size: int) -> RowTerms:
    leverage, score, _ = terms.leverage(family, rows, arguments, group_size)
    return _counted(rows, leverage > _NOTABLE_LEVERAGE, score)


def _indispensable(family: Family, rows: Rowset, arguments: Arguments, group_size: int) -> RowTerms:
    _, score, hat = terms.leverage(family, rows, arguments, group_size)
    _, left = terms.deleted_scores(score, hat)
    return _counted(rows, left < _NOTHING_LEFT, score)


def _count(optimum: Optimum, sampling: bool, of: TermsOfRows) -> int:
    arguments = leverage_arguments(optimum, sampling)
    return round(optimum.objective.total(of, arguments, Order.GRADIENT).value)


def has_notable_rows(optimum: Optimum, sampling: bool) -> bool:
    """Say whether some direction may rest on so few rows that a resample could miss them all."""
    return not optimum.problem.has_plain_scores or _count(optimum, sampling, _notable) > 0


def count_indispensable_rows(optimum: Optimum, sampling: bool) -> int:
    """Return how many rows have leverage 1, so that without one some estimate would not exist."""
    return _count(optimum, sampling, _indispensable)


def _influence(family: Family, rows: Rowset, arguments: Arguments, group_size: int) -> RowTerms:
    """Return the squared one-step change from deleting each row, and its leverage as a vector."""
    leverage, score, hat = terms.leverage(family, rows, arguments, group_size)
    deleted, left = terms.deleted_scores(score, hat)
    deleted *= rows.weights**arguments.sampling
    covariance = terms.input_covariance(family, rows, arguments)
    change = jnp.einsum("an,abn,bn->n", deleted, covariance, deleted)
    change = jnp.where(left < _NOTHING_LEFT, jnp.nan, change)
    counted = rows.weights > 0
    return RowTerms(jnp.where(counted, change, 0.0), jnp.where(counted, leverage, 0.0)[None])


def row_influence(optimum: Optimum, sampling: bool) -> tuple[Array, Array]:
    """Return each row's leverage and Cook's distance. Both are 0 in a separated row."""
    require_leverage(optimum.problem, "diagnostics of single rows need.", None)
    problem, arguments = optimum.problem, leverage_arguments(optimum, sampling)
    change, leverage, _ = row_terms(
        problem.rows, _influence, problem.family, problem.basis.transform, arguments
    )
    return np.asarray(leverage)[0], np.asarray(change) / max(len(optimum.free), 1)
