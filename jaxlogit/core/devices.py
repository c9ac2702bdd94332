"""Which device runs a fit, and the threads that feed it."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

import jax
import numpy as np

from jaxlogit.errors import InputError
from jaxlogit.forks import claim_jax
from jaxlogit.threads import n_cores, parallel_map

T = TypeVar("T")
R = TypeVar("R")

# Below this many multiply-adds for one Hessian, a GPU's longer compilation is never won back.
_GPU_WORTH = 2e9


@dataclass(frozen=True)
class Placement:
    """The devices that share a fit's rows."""

    devices: tuple[Any, ...]

    @property
    def on_cpu(self) -> bool:
        return bool(self.devices[0].platform == "cpu")

    @property
    def workers(self) -> int:
        """How many chunks are summed at once. One core on its own chunk beats XLA's threads."""
        per_device = max(1, n_cores() // len(self.devices)) if self.on_cpu else 1
        return len(self.devices) * per_device

    @property
    def name(self) -> str:
        kind = "cpu" if self.on_cpu else f"gpu ({self.devices[0].device_kind})"
        return kind if len(self.devices) == 1 else f"{len(self.devices)} x {kind}"

    def room(self) -> float:
        """Return the bytes of rows that may stay on the devices; the rest are sent on each pass."""
        stats = None if self.on_cpu else self.devices[0].memory_stats()
        if not stats:
            return float("inf")
        return 0.7 * (stats["bytes_limit"] - stats["bytes_in_use"]) * len(self.devices)


def place(choice: str, work: float, data: Any = None) -> Placement:
    """Choose devices for `work` multiply-adds a Hessian. Data on a GPU are fitted where they are."""
    claim_jax()
    # JAX otherwise takes 75% of a card that may be shared. It reads this when it first starts.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    if choice != "cpu" and on_accelerator(data):
        return Placement((min(data.devices(), key=lambda device: device.id),))
    if choice == "gpu" or (choice == "auto" and work >= _GPU_WORTH):
        if gpus := _gpus():
            return Placement(gpus)
        if choice == "gpu":
            raise InputError(
                "JAX finds no GPU. Install jaxlogit's `cuda` extra, or use `device: cpu`.",
                "solver.device",
            )
    return Placement(tuple(jax.local_devices(backend="cpu")))


def on_accelerator(array: Any) -> bool:
    return isinstance(array, jax.Array) and next(iter(array.devices())).platform != "cpu"


def _gpus() -> tuple[Any, ...]:
    try:
        return tuple(jax.local_devices(backend="gpu"))
    except RuntimeError:
        return ()


def in_threads(function: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """Map over `items` on all cores, in float64 mode, which JAX keeps for each thread apart."""

    def call(item: T) -> R:
        with jax.enable_x64():
            return function(item)

    items = list(items)
    return [call(items[0])] if len(items) == 1 else list(parallel_map(call, items, len(items)))


def to_host(array: Any) -> np.ndarray:
    """Return an array as NumPy. From a GPU, pinned memory is several times quicker."""
    if on_accelerator(array) and array.nbytes > 2**20:
        array = jax.device_put(array, array.sharding.with_memory_kind("pinned_host"))
    return np.asarray(array)


@contextmanager
def on_host() -> Iterator[None]:
    """Run JAX on the CPU and in float64, as small work on the host's own arrays needs."""
    with jax.enable_x64(), jax.default_device(place("cpu", 0).devices[0]):
        yield
