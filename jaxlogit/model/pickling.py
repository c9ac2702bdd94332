"""A fit's result as bytes that another Python process can restore."""

import sys
from dataclasses import replace

from jaxlogit.inference.result import FitResult
from jaxlogit.likelihoods.loading import USER_MODULE_PREFIX


def pickled(result: FitResult) -> bytes:
    """Leave out the training rows, and include any function that cannot be imported by name."""
    import cloudpickle  # pickle alone refuses lambdas, closures and optax's optimisers

    for name, module in list(sys.modules.items()):
        if name.startswith(USER_MODULE_PREFIX):  # no other process has run these files
            cloudpickle.register_pickle_by_value(module)
    return cloudpickle.dumps(_without_rows(result))


def _without_rows(result: FitResult) -> FitResult:
    copies = tuple(map(_without_rows, result.copies))
    return replace(result, training=None, rows_checksum=None, copies=copies)
