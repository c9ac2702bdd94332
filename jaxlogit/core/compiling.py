"""Compiles a kernel with the options that suit its device and its design."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import jax

from jaxlogit.likelihoods.builtin import is_built_in

# Each core sums its own chunks, so XLA's threads would only contend with them.
_ON_CPU = {"xla_disable_hlo_passes": "cpu-parallel-task-assigner"}
# The older emitters compile in two thirds of the time, but scatter slowly. Later releases of XLA
# may drop them, and refuse the option. Users' functions, which no test has seen, get the default.
_QUICK = {"xla_cpu_use_fusion_emitters": False} if jax.__version_info__ < (0, 11) else {}


def jitted(*static: int) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Return a `jit` with XLA's own options, for a function with these static arguments."""
    return partial(jax.jit, static_argnums=static)


def kernel(*donated: int) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Return a `jit` for a function whose first argument is a static job."""

    def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
        @cache
        def variant(on_cpu: bool, quick: bool) -> Callable[..., Any]:
            options = _ON_CPU | (_QUICK if quick else {}) if on_cpu else None
            return jax.jit(
                function, static_argnums=0, donate_argnums=donated, compiler_options=options
            )

        def call(job: Any, *inputs: Any) -> Any:
            quick = not job.shape.n_slots and is_built_in(job.family.likelihood)
            return variant(job.on_cpu, quick)(job, *inputs)

        return call

    return compiled
