"""Which device runs a fit, and the threads that feed it."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, TypeVar

import jax
import numpy as np

from jaxlogit.errors import InputError
from jaxlogit.runtime import claim_jax, host_devices
from jaxlogit.threads import n_cores, parallel_map

T = TypeVar("T")
R = TypeVar("R")

# Below this many multiply-adds for one Hessian, a GPU's longer compilation is never won back.
_GPU_WORTH = 2e9
# Of a card's free memory. What is left is for sums, and for chunks on their way.
_SHARE_FOR_ROWS, _SHARE_FOR_SCRATCH = 0.7, 0.15
_LEAST_SCRATCH, _MOST_SCRATCH = 2**24, 2**33


@dataclass(frozen=True)
class Placement:
    """The devices that share a fit's rows."""

    devices: tuple[Any, ...]
    scratch_bytes: int = field(init=False)
    """What a kernel's temporary arrays may take on a GPU, by the memory that is free at the start."""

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

    def _free_bytes(self) -> float:
        stats = None if self.on_cpu else self.devices[0].memory_stats()
        return stats["bytes_limit"] - stats["bytes_in_use"] if stats else float("inf")

    def room(self) -> float:
        """Return the bytes of rows that may stay on the devices; the rest are sent on each pass."""
        return _SHARE_FOR_ROWS * self._free_bytes() * len(self.devices)

    def __post_init__(self) -> None:
        allowed = np.clip(_SHARE_FOR_SCRATCH * self._free_bytes(), _LEAST_SCRATCH, _MOST_SCRATCH)
        # With a power of two, a little more or less free memory compiles no new kernel.
        object.__setattr__(self, "scratch_bytes", 1 << int(allowed).bit_length() - 1)


def place(choice: str, work: float, data: Any = None) -> Placement:
    """Choose devices for `work` multiply-adds a Hessian. Data on a GPU are fitted where they are."""
    claim_jax()

    if choice != "cpu" and on_accelerator(data):
        return Placement(tuple(sorted(data.devices(), key=lambda device: device.id)))
    if choice == "gpu" or (choice == "auto" and work >= _GPU_WORTH):
        if gpus := _gpus():
            return Placement(gpus)
        if choice == "gpu":
            raise InputError(
                "JAX finds no GPU. Install jaxlogit's `cuda` extra, or use `device: cpu`.",
                "solver.device",
            )
    return Placement(tuple(host_devices()))


def on_accelerator(array: Any) -> bool:
    return isinstance(array, jax.Array) and next(iter(array.devices())).platform != "cpu"


def is_read_in_place(matrix: Any) -> bool:
    """Say whether a matrix lies whole on one GPU, so that chunks can be windows on it."""
    return on_accelerator(matrix) and len(matrix.devices()) == 1


def rows_of_shards(matrix: jax.Array, rows: slice) -> np.ndarray:
    """Return some rows of a matrix that is spread over devices, moving none of its other rows."""
    result = np.empty((rows.stop - rows.start, matrix.shape[1]), matrix.dtype)
    for shard in matrix.addressable_shards:
        first, stop, _ = shard.index[0].indices(len(matrix))
        low, high = max(first, rows.start), min(stop, rows.stop)
        if low < high and not shard.replica_id:
            part = jax.lax.dynamic_slice_in_dim(shard.data, low - first, high - low)
            result[low - rows.start : high - rows.start, shard.index[1]] = to_host(part)
    return result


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
    with jax.enable_x64(), jax.default_device(host_devices()[0]):
        yield
