"""What has to be settled before JAX runs in a process, and which devices it then has."""

import atexit
import os
import sys
from typing import Any

import jax

from jaxlogit.errors import JaxlogitError

_process_with_jax: list[int] = []


def claim_jax() -> None:
    """Call this before anything that may start JAX.

    JAX's threads do not survive a fork, so in the child of a process that ran JAX it raises.
    """
    # JAX otherwise takes 75% of a card that may be shared. It reads this when it first starts.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    if not _process_with_jax:
        _process_with_jax.append(os.getpid())
    if _process_with_jax[0] != os.getpid():
        atexit.register(_leave_at_once)
        raise JaxlogitError(
            "this process was forked from one that had already fitted or scored a model, and JAX "
            "cannot run after a fork. Start workers with `multiprocessing.get_context('spawn')`, "
            "or use joblib or threads."
        )


def host_devices() -> list[Any]:
    """Return the CPU's devices, or the others where `JAX_PLATFORMS` leaves the CPU out."""
    claim_jax()
    try:
        return jax.local_devices(backend="cpu")
    except RuntimeError:
        return jax.local_devices()


def _leave_at_once() -> None:
    """End a forked child before JAX's own clean-up, which would wait for those threads too."""
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(JaxlogitError.exit_status)
