"""Checks that a likelihood is one: its shape, its values, its derivatives and its total."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import product
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxlogit.errors import InputError
from jaxlogit.likelihoods.family import Family
from jaxlogit.likelihoods.loading import as_likelihood, blaming
from jaxlogit.likelihoods.probes import (
    N_MEMBERS,
    NO_TOTAL,
    STEP,
    Cases,
    centre,
    starting_point,
    trial_cases,
    trial_points,
)
from jaxlogit.likelihoods.record import KEY, Likelihood
from jaxlogit.runtime import host_devices

_SLOPE_TOLERANCE = 1e-4
_TOTAL_TOLERANCE = 1e-6
# Derivatives overflow before values do, and no fit needs them as far out.
_SMOOTH_REACH = 8.0


def check_likelihood(
    likelihood: Likelihood | Callable[..., Any],
    *,
    n_classes: int = 3,
    outcomes: Sequence[float] = (1.0,),
    columns: Mapping[str, float] | None = None,
) -> None:
    """Raise an InputError that names the first fault of a likelihood, if it has one.

    It tries the likelihood inside its `domain`, and checks the shape of the result, that values
    are finite, that derivatives match finite differences, and that probabilities sum to 1.

    Parameters
    ----------
    likelihood : a `Likelihood`, or a plain function `f(eta, y)` of two classes.
    n_classes : how many classes to try, if the likelihood takes any number of them.
    outcomes : the outcomes to try, if the likelihood takes numbers.
    columns : a value of each further column, by keyword. The default is 1.

    Examples
    --------
    >>> def logit(eta, y):
    ...     return jax.nn.log_sigmoid(jnp.where(y == 1, eta[0], -eta[0]))
    >>> check_likelihood(logit)
    """
    likelihood = as_likelihood(likelihood)
    count = {None: 0, "binary": 2}.get(likelihood.outcomes, n_classes)
    family = Family(likelihood, count, most_events=N_MEMBERS)
    values = {name: float((columns or {}).get(name, 1.0)) for name in likelihood.columns}
    with jax.enable_x64():
        probe = _Probe(family, trial_cases(family, outcomes), values)
        near, far = trial_points(family)
        probe.check_shape(near[0])
        results = probe.evaluate(near, far)
    fault = next(_faults(probe, results), None)
    if fault is not None:
        raise InputError(f"the likelihood {likelihood.name!r} {fault}", KEY)


class _Results(NamedTuple):
    """What a likelihood gave, by point and then by case.

    The points are the near ones, those a step back along each axis, those a step forward, the near
    ones again for each axis, and the far ones.
    """

    n_near: int
    points: np.ndarray
    values: np.ndarray
    repadded: np.ndarray
    """The values when the rows that pad a group are changed."""
    slopes: np.ndarray
    curvatures: np.ndarray
    """The Hessian's column for the axis of a repeated point, and elsewhere the sum of its columns."""

    def by_axis(self, array: np.ndarray, block: int) -> np.ndarray:
        """Return one of the three blocks that have a part for each axis, with that axis last."""
        size = self.points.shape[1]
        first = self.n_near * (1 + block * size)
        part = array[first : first + self.n_near * size]
        return np.moveaxis(part.reshape(size, self.n_near, *array.shape[1:]), 0, -1)


_BACK, _FORWARD, _REPEATED = range(3)


def _blaming_code(likelihood: Likelihood) -> Any:
    code = getattr(likelihood.log_prob, "__code__", None)
    return blaming(f"calling the likelihood {likelihood.name!r}", code and code.co_filename)


def _value(
    family: Family,
    columns: dict[str, float],
    middle: float,
    z: Any,
    y: Any,
    present: Any,
    padding: float = 1.0,
) -> jax.Array:
    """Return the likelihood of a row at `z`, or of a group that lies between `z` and `middle`."""
    if not family.likelihood.grouped:
        return family.row(z, y, jax.tree.map(jnp.asarray, columns))
    # Members have to differ, or a likelihood of their differences would be flat.
    factors = np.ones((N_MEMBERS + 1, family.size))
    factors[:, : family.n_predictors] = np.array([1.0, 0.5, 0.2, padding])[:, None]
    of_members = {name: jnp.full(N_MEMBERS + 1, value) for name, value in columns.items()}
    return family.group(z * factors + middle * (1 - factors), y, jnp.asarray(present), of_members)


