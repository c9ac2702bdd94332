"""What the processes of a distributed run tell each other, over JAX's own runtime.

Every process runs the same code on its own rows, and makes the same exchanges in the same order.
Only plain data are exchanged. Outside such a run there is one process, and an exchange gives back
what it was given.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

import numpy as np

from jaxlogit.errors import ConvergenceError, InputError, JaxlogitError, ProcessLostError
from jaxlogit.plain_data import from_bytes, to_bytes

T = TypeVar("T")

KEY = "solver.distributed"
_SILENT_SECONDS = 60
_ERRORS = {kind.__name__: kind for kind in (JaxlogitError, ConvergenceError, ProcessLostError)}
_together = ContextVar("together", default=False)


class _ElsewhereError(Exception):
    """Another process has failed, and all the others know it."""

    def __init__(self, error: JaxlogitError) -> None:
        self.error = error


def count() -> int:
    if not _together.get():
        return 1
    import jax

    return jax.process_count()


def index() -> int:
    if not _together.get():
        return 0
    import jax

    return jax.process_index()


def _start() -> None:
    import jax

    if jax.distributed.is_initialized():
        return
    address = os.environ.get("JAX_COORDINATOR_ADDRESS")
    numbers = [os.environ.get(f"JAX_{name}") for name in ("NUM_PROCESSES", "PROCESS_ID")]
    try:
        n_processes, process_id = (int(text) if text else None for text in numbers)
        jax.distributed.initialize(
            address,
            n_processes,
            process_id,
            # JAX would otherwise listen on every interface.
            coordinator_bind_address=os.environ.get("JAX_COORDINATOR_BIND_ADDRESS", address),
            heartbeat_timeout_seconds=_SILENT_SECONDS,
        )
    except (ValueError, RuntimeError) as error:
        raise InputError(
            f"the processes cannot find each other ({str(error).splitlines()[0].rstrip('.')}). Start "
            "them with srun or mpirun, or set JAX_COORDINATOR_ADDRESS, JAX_NUM_PROCESSES and "
            "JAX_PROCESS_ID for each.",
            KEY,
        ) from None


@contextmanager
def together() -> Iterator[None]:
    """Join the other processes. An error in any of them is then raised in all."""
    _start()
    token = _together.set(True)
    try:
        try:
            yield
            gathered(None)  # the last process to work may still fail
        except _ElsewhereError:
            raise
        except Exception as error:
            if not isinstance(error, JaxlogitError):
                error = JaxlogitError(f"process {index()} failed: {error!r}")
            _exchange(((type(error).__name__, error.message, error.key), None))
            raise
    except _ElsewhereError as elsewhere:
        raise elsewhere.error from None
    finally:
        _together.reset(token)


def _exchange(message: Any) -> list[Any]:
    from jax.errors import JaxRuntimeError
    from jax.experimental.multihost_utils import process_allgather

    data = np.frombuffer(to_bytes(message), np.uint8)
    try:
        sizes = process_allgather(np.array(divmod(len(data), 2**30), np.int32)) @ np.array(
            [2**30, 1]
        )
        # Each length of message compiles a kernel, so lengths are rounded up to a power of two.
        padded = np.pad(data, (0, max(2**12, 1 << int(sizes.max() - 1).bit_length()) - len(data)))
        parts = process_allgather(padded)
    except (JaxRuntimeError, ValueError) as error:
        reason = str(error).splitlines()[0]
        raise _ElsewhereError(
            ProcessLostError(f"another process was lost ({reason}). Run the job again.", KEY)
        ) from None
    return [from_bytes(part[:size].tobytes()) for part, size in zip(parts, sizes, strict=True)]


def gathered(item: T) -> list[T]:
    """Return every process's `item`, in the order of the processes."""
    if not _together.get():
        return [item]
    errors, items = zip(*_exchange((None, item)), strict=True)
    if any(errors):
        kind, message, key = next(filter(None, errors))
        raise _ElsewhereError(_ERRORS.get(kind, InputError)(message, key))
    return list(items)
