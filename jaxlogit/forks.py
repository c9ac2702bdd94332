"""JAX's threads do not survive a fork, so a child that used JAX would wait for them for ever."""

import atexit
import os
import sys

from jaxlogit.errors import JaxlogitError

_process_with_jax: list[int] = []


def claim_jax() -> None:
    """Note that this process runs JAX, or raise if it is a fork of one that already did."""
    if not _process_with_jax:
        _process_with_jax.append(os.getpid())
    if _process_with_jax[0] != os.getpid():
        atexit.register(_leave_at_once)
        raise JaxlogitError(
            "this process was forked from one that had already fitted or scored a model, and JAX "
            "cannot run after a fork. Start workers with `multiprocessing.get_context('spawn')`, "
            "or use joblib or threads."
        )


def _leave_at_once() -> None:
    """End a forked child before JAX's own clean-up, which would wait for those threads too."""
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(JaxlogitError.exit_status)
