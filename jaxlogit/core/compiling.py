"""Compiles kernels, with the options that suit their device, and keeps a bounded number of them.

`jax.jit` alone would keep every shape for good. Each takes megabytes and over a hundred memory
mappings, and a process that runs out of those crashes.
"""

from collections.abc import Callable, Iterator
from dataclasses import fields, is_dataclass
from functools import partial, wraps
from threading import Lock
from types import FunctionType
from typing import Any

import jax

from jaxlogit.core import kernel_store
from jaxlogit.likelihoods.builtin import is_built_in

Kernel = Callable[..., Any]

MOST_KERNELS = 100
# Each core sums its own chunks, so XLA's threads would only contend with them.
_ON_CPU = {"xla_disable_hlo_passes": "cpu-parallel-task-assigner"}
# The older emitters compile in two thirds of the time, but scatter slowly. Later releases of XLA
# may drop them, and refuse the option. Users' functions, which no test has seen, get the default.
_QUICK = {"xla_cpu_use_fusion_emitters": False} if jax.__version_info__ < (0, 11) else {}
# The library that XLA hands sums to is slow on those of a few members.
_OWN_LOOPS = {"xla_cpu_experimental_ynn_fusion_type": ""} if _QUICK else {}


class _Slot:
    """The place of one kernel. A second thread that wants it waits for the first to compile it."""

    def __init__(self) -> None:
        self.lock = Lock()
        self.kernel: Kernel | None = None


_slots: dict[Any, _Slot] = {}
"""The one that was used longest ago comes first."""
_slots_lock = Lock()


def _slot(key: Any) -> _Slot:
    with _slots_lock:
        known = _slots.pop(key, None)
        slot = _slots[key] = known or _Slot()
        if len(_slots) > MOST_KERNELS:
            del _slots[next(iter(_slots))]
    return slot


def _device_of(leaves: list[Any]) -> Any:
    for leaf in leaves:
        if isinstance(leaf, jax.Array):
            return leaf.device
    return jax.default_device.value or jax.local_devices()[0]


def _words(value: Any) -> Iterator[str | None]:
    """Describe a static argument alike in every process. None stands for code that is not ours."""
    if is_dataclass(value):
        value = (type(value).__name__, *(getattr(value, field.name) for field in fields(value)))
    if isinstance(value, tuple):
        yield "("
        for item in value:
            yield from _words(item)
        yield ")"
    elif isinstance(value, FunctionType) and value.__module__.startswith("jaxlogit."):
        yield None if value.__closure__ else f"{value.__module__}.{value.__qualname__}"
    else:
        yield repr(value) if isinstance(value, str | int | float | range | None) else None


def _compiled(jitted_function: Any, inputs: tuple[Any, ...], device: Any, identity: Any) -> Kernel:
    """Return the kernel from the disk if it is there, and otherwise compile it and put it there."""
    if getattr(device, "platform", None) != "cpu" or not (home := kernel_store.folder()):
        return jitted_function
    words, lowered = list(_words(identity)), None
    if None in words:  # only tracing shows what a user's function computes
        lowered = jitted_function.lower(*inputs)
        words.append(lowered.as_text())
        if "callback" in str(words[-1]):  # which points into this process
            return jitted_function
    path = kernel_store.entry(home, repr(words))
    if (compiled := kernel_store.load(path, device)) is None:
        compiled = (lowered or jitted_function.lower(*inputs)).compile()
        kernel_store.store(path, compiled)
    return compiled


def _call(
    function: Kernel,
    static: tuple[Any, ...],
    inputs: tuple[Any, ...],
    donated: tuple[int, ...] = (),
    options_of: Callable[..., dict[str, Any] | None] = lambda *_: None,
) -> Any:
    leaves, structure = jax.tree.flatten(inputs)
    shapes, device = tuple((leaf.shape, leaf.dtype) for leaf in leaves), _device_of(leaves)
    precision = jax.enable_x64.value, jax.default_matmul_precision.value
    slot = _slot((function, static, structure, shapes, device, precision))
    if slot.kernel is None:
        with slot.lock:
            if slot.kernel is None:
                # JAX's caches hold what it compiles for as long as this new function lives.
                own, options = partial(function, *static), options_of(*static)
                jitted_function = jax.jit(own, donate_argnums=donated, compiler_options=options)
                arguments = f"{structure} {shapes} {device} {precision} {donated} {options}"
                slot.kernel = _compiled(
                    jitted_function, inputs, device, (function, static, arguments)
                )
    return slot.kernel(*inputs)


def jitted(*static: int) -> Callable[[Kernel], Kernel]:
    """Return a `jit` with XLA's own options, for a function whose first arguments are static."""
    count = len(static)
    return lambda function: lambda *given: _call(function, given[:count], given[count:])


def _options_of_family(family: Any, *static: Any) -> dict[str, Any]:
    return _ON_CPU | _QUICK | _OWN_LOOPS if is_built_in(family.likelihood) else _ON_CPU


def elementwise(*static: int) -> Callable[[Kernel], Kernel]:
    """As `jitted`, for a kernel of a family that each core calls on blocks of its own."""
    count = len(static)
    return lambda function: (
        lambda *given: _call(function, given[:count], given[count:], (), _options_of_family)
    )


def _options_of_job(job: Any) -> dict[str, Any] | None:
    if not job.on_cpu:
        return None
    quick = not job.shape.n_slots and is_built_in(job.family.likelihood)
    return _ON_CPU | _QUICK if quick else _ON_CPU


def kernel(*donated: int) -> Callable[[Kernel], Kernel]:
    """Return a `jit` for a function whose first argument is a static job."""
    among_inputs = tuple(place - 1 for place in donated)
    return lambda function: wraps(function)(
        lambda job, *inputs: _call(function, (job,), inputs, among_inputs, _options_of_job)
    )
