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
from jaxlogit.runtime import host_devices

_OPTIONS = "solver.options"
# Those of optax and optax.contrib that reach an optimum with the defaults below. The others need more
# than a gradient (sophia, dpsgd) or add noise that keeps them from settling (noisy_sgd).
OPTIMISERS = (
    *("adam", "sgd", "rmsprop", "adagrad", "lion", "acprop", "adabelief", "adadelta", "adafactor"),
    *("adamax", "adamaxw", "adamw", "adan", "ademamix", "adopt", "amsgrad", "cocob"),
    *("dadapt_adamw", "dog", "dowg", "fromage", "galore", "lamb", "lars", "madgrad", "momo"),
    *("momo_adam", "muon", "nadam", "nadamw", "novograd", "optimistic_adam", "optimistic_adam_v2"),
    *("optimistic_gradient_descent", "polyak_sgd", "prodigy", "radam", "rprop"),
    *("schedule_free_adamw", "schedule_free_sgd", "sign_sgd", "signum", "simplified_ademamix"),
    *("sm3", "yogi"),
)
# In scaled coordinates the curvature is about 1, and the optimum about 1 away.
_LEARNING_RATES = {"sgd": 0.5, "adagrad": 0.5, "adadelta": 3.0, "lars": 30.0}
# These find their own step length, which the learning rate only multiplies.
_LEARNING_RATES |= dict.fromkeys(("dadapt_adamw", "dog", "dowg", "prodigy"), 1.0)
_LEARNING_RATES["schedule_free_sgd"] = 1.0
_USUAL_LEARNING_RATE = 0.05
_WEIGHT_DECAYS = ("weight_decay", "weight_decay_rate", "adam_weight_decay")


def offered_optimisers() -> dict[str, Callable[..., Any]]:
    """Return those of `OPTIMISERS` that the installed optax has."""
    found = vars(optax.contrib) | vars(optax)
    return {name: found[name] for name in OPTIMISERS if name in found}


def _schedules() -> dict[str, Callable[..., Any]]:
    return {
        name.removesuffix("_schedule"): function
        for name, function in vars(optax.schedules).items()
        if inspect.isfunction(function) and not name.startswith("_")
    }


def _called(name: str, factory: Callable[..., Any], options: Mapping[str, Any], key: str) -> Any:
    accepted, arguments = inspect.signature(factory).parameters, {}
    for option, value in options.items():
        if option not in accepted:
            message = f"{name} has no such option. {suggest(str(option), accepted)}"
            raise InputError(message, f"{key}.{option}")
        arguments[option] = _argument(value, accepted[option], f"{key}.{option}")
    with blaming(f"optax.{name}", key=key, advice="Correct the options."):
        return factory(**arguments)


def _argument(value: Any, parameter: inspect.Parameter, key: str) -> Any:
    """Return an option as optax takes it. Python would take any text as true, and true as 1."""
    if parameter.name.endswith("mask"):  # a truth value, or a function or a tree of them
        return value
    if isinstance(parameter.default, bool):
        if value not in (True, False):
            raise InputError(f"this should be true or false, not {value!r}.", key)
        return bool(value)
    if isinstance(value, bool):
        raise InputError("this is not an option that is true or false. Give a number.", key)
    return _with_schedules(value, key)


def _with_schedules(value: Any, key: str) -> Any:
    """Return a value with each `{schedule: NAME, ...}` in it as that schedule."""
    if isinstance(value, list):
        return [_with_schedules(item, key) for item in value]
    if not isinstance(value, Mapping) or "schedule" not in value:
        return value
    schedules, options = _schedules(), dict(value)
    name = str(options.pop("schedule")).removesuffix("_schedule")
    if name not in schedules:
        raise InputError(f"optax has no schedule {name!r}. {suggest(name, schedules)}", key)
    return _called(schedules[name].__name__, schedules[name], options, key)


def make_optimiser(method: Any, options: Mapping[str, Any]) -> Any:
    """Return the optimiser that `method` names, or is."""
    if not isinstance(method, str):
        return method
    offered = offered_optimisers()
    if method not in offered:
        choices = suggest(method, ["auto", "newton", "lbfgs", *offered])
        raise InputError(f"there is no solver {method!r}. {choices}", "solver.method")
    if decay := next((name for name in _WEIGHT_DECAYS if options.get(name)), None):
        raise InputError(
            "weight decay would move the optimum. Use `penalty: {kind: ridge, strength: ...}`.",
            f"{_OPTIONS}.{decay}",
        )
    learning_rate = _LEARNING_RATES.get(method, _USUAL_LEARNING_RATE)
    defaults = {"weight_decay": 0.0, "learning_rate": learning_rate}
    if method == "ademamix":  # its usual memory, of 10,000 steps, is longer than a whole fit
        defaults["b3"] = 0.99
    accepted = inspect.signature(offered[method]).parameters
    defaults = {name: value for name, value in defaults.items() if name in accepted}
    return _called(method, offered[method], defaults | dict(options), _OPTIONS)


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
            jax.default_device(host_devices()[0]),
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
