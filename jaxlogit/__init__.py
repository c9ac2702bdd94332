"""Logit and multinomial regression in JAX.

Names load on first use, so that importing the package starts neither JAX nor pandas.
"""

import gc
import sys
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING, Any

from jaxlogit.errors import ConvergenceError, InputError, JaxlogitError
from jaxlogit.version import __version__

if TYPE_CHECKING:
    from jaxlogit import odds, plots, pure
    from jaxlogit.api.cross_validation import CrossValidation, cross_validate
    from jaxlogit.api.fitting import fit, fit_arrays
    from jaxlogit.api.penalty_paths import penalty_path
    from jaxlogit.api.screening import screen
    from jaxlogit.app.commands.compare_scores import compare
    from jaxlogit.app.commands.evaluate import evaluate
    from jaxlogit.app.run import run
    from jaxlogit.model.model import Model, load

__all__ = [
    "ConvergenceError",
    "CrossValidation",
    "InputError",
    "JaxlogitError",
    "Model",
    "__version__",
    "compare",
    "cross_validate",
    "evaluate",
    "fit",
    "fit_arrays",
    "load",
    "odds",
    "penalty_path",
    "plots",
    "pure",
    "run",
    "screen",
]

_HOMES = {
    "CrossValidation": "api.cross_validation",
    "cross_validate": "api.cross_validation",
    "Model": "model.model",
    "compare": "app.commands.compare_scores",
    "evaluate": "app.commands.evaluate",
    "fit": "api.fitting",
    "fit_arrays": "api.fitting",
    "load": "model.model",
    "penalty_path": "api.penalty_paths",
    "run": "app.run",
    "screen": "api.screening",
}


def _imported(module: str) -> ModuleType:
    # Searching the objects of JAX and pandas for cycles, as they are made, takes a tenth of the time.
    name = f"jaxlogit.{module}"
    if name in sys.modules or not gc.isenabled():
        return import_module(name)
    gc.disable()
    try:
        return import_module(name)
    finally:
        if not gc.get_freeze_count():  # this makes them old, or the first fit would search them
            gc.freeze()
            gc.unfreeze()
        gc.enable()


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(_imported(_HOMES[name]), name)
    if name in __all__:
        return _imported(name)
    raise AttributeError(f"module 'jaxlogit' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
