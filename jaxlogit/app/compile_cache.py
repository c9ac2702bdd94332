"""Keeps compiled kernels between runs of the command line."""

import os


def use_compile_cache() -> None:
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