@dataclass(frozen=True, eq=False)
class _Probe:
    """A likelihood as a function of `z` and one of a few cases."""

    family: Family
    cases: Cases
    columns: dict[str, float]

    def value(self, z: Any, y: Any, present: Any, padding: float = 1.0) -> jax.Array:
        return _value(self.family, self.columns, centre(self.family), z, y, present, padding)

    def check_shape(self, z: np.ndarray) -> None:
        y, present, name = self.cases.y[0], self.cases.present[0], self.family.likelihood.name
        with _blaming_code(self.family.likelihood):
            result = jax.eval_shape(self.value, z, y, present)
        if getattr(result, "shape", None) != () or result.dtype.kind != "f":
            got = result.str_short() if hasattr(result, "str_short") else repr(result)
            raise InputError(
                f"the likelihood {name!r} must return one real number, not {got}. `eta` is a "
                "vector even with one predictor: use `eta[0]`.",
                KEY,
            )
        # JAX answers an index past the end with the last entry, where NumPy objects.
        with suppress(TypeError, AttributeError), np.errstate(all="ignore"):
            try:
                jax.eval_shape(lambda y: self.value(z, y, present), y)
            except IndexError as error:
                if "out of bounds" in str(error):
                    raise InputError(
                        f"the likelihood {name!r} reads past the end of `eta` or of a parameter "
                        f"({error}). Declare each further entry of `eta` in `predictors`.",
                        KEY,
                    ) from None

    def evaluate(self, near: np.ndarray, far: np.ndarray) -> _Results:
        size = self.family.size
        axes, repeated = np.repeat(np.eye(size), len(near), axis=0), np.tile(near, (size, 1))
        points = np.vstack([near, repeated - STEP * axes, repeated + STEP * axes, repeated, far])
        # A whole Hessian at every point and case would grow as the fourth power of the classes.
        directions = np.ones_like(points)
        directions[-len(far) - len(axes) : -len(far)] = axes

        def at(z: jax.Array, direction: jax.Array, y: jax.Array, present: jax.Array) -> Any:
            (value, slope), (_, curvature) = jax.jvp(
                jax.value_and_grad(lambda z: self.value(z, y, present)), (z,), (direction,)
            )
            return value, self.value(z, y, present, padding=0.5), slope, curvature

        def at_all_cases(point: tuple[jax.Array, jax.Array]) -> Any:
            return jax.vmap(at, (None, None, 0, 0))(*point, self.cases.y, self.cases.present)

        cpu = host_devices()[0]
        with _blaming_code(self.family.likelihood), jax.default_device(cpu):
            parts = jax.jit(lambda *inputs: jax.lax.map(at_all_cases, inputs))(points, directions)
            return _Results(len(near), points, *map(np.asarray, parts))

    def where(self, z: np.ndarray, case: int | None = None) -> str:
        eta = ", ".join(f"{value:.4g}" for value in z[: self.family.n_predictors])
        if case is None:
            return f"at eta = [{eta}]"
        y, present = self.cases.y[case], self.cases.present[case]
        return f"at eta = [{eta}] and y = {(y[present] if y.ndim else y).tolist()}"


def _faults(probe: _Probe, results: _Results) -> Iterator[str]:
    n_near, points, values, repadded, slopes, curvatures = results
    k = probe.family.n_predictors
    for point, case in np.argwhere(~np.isfinite(values)):
        yield (
            f"is {values[point, case]} {probe.where(points[point], case)}. Work on the log "
            "scale (jax.nn.log_sigmoid, jnp.logaddexp, log_ndtr), or if it is not defined there, "
            "state its `domain`."
        )
    smooth = np.isfinite(slopes).all(axis=2) & np.isfinite(curvatures).all(axis=2)
    needed = np.abs(points[:, :k] - centre(probe.family)).max(axis=1) <= _SMOOTH_REACH
    for point, case in np.argwhere(~smooth & needed[:, None]):
        yield (
            f"has a derivative that is not finite {probe.where(points[point], case)}. Both "
            "branches of a jnp.where are differentiated, so keep the unused one finite too."
        )
    yield from _derivative_faults(probe, results, "slope", values, slopes[:n_near])
    hessians = results.by_axis(curvatures, _REPEATED)
    yield from _derivative_faults(probe, results, "curvature", slopes, hessians)
    if not np.allclose(values, repadded):
        yield "depends on the rows that pad a group. Leave out those where `present` is false."
    if not slopes[..., :k].any(axis=(0, 1)).all():
        yield "has no slope in some entry of `eta`. Use each one, in operations that JAX can follow."
    yield from _total_faults(probe, points, values)


