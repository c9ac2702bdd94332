"""Makes an optax optimiser from its name and options, and calls it on NumPy arrays."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from jaxlogit.arrays import Array
from jaxlogit.errors import InputError, suggest
from jaxlogit.likelihoods.loading import blaming

_OPTIONS = "solver.options"
# In even coordinates the curvature is about 1, and the optimum about 1 away.
_LEARNING_RATES = {"sgd": 0.5, "noisy_sgd": 0.5, "adagrad": 0.5, "adadelta": 3.0, "lars": 30.0}
_USUAL_LEARNING_RATE = 0.05


def _factories(*modules: Any) -> dict[str, Callable[..., Any]]:
    found = {name: f for module in modules for name, f in vars(module).items()}
    return {name: f for name, f in found.items() if inspect.isfunction(f) and name[0] != "_"}


def _optimisers() -> dict[str, Callable[..., Any]]:
    return {
        name: factory
        for name, factory in _factories(optax.contrib, optax).items()
        if factory.__module__ == optax.adam.__module__
        or next(iter(inspect.signature(factory).parameters), "") == "learning_rate"
        if not name.startswith("scale_")
    }


def _called(factory: Callable[..., Any], options: Mapping[str, Any], key: str) -> Any:
    accepted = inspect.signature(factory).parameters
    for name in options.keys() - accepted:
        raise InputError(
            f"{factory.__name__} has no such option. {suggest(name, accepted)}", f"{key}.{name}"
        )
    with blaming(f"optax.{factory.__name__}", key=key, advice="Correct the options."):
        return factory(**{n: _option(value, f"{key}.{n}") for n, value in options.items()})


def _option(value: Any, key: str) -> Any:
    """Return a value as it is, and `{schedule: NAME, ...}` as that schedule."""
    if not isinstance(value, Mapping) or "schedule" not in value:
        return value
    schedules = {n.removesuffix("_schedule"): f for n, f in _factories(optax.schedules).items()}
    options = dict(value)
    name = str(options.pop("schedule")).removesuffix("_schedule")
    if name not in schedules:
        raise InputError(f"optax has no schedule {name!r}. {suggest(name, schedules)}", key)
    return _called(schedules[name], options, key)


def make_optimiser(method: Any, options: Mapping[str, Any]) -> Any:
    """Return the optimiser that `method` names, or is."""
    if not isinstance(method, str):
        return method
    known = _optimisers()
    if method not in known:
        choices = suggest(method, ["auto", "newton", "lbfgs", "adam", "sgd", *sorted(known)])
        raise InputError(f"there is no solver {method!r}. {choices}", "solver.method")
    accepted = inspect.signature(known[method]).parameters
    if options.get("weight_decay"):
        raise InputError(
            "weight decay would move the optimum. Use `penalty: {kind: ridge, strength: ...}`.",
            f"{_OPTIONS}.weight_decay",
        )
    defaults = {"weight_decay": 0.0, "key": 0}
    defaults["learning_rate"] = _LEARNING_RATES.get(method, _USUAL_LEARNING_RATE)
    defaults = {name: value for name, value in defaults.items() if name in accepted}
    return _called(known[method], defaults | dict(options), _OPTIONS)


class _SearchesLineError(Exception):
    """An optimiser wants values of the objective, which compiled code cannot give it."""


class Updater:
    """An optimiser and its state. `evaluate` gives the value and the gradient at a position."""

    def __init__(self, optimiser: Any, evaluate: Callable[[Array], tuple[float, Array]]) -> None:
        self.optimiser, self.evaluate = optax.with_extra_args_support(optimiser), evaluate
        self.compiled: Any = jax.jit(self._update)
        self.state: Any = None

    def _update(self, gradient: Any, state: Any, position: Any, value: Any) -> Any:
        @jax.custom_jvp
        def value_at(position: jax.Array) -> jax.Array:
            return with_slope((position,), (position,))[0]

        @value_at.defjvp
        def with_slope(primals: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
            if self.compiled:
                raise _SearchesLineError
            with jax.disable_jit(False), jax.ensure_compile_time_eval():
                value, gradient = self.evaluate(np.asarray(primals[0]))
            return jnp.asarray(value), jnp.vdot(gradient, tangents[0])

        return self.optimiser.update(
            gradient, state, position, value=value, grad=gradient, value_fn=value_at
        )

    def __call__(self, position: Array, value: float, gradient: Array) -> Array:
        """Return the move that the optimiser makes."""
        with (
            jax.enable_x64(),
            jax.default_device(jax.local_devices(backend="cpu")[0]),
            blaming("the optimiser", key="solver", advice="Correct the method or its options."),
        ):
            if self.state is None:
                self.state = self.optimiser.init(jnp.asarray(position))
            arguments = (gradient, self.state, position, np.float64(value))
            try:
                update, self.state = (self.compiled or self._uncompiled)(*arguments)
            except _SearchesLineError:
                self.compiled = None
                update, self.state = self._uncompiled(*arguments)
        return np.asarray(update)

    def _uncompiled(self, *arguments: Any) -> Any:
        with jax.disable_jit():
            return self._update(*jax.tree.map(jnp.asarray, arguments))
