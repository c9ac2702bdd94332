"""What the processes of a distributed run tell each other, over JAX's own runtime.

Every process runs the same code on its own rows, and makes the same exchanges in the same order.
Only plain data are exchanged. Outside such a run there is one process, and an exchange gives back
what it was given.
"""

import atexit
import itertools
import os
import signal
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any, TypeVar

import numpy as np

from jaxlogit.errors import ConvergenceError, InputError, JaxlogitError, ProcessLostError
from jaxlogit.files import stopping_cleanly
from jaxlogit.plain_data import from_bytes, to_bytes

T = TypeVar("T")

KEY = "solver.distributed"
_SILENT_SECONDS = 60
_ERRORS = {kind.__name__: kind for kind in (JaxlogitError, ConvergenceError, ProcessLostError)}
_WAKING_SECONDS = 2
_LONGEST_WAIT_MS = 2**31 - 1
_run_numbers = itertools.count()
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
    # This service would catch SIGTERM and carry on, for programs that then save a checkpoint.
    jax.config.update("jax_enable_preemption_service", False)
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


def _exit_alone(status: int) -> None:
    """Let this process end without JAX's own exit, which waits for all the others."""

    def leave() -> None:
        try:
            sys.stdout.flush()
            sys.stderr.flush()
        finally:
            os._exit(status)

    atexit.register(leave)  # the last to be registered runs first


@contextmanager
def together() -> Iterator[None]:
    """Join the other processes. An error in any of them is then raised in all.

    A process that is told to stop cleans up and ends at once, and so do the others.
    """
    _start()
    token = _together.set(True)
    try:
        with stopping_cleanly(), _sharing_stops(), _sharing_errors():
            yield
    except _ElsewhereError as elsewhere:
        if isinstance(elsewhere.error, ProcessLostError):
            _exit_alone(elsewhere.error.exit_status)
        raise elsewhere.error from None
    except SystemExit as stop:
        _exit_alone(stop.code if isinstance(stop.code, int) else 1)
        raise
    except KeyboardInterrupt:
        _exit_alone(128 + signal.SIGINT)
        raise
    finally:
        _together.reset(token)


@contextmanager
def _sharing_stops() -> Iterator[None]:
    """Pass a request to stop on to the other processes, which may be far from their next exchange.

    Each process watches a key of its own in the store of JAX's coordinator.
    """
    from jax._src.distributed import global_state
    from jax.errors import JaxRuntimeError

    store: Any = global_state.client
    run_number, ended = next(_run_numbers), threading.Event()
    keys = [f"jaxlogit/stop/{run_number}/{process}" for process in range(count())]
    own_key = keys[index()]

    def watch() -> None:
        with suppress(JaxRuntimeError):  # an exchange will report a lost coordinator
            store.blocking_key_value_get(own_key, _LONGEST_WAIT_MS)
            if not ended.is_set():
                os.kill(os.getpid(), signal.SIGTERM)

    def wake(watched_keys: list[str]) -> None:
        with suppress(JaxRuntimeError):
            for key in watched_keys:
                store.key_value_set(key, "stop", allow_overwrite=True)

    watcher, to_wake = threading.Thread(target=watch, daemon=True), [own_key]
    watcher.start()
    try:
        yield
    except (SystemExit, KeyboardInterrupt):
        to_wake = [key for key in keys if key != own_key] + [own_key]
        raise
    finally:
        ended.set()
        # A coordinator that has gone may never answer.
        threading.Thread(target=wake, args=(to_wake,), daemon=True).start()
        watcher.join(_WAKING_SECONDS)


@contextmanager
def _sharing_errors() -> Iterator[None]:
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


def _all_gather(data: bytes) -> list[bytes]:
    from jax.experimental.multihost_utils import process_allgather

    # A size travels as two halves, since JAX's integers may have only 32 bits.
    halves = process_allgather(np.array(divmod(len(data), 2**30), np.int32))
    sizes = halves @ np.array([2**30, 1])
    # Each length of message compiles a kernel, so lengths are rounded up to a power of two.
    length = max(2**12, 1 << int(sizes.max() - 1).bit_length())
    parts = process_allgather(np.frombuffer(data.ljust(length, b"\0"), np.uint8))
    return [part[:size].tobytes() for part, size in zip(parts, sizes, strict=True)]


def _exchange(message: Any) -> list[Any]:
    from jax.errors import JaxRuntimeError

    data, answer = to_bytes(message), Future[list[bytes]]()

    def wait_for_others() -> None:
        try:
            answer.set_result(_all_gather(data))
        except Exception as error:
            answer.set_exception(error)

    # Python handles no signal while its main thread waits inside JAX, so another thread waits.
    threading.Thread(target=wait_for_others, daemon=True).start()
    try:
        parts = answer.result()
    except (JaxRuntimeError, ValueError) as error:
        reason = str(error).splitlines()[0]
        raise _ElsewhereError(
            ProcessLostError(f"another process was lost ({reason}). Run the job again.", KEY)
        ) from None
    return [from_bytes(part) for part in parts]


def gathered(item: T) -> list[T]:
    """Return every process's `item`, in the order of the processes."""
    if not _together.get():
        return [item]
    errors, items = zip(*_exchange((None, item)), strict=True)
    if any(errors):
        kind, message, key = next(filter(None, errors))
        raise _ElsewhereError(_ERRORS.get(kind, InputError)(message, key))
    return list(items)
