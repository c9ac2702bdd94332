"""The settings that absorbed factors rule out, and those that need them."""

from collections.abc import Iterator

from jaxlogit.errors import InputError
from jaxlogit.settings import Settings

_AS_DUMMIES = "write the factors as `C(name)` and remove the `|`"
_CORRECTION = "model.bias_correction"


def check_absorbed_settings(settings: Settings, n_factors: int) -> None:
    """Refuse what does not go with a formula that absorbs this many factors."""
    faults = _with_factors(settings, n_factors) if n_factors else _without_factors(settings)
    if fault := next(faults, None):
        raise fault


def _without_factors(settings: Settings) -> Iterator[InputError]:
    message = "this applies to absorbed factors. Write them after a `|`, as in `y ~ x | person`."
    if settings.model.bias_correction:
        yield InputError(message, _CORRECTION)
    if settings.model.new_levels != "empty":
        yield InputError(message, "model.new_levels")


def _with_factors(settings: Settings, n_factors: int) -> Iterator[InputError]:
    model, solver = settings.model, settings.solver
    if model.penalty:
        yield InputError(
            "absorbed effects are fitted by maximum likelihood, with no penalty. Remove it, or "
            f"{_AS_DUMMIES}. Against the bias of short panels, set `bias_correction: true`.",
            "model.penalty",
        )
    if model.bounds:
        yield InputError(
            f"a fit with absorbed factors takes no bounds. Remove them, or {_AS_DUMMIES}.",
            "model.bounds",
        )
    if model.segments:
        yield InputError(
            "segments and absorbed effects are two models of how units differ, and are not fitted "
            "together. Keep one of the two.",
            "model.segments",
        )
    if settings.scorecard:
        yield InputError(
            f"a card has no points for absorbed levels. Remove it, or {_AS_DUMMIES}.", "scorecard"
        )
    if model.event_rate:
        yield InputError(
            "this moves the intercept, and a model with absorbed factors has none. Remove it, or "
            f"{_AS_DUMMIES}.",
            "model.event_rate",
        )
    if solver.name not in ("auto", "newton"):
        yield InputError(
            "absorbed effects are fitted by Newton's method. Use `method: auto`.", "solver.method"
        )
    if solver.device == "gpu":
        yield InputError(
            "absorbed effects are fitted on the CPU. Use `device: auto`.", "solver.device"
        )
    if solver.distributed:
        yield InputError(
            "absorbed effects link the rows of all files, so one machine has to hold them. Remove "
            "this key.",
            "solver.distributed",
        )
    if model.bias_correction:
        yield from _with_correction(settings, n_factors)


def _with_correction(settings: Settings, n_factors: int) -> Iterator[InputError]:
    if n_factors > 2:
        yield InputError(
            f"the correction is known for one or two absorbed factors, and the formula has "
            f"{n_factors}. Write a factor of few levels, such as the year, as `C(name)` before "
            "the `|`.",
            _CORRECTION,
        )
    if settings.model.sampled:
        yield InputError(
            "the correction takes the likelihood to be that of the data, and with sampling weights "
            "it is not. Remove it, or the weights.",
            _CORRECTION,
        )
    if settings.inference.covariance == "bootstrap":
        yield InputError(
            "a level that a draw repeats has no less bias, but would be corrected as if it had. Use "
            "`covariance: cluster` with the bias correction.",
            "inference.covariance",
        )
    if settings.inference.intervals == "profile":
        yield InputError(
            "corrected estimates are not at the likelihood's maximum, so they have no profile. Use "
            "`intervals: wald`.",
            "inference.intervals",
        )
