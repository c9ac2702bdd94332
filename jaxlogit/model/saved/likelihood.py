"""How a saved model names its likelihood. It holds no code: only where the code is, and its hash."""

import inspect
import sys
from pathlib import Path
from typing import Any

import numpy as np

from jaxlogit.errors import InputError
from jaxlogit.likelihoods import Likelihood
from jaxlogit.likelihoods.builtin import BUILT_IN, is_built_in
from jaxlogit.likelihoods.conformance import fingerprint
from jaxlogit.likelihoods.family import Family
from jaxlogit.likelihoods.freezing import thawed
from jaxlogit.likelihoods.loading import as_likelihood, digest, load_likelihood, source_file
from jaxlogit.model.saved.format_1 import Likelihood as SavedLikelihood

_SCRIPT = "__main__"


def save_likelihood(source: str | None, family: Family) -> SavedLikelihood:
    likelihood = family.likelihood
    if is_built_in(likelihood):
        return SavedLikelihood(name=likelihood.name, source=None, sha256=None, fingerprint=None)
    sha256 = None
    if source is not None:
        place, _, name = source.rpartition(":")
        file = None if place == _SCRIPT else source_file(place)
        source = f"{file}:{name}" if place.endswith(".py") else source
        sha256 = digest(file) if file and file.is_file() else None
    values = fingerprint(Family(likelihood, family.n_classes))
    return SavedLikelihood(name=likelihood.name, source=source, sha256=sha256, fingerprint=values)


def source_of(choice: Any, likelihood: Likelihood) -> str | None:
    """Return the settings' reference, or else one to the likelihood in its function's module."""
    if is_built_in(likelihood):
        return None
    if isinstance(choice, str):
        return choice
    likelihood = thawed(likelihood)
    names = getattr(inspect.unwrap(likelihood.log_prob), "__globals__", {})
    for name, value in names.items():
        if (isinstance(value, Likelihood) and value == likelihood) or (
            value is likelihood.log_prob and Likelihood(value) == likelihood
        ):
            place = _SCRIPT if names.get("__name__") == _SCRIPT else names.get("__file__")
            place = names["__name__"] if place and names.get("__package__") else place
            return place and f"{place}:{name}"
    return None


def restore_likelihood(
    saved: SavedLikelihood, n_classes: int, model_path: Path, trust_code: bool, given: Any = None
) -> Likelihood:
    """Return the built-in, the likelihood that the caller has `given`, or the code that is named."""
    if saved.fingerprint is None:
        if given is not None and as_likelihood(given) != BUILT_IN[saved.name]:
            raise InputError(f"{model_path} is a {saved.name} model. Leave out `likelihood`.")
        return BUILT_IN[saved.name]
    if given is None:
        likelihood = _named_code(saved, model_path, trust_code)
    else:
        likelihood = load_likelihood(given) if isinstance(given, str) else as_likelihood(given)
    values = fingerprint(Family(likelihood, n_classes))
    if len(values) != len(saved.fingerprint) or not np.allclose(values, saved.fingerprint, 1e-9):
        raise InputError(
            f"the likelihood {likelihood.name!r} gives other values than the one that {model_path} "
            "was fitted with. Use that one, or fit again."
        )
    return likelihood


def _named_code(saved: SavedLikelihood, model_path: Path, trust_code: bool) -> Likelihood:
    place, _, name = (saved.source or "").rpartition(":")
    # A script is never run again, but the one that is running now may hold the likelihood.
    running = trust_code and place == _SCRIPT and hasattr(sys.modules[_SCRIPT], name)
    if running:
        return load_likelihood(f"{place}:{name}")
    if saved.sha256 is None:
        raise InputError(
            f"{model_path} was fitted with {saved.name!r}, a likelihood that has no file of its "
            "own. Pass it in, as in `jaxlogit.load(path, likelihood=...)`."
        )
    if not trust_code:
        raise InputError(
            f"{model_path} names the Python code {saved.source!r}, and loading it would run that "
            "code. If you trust it, add `--trust-code`, or `trust_code=True` in Python."
        )
    file = source_file(place)
    if file and place.endswith(".py") and not file.is_file():  # it may have moved with the model
        file = model_path.parent / file.name
        place = str(file)
    if not file or not file.is_file():
        raise InputError(
            f"{model_path} needs the likelihood {saved.source!r}, which is not there. Install the "
            "module, or put the file back or beside the model."
        )
    if digest(file) != saved.sha256:
        raise InputError(
            f"{file} has changed since {model_path} was saved, so it was not run. Restore the "
            "file, or fit again."
        )
    return load_likelihood(f"{place}:{name}")