def _derivative_faults(
    probe: _Probe, results: _Results, word: str, function: np.ndarray, derivative: np.ndarray
) -> Iterator[str]:
    """Compare with the differences to either side, which also allows for a true corner."""
    here = function[: results.n_near, ..., None]
    back = (here - results.by_axis(function, _BACK)) / STEP
    forward = (results.by_axis(function, _FORWARD) - here) / STEP
    slack = _SLOPE_TOLERANCE * (1 + np.abs(derivative)) + 1e-9 * np.abs(here)
    wrong = np.abs(derivative - (back + forward) / 2) > np.abs(forward - back) / 2 + slack
    for place in map(tuple, np.argwhere(wrong)):
        yield (
            f"has the wrong {word} {probe.where(results.points[place[0]], place[1])}: JAX gives "
            f"{derivative[place]:.4g}, and finite differences {forward[place]:.4g}. That happens at "
            "the corner of abs, maximum, clip or where: use smooth functions such as "
            "jax.nn.log_sigmoid or jnp.logaddexp."
        )


def _total_faults(probe: _Probe, points: np.ndarray, values: np.ndarray) -> Iterator[str]:
    # With more than two classes, a relative likelihood may be given less than the classes' counts.
    may_fall_short = probe.family.likelihood.relative and probe.family.n_classes > 2
    for number in np.setdiff1d(probe.cases.total, [NO_TOTAL]):
        totals = np.exp(np.minimum(values[:, probe.cases.total == number], 700)).sum(axis=1)
        excess = totals - 1 if may_fall_short else np.abs(totals - 1)
        for point in np.flatnonzero(excess > _TOTAL_TOLERANCE):
            yield (
                f"has probabilities that sum to {totals[point]:.7g}, not 1, "
                f"{probe.where(points[point])}. Return the log of the probability of `y`, not the "
                "probability or a loss."
            )


def fingerprint(family: Family) -> list[float]:
    """Return a few values that tell one likelihood from another.

    Saved models hold these values, so their points and outcomes can never change. Some may lie
    outside the domain, where a value that is not finite counts as 0.
    """
    likelihood, k, start = family.likelihood, family.n_predictors, starting_point(family)
    low, high = likelihood.domain
    points = np.tile(start, (4, 1))
    points[1, :k] = 0.0 if low < 0 < high else start[:k]
    shifts = np.random.default_rng(0).uniform(-1.5, 1.5, (2, k))
    margin = min(0.1, (high - low) / 4)
    points[2:, :k] = np.clip(start[:k] + shifts, low + margin, high - margin)

    outcomes = (
        np.arange(family.n_classes, dtype=np.int32) if family.n_classes else np.array([0.5, 1.0])
    )
    if likelihood.grouped:
        groups = np.array(list(product(outcomes[:4], repeat=N_MEMBERS)))
        if likelihood.relative and family.n_classes == 2:
            most = family.most_events - 1 if family.counts_events else 1
            groups = groups[(groups.sum(axis=1) > 0) & (groups.sum(axis=1) <= most)]
        outcomes = np.column_stack([groups, groups[:, 0]])

    def value(z: jax.Array, y: jax.Array) -> jax.Array:
        present = np.arange(N_MEMBERS + 1) < N_MEMBERS
        return _value(family, dict.fromkeys(likelihood.columns, 1.0), 0.0, z, y, present)

    with jax.enable_x64(), jax.default_device(host_devices()[0]), _blaming_code(likelihood):
        everywhere = jax.jit(jax.vmap(jax.vmap(value, (None, 0)), (0, None)))
        values = np.asarray(everywhere(points, outcomes[:4]))
    return np.nan_to_num(values, posinf=0, neginf=0).ravel().tolist()
