"""Holds a user's likelihood to what it computed when a model was fitted.

A function may read globals, which can change between two fits or between a fit and its use. So it
is traced once, and the trace stands in for it from then on.
"""

import hashlib
import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import jaxpr_as_fun

from jaxlogit.errors import InputError
from jaxlogit.likelihoods.builtin import is_built_in
from jaxlogit.likelihoods.family import Family
from jaxlogit.likelihoods.record import KEY, Likelihood
from jaxlogit.likelihoods.responses import TRIALS
from jaxlogit.runtime import claim_jax

_MEMBERS = 4


class _Signature(NamedTuple):
    """The shapes of one call's arguments, and the keywords that are plain integers."""

    structure: Any
    arrays: tuple[tuple[tuple[int, ...], Any], ...]
    integers: tuple[tuple[str, int], ...]


class FrozenFunction:
    """Equal to another only if both are of one function, and it computed the same for both."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.__wrapped__ = function
        self._traces: dict[_Signature, Any] = {}
        self._first: _Signature | None = None
        self._digest, self._jax_version = "", jax.__version__

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        integers = {name: value for name, value in keywords.items() if type(value) is int}
        arrays = {name: value for name, value in keywords.items() if name not in integers}
        leaves, structure = jax.tree.flatten((arguments, arrays))
        shapes = tuple((jnp.shape(leaf), jnp.result_type(leaf)) for leaf in leaves)
        signature = _Signature(structure, shapes, tuple(integers.items()))
        if signature not in self._traces:
            self._require_unchanged()
            self._traces[signature] = self._trace(signature)
            if self._first is None:
                self._first, self._digest = signature, _digest(self._traces[signature])
        return jaxpr_as_fun(self._traces[signature])(*leaves)[0]

    def _trace(self, signature: _Signature) -> Any:
        def call(*leaves: Any) -> Any:
            arguments, keywords = jax.tree.unflatten(signature.structure, leaves)
            return self.__wrapped__(*arguments, **keywords, **dict(signature.integers))

        with jax.enable_x64():
            trace = jax.make_jaxpr(call)(*(jax.ShapeDtypeStruct(*a) for a in signature.arrays))
        # The function's own arrays could be changed in place.
        copies = [np.array(c) if isinstance(c, np.ndarray) else c for c in trace.consts]
        return trace.replace(consts=copies)

    def _require_unchanged(self) -> None:
        comparable = self._jax_version == jax.__version__
        if comparable and self._first and _digest(self._trace(self._first)) != self._digest:
            raise InputError(
                "the likelihood reads a value that has changed since this model was fitted. Set "
                "that value back, or fit again.",
                KEY,
            )

    def __eq__(self, other: object) -> bool:
        return isinstance(other, FrozenFunction) and self._identity == other._identity

    def __hash__(self) -> int:
        return hash(self._identity)

    @property
    def _identity(self) -> tuple[Any, str]:
        return self.__wrapped__, self._digest

    def __getstate__(self) -> dict[str, Any]:
        self._require_unchanged()  # the function goes with the values that it reads now
        return vars(self) | {"_traces": {}}


def _digest(trace: Any) -> str:
    digest = hashlib.sha256(re.sub(r"0x[0-9a-f]+", "", str(trace)).encode())
    for constant in trace.consts:
        digest.update(np.asarray(constant).tobytes())
    return digest.hexdigest()


def frozen(family: Family) -> Family:
    """Return the family with a user's function as it is now."""
    if is_built_in(family.likelihood):
        return family
    claim_jax()
    function = FrozenFunction(thawed(family.likelihood).log_prob)
    family = replace(family, likelihood=replace(family.likelihood, log_prob=function))
    y = np.zeros((), np.int32 if family.n_classes else np.float64)
    columns = dict.fromkeys((*family.likelihood.columns, TRIALS), np.ones(()))
    row: Any = np.zeros(family.size), y, columns
    with jax.enable_x64():
        if family.likelihood.grouped:  # of one row alone, a group's function may show nothing
            z, y, columns = jax.tree.map(lambda value: np.array([value] * _MEMBERS), row)
            jax.eval_shape(lambda: family.group(z, y, jnp.ones(_MEMBERS, bool), columns))
        else:
            jax.eval_shape(lambda: family.row(*row))
    return family


def thawed(likelihood: Likelihood) -> Likelihood:
    """Return the record as the user wrote it."""
    function = likelihood.log_prob
    if not isinstance(function, FrozenFunction):
        return likelihood
    return replace(likelihood, log_prob=function.__wrapped__)
