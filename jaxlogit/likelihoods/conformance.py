"""Checks that a likelihood is one: its shape, its values, its derivatives and its total."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import product
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxlogit.errors import InputError
from jaxlogit.likelihoods.family import Family
from jaxlogit.likelihoods.loading import as_likelihood, blaming
from jaxlogit.likelihoods.record import KEY, Likelihood

_STEP = 1e-5
_SLOPE_TOLERANCE = 1e-4
_TOTAL_TOLERANCE = 1e-6
# Derivatives overflow before values do, and no fit needs them as far out.
_SMOOTH_REACH = 8.0
# A group of three members and one row of padding.
_PRESENT = np.array([True, True, True, False])


def check_likelihood(
    likelihood: Likelihood | Callable[..., Any],
    *,
    n_classes: int = 3,
    outcomes: Sequence[float] = (1.0,),
    columns: Mapping[str, float] | None = None,
) -> None:
    """Raise an InputError that names the first fault of a likelihood, if it has one.

    `n_classes` applies where the likelihood takes any number of classes, and `outcomes` where it
    takes numbers. `columns` gives a value of each further column, 1 by default.
    """
    likelihood = as_likelihood(likelihood)
    count = {None: 0, "binary": 2}.get(likelihood.outcomes, n_classes)
    family = Family(likelihood, count, most_events=int(_PRESENT.sum()))
    values = {name: float((columns or {}).get(name, 1.0)) for name in likelihood.columns}
    with jax.enable_x64():
        probe = _Probe(family, _outcomes(family, outcomes), values)
        probe.check_shape()
        near, far = _points(family)
        results = probe.evaluate(np.vstack([_around(near), far]))
    for fault in _faults(probe, near, far, *results):
        raise InputError(f"the likelihood {likelihood.name!r} {fault}", KEY)


def _outcomes(family: Family, numbers: Sequence[float]) -> np.ndarray:
    values = np.arange(family.n_classes, dtype=np.int32)
    values = values if family.n_classes else np.array(numbers, np.float64)
    if not family.likelihood.grouped:
        return values
    groups = np.array(list(product(values, repeat=int(_PRESENT.sum()))))
    if family.likelihood.relative and family.n_classes == 2:
        most = family.most_events - 1 if family.counts_events else 1
        groups = groups[(groups.sum(axis=1) > 0) & (groups.sum(axis=1) <= most)]
    return np.column_stack([groups, groups[:, 0]])


def _points(family: Family) -> tuple[np.ndarray, np.ndarray]:
    """Return values of `z` at which slopes are compared, and others that span the domain."""
    k, (low, high) = family.n_predictors, family.likelihood.domain
    with blaming("the likelihood's `start`"):
        start = family.start(np.ones(family.n_classes) / max(family.n_classes, 1))
    near = np.tile(start, (4, 1))
    near[1, :k] = 0.0 if low < 0 < high else start[:k]
    shifts = np.random.default_rng(0).uniform(-1.5, 1.5, (2, k))
    margin = min(0.1, (high - low) / 4)
    near[2:, :k] = np.clip(start[:k] + shifts, low + margin, high - margin)
    far = []
    for entry in range(k):
        further = entry >= k - len(family.likelihood.predictors)
        for value in np.linspace(-3, 3, 5) if further else np.linspace(low, high, 13):
            far.append(np.where(np.arange(family.size) == entry, value, start))
    return near, np.array(far)


def _around(points: np.ndarray) -> np.ndarray:
    """Return the points, then a small step back along each axis, then a step forward."""
    size = points.shape[1]
    steps = _STEP * np.vstack([np.zeros(size), -np.eye(size), np.eye(size)])
    return (steps[:, None] + points).reshape(-1, size)


@dataclass(frozen=True, eq=False)
class _Probe:
    """A likelihood as a function of `z` and one of a few outcomes."""

    family: Family
    outcomes: np.ndarray
    columns: dict[str, float]

    def value(self, z: Any, y: Any, padding: float = 0.0) -> jax.Array:
        family, columns = self.family, jax.tree.map(jnp.asarray, self.columns)
        if not family.likelihood.grouped:
            return family.row(z, y, columns)
        # Members have to differ, or a likelihood of their differences would be flat.
        factors = np.ones((len(_PRESENT), family.size))
        factors[:, : family.n_predictors] = np.array([1.0, 0.5, 0.2, 1.0 + padding])[:, None]
        columns = {name: jnp.full(len(_PRESENT), value) for name, value in columns.items()}
        return family.group(z * factors, y, jnp.asarray(_PRESENT), columns)

    def blaming_code(self) -> Any:
        likelihood = self.family.likelihood
        code = getattr(likelihood.log_prob, "__code__", None)
        return blaming(f"calling the likelihood {likelihood.name!r}", code and code.co_filename)

    def check_shape(self) -> None:
        z, y, name = np.ones(self.family.size), self.outcomes[0], self.family.likelihood.name
        with self.blaming_code():
            result = jax.eval_shape(self.value, z, y)
        if getattr(result, "shape", None) != () or result.dtype.kind != "f":
            got = getattr(result, "str_short", lambda: repr(result))()
            raise InputError(
                f"the likelihood {name!r} must return one real number, not {got}. `eta` is a "
                "vector even with one predictor: use `eta[0]`.",
                KEY,
            )
        # JAX answers an index past the end with the last entry, where NumPy objects.
        with suppress(TypeError, AttributeError), np.errstate(all="ignore"):
            try:
                jax.eval_shape(lambda y: self.value(z, y), y)
            except IndexError as error:
                if "out of bounds" in str(error):
                    raise InputError(
                        f"the likelihood {name!r} reads past the end of `eta` or of a parameter "
                        f"({error}). Declare each further entry of `eta` in `predictors`.",
                        KEY,
                    ) from None

    def evaluate(self, points: np.ndarray) -> list[np.ndarray]:
        """Return values, values with other padding, slopes and curvatures, by point and outcome."""

        def at(z: jax.Array, y: jax.Array) -> tuple[jax.Array, ...]:
            value, slope = jax.value_and_grad(self.value)(z, y)
            return value, self.value(z, y, -0.5), slope, jax.hessian(self.value)(z, y)

        with self.blaming_code(), jax.default_device(jax.local_devices(backend="cpu")[0]):
            everywhere = jax.jit(jax.vmap(jax.vmap(at, (None, 0)), (0, None)))
            return [np.asarray(part) for part in everywhere(points, self.outcomes)]

    def where(self, z: np.ndarray, outcome: int | None = None) -> str:
        eta = ", ".join(f"{value:.4g}" for value in z[: self.family.n_predictors])
        y = "" if outcome is None else f" and y = {self.outcomes[outcome].tolist()}"
        return f"at eta = [{eta}]{y}"


def _faults(
    probe: _Probe,
    near: np.ndarray,
    far: np.ndarray,
    values: np.ndarray,
    repadded: np.ndarray,
    slopes: np.ndarray,
    curvatures: np.ndarray,
) -> Iterator[str]:
    points, k = np.vstack([_around(near), far]), probe.family.n_predictors
    for point, outcome in np.argwhere(~np.isfinite(values)):
        yield (
            f"is {values[point, outcome]} {probe.where(points[point], outcome)}. Work on the log "
            "scale (jax.nn.log_sigmoid, jnp.logaddexp, log_ndtr), or if it is not defined there, "
            "state its `domain`."
        )
    smooth = np.isfinite(slopes).all(axis=2) & np.isfinite(curvatures).all(axis=(2, 3))
    needed = np.abs(points[:, :k]).max(axis=1) <= _SMOOTH_REACH
    for point, outcome in np.argwhere(~smooth & needed[:, None]):
        yield (
            f"has a derivative that is not finite {probe.where(points[point], outcome)}. Both "
            "branches of a jnp.where are differentiated, so keep the unused one finite too."
        )
    around = slice(len(points) - len(far))
    for word, function, derivative in (
        ("slope", values, slopes),
        ("curvature", slopes, curvatures),
    ):
        yield from _derivative_faults(probe, near, word, function[around], derivative[: len(near)])
    if not np.allclose(values, repadded):
        yield "depends on the rows that pad a group. Leave out those where `present` is false."
    if not slopes[..., :k].any(axis=(0, 1)).all():
        yield "has no slope in some entry of `eta`. Use each one, in operations that JAX can follow."
    yield from _total_faults(probe, points, values)


def _derivative_faults(
    probe: _Probe, near: np.ndarray, word: str, function: np.ndarray, derivative: np.ndarray
) -> Iterator[str]:
    """Compare with the differences to either side, which also allows for a true kink."""
    size = near.shape[1]
    stepped = np.moveaxis(function.reshape(1 + 2 * size, len(near), *function.shape[1:]), 0, -1)
    back = (stepped[..., :1] - stepped[..., 1 : 1 + size]) / _STEP
    forward = (stepped[..., 1 + size :] - stepped[..., :1]) / _STEP
    slack = _SLOPE_TOLERANCE * (1 + np.abs(derivative)) + 1e-9 * np.abs(stepped[..., :1])
    wrong = np.abs(derivative - (back + forward) / 2) > np.abs(forward - back) / 2 + slack
    for place in map(tuple, np.argwhere(wrong)):
        yield (
            f"has the wrong {word} {probe.where(near[place[0]], place[1])}: JAX gives "
            f"{derivative[place]:.4g}, and finite differences {forward[place]:.4g}. That happens at "
            "the corner of abs, maximum, clip or where: use smooth functions such as "
            "jax.nn.log_sigmoid or jnp.logaddexp."
        )


def _total_faults(probe: _Probe, points: np.ndarray, values: np.ndarray) -> Iterator[str]:
    family = probe.family
    if not family.n_classes:
        return
    kinds = np.zeros(len(probe.outcomes))
    if family.likelihood.relative:  # it is conditional on the number of events
        kinds = probe.outcomes[:, _PRESENT].sum(axis=1)
    for kind in np.unique(kinds):
        totals = np.exp(np.minimum(values[:, kinds == kind], 700)).sum(axis=1)
        for point in np.flatnonzero(np.abs(totals - 1) > _TOTAL_TOLERANCE):
            yield (
                f"has probabilities that sum to {totals[point]:.7g}, not 1, "
                f"{probe.where(points[point])}. Return the log of the probability of `y`, not the "
                "probability or a loss."
            )


def fingerprint(family: Family) -> list[float]:
    """Return a few values that tell one likelihood from another."""
    probe = _Probe(
        family, _outcomes(family, [0.5, 1.0]), dict.fromkeys(family.likelihood.columns, 1.0)
    )
    points = _points(family)[0]
    with jax.enable_x64(), probe.blaming_code():
        everywhere = jax.jit(jax.vmap(jax.vmap(probe.value, (None, 0)), (0, None)))
        values = np.asarray(everywhere(points, probe.outcomes[:4]))
    return np.nan_to_num(values, posinf=0, neginf=0).ravel().tolist()
