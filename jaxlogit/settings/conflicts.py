"""The settings that do not go together. They are checked before any row is read."""

from collections.abc import Callable
from typing import NamedTuple

from jaxlogit.errors import InputError
from jaxlogit.settings import Settings
from jaxlogit.settings.sampling_conflicts import check_survey

_Test = Callable[[Settings], object]


class _Request(NamedTuple):
    """Something that a setting asks for."""

    key: str
    words: str
    is_made: _Test


class _Obstacle(NamedTuple):
    """Something that rules out some requests. `{}` in the message stands for one of those."""

    is_present: _Test
    message: str


def _covariance(settings: Settings) -> str:
    return settings.inference.covariance


_FIRTH = _Request("model.penalty", "Firth's penalty", lambda s: s.model.firth)
_ROBUST = _Request(
    "inference.covariance", "standard errors", lambda s: _covariance(s) not in ("model", "none")
)
_BOOTSTRAP = _Request(
    "inference.covariance", "the bootstrap", lambda s: _covariance(s) == "bootstrap"
)
_INTERVALS = _Request("inference.intervals", "intervals", lambda s: s.inference.intervals)
_PROFILE = _Request(
    "inference.intervals", "a profile interval", lambda s: s.inference.intervals == "profile"
)
_TESTS = _Request("inference.term_tests", "tests", lambda s: s.inference.term_tests)
_DIAGNOSTICS = _Request(
    "inference.diagnostics", "leverage or variance inflation", lambda s: s.inference.diagnostics
)
_EFFECTS = _Request("inference.effects", "effects", lambda s: s.inference.effects)
_SUBGROUPS = _Request("inference", "subgroups", lambda s: s.inference.by or s.inference.at)
_MINIBATCHES = _Request("solver.batch_size", "minibatches", lambda s: s.solver.batch_size)

_SELECTION = _Request("model.select", "selection by AIC or BIC", lambda s: s.model.select)

_SELECTED = _Obstacle(
    _SELECTION.is_made,
    "the rows that chose the terms can give no valid {} for them. Remove this, or `model.select`.",
)
_CONSTRAINED = _Obstacle(
    lambda s: s.model.penalty or s.model.bounds,
    "{} counts free parameters, and with a penalty or bounds they are not free. Remove one of the two.",
)
_SAMPLED = _Obstacle(
    lambda s: s.model.sampled,
    "{} takes the likelihood to be that of the data, and with sampling weights it is not. Remove "
    "it, or the weights.",
)
_UNSCALED = _Obstacle(
    _SAMPLED.is_present,
    "{} depends on the scale of the weights, which for sampling weights is arbitrary. Remove the "
    "penalty or the weights.",
)
_DOUBTED = _Obstacle(
    _ROBUST.is_made,
    "{} takes the likelihood to be that of the data, and with `covariance: {covariance}` it is not "
    "taken to be. Use `intervals: wald`.",
)
_SHRUNK = _Obstacle(
    lambda s: s.model.shrunk,
    "the {penalty} penalty biases the estimates on purpose, so they have no valid {}. Remove the "
    "penalty, or use `penalty: firth`.",
)
_BOUNDED = _Obstacle(
    lambda s: s.model.bounds,
    "the theory behind {} is not valid where an estimate may rest on a bound. Remove "
    "`model.bounds`, or do without.",
)
_NO_COVARIANCE = _Obstacle(
    lambda s: _covariance(s) == "none",
    "with `covariance: none` there are no {}. Choose a covariance.",
)
_ALL_ROWS_AT_ONCE = _Obstacle(
    _FIRTH.is_made, "Firth's penalty depends on all rows at once, so it has no {}. Remove this."
)
_DISTRIBUTED = _Obstacle(
    lambda s: s.solver.distributed,
    "a distributed run cannot do this: it shares sums between machines, which is not enough for {}. "
    "Remove it, or use one machine.",
)

_CONFLICTS = {
    _FIRTH: [_UNSCALED],
    _ROBUST: [_SHRUNK],
    _BOOTSTRAP: [_BOUNDED, _DISTRIBUTED],
    _SELECTION: [_SAMPLED, _CONSTRAINED],
    _INTERVALS: [_SELECTED, _SHRUNK, _NO_COVARIANCE],
    _PROFILE: [_BOUNDED, _SAMPLED, _DOUBTED],
    _TESTS: [_SELECTED, _SHRUNK, _BOUNDED, _NO_COVARIANCE],
    _DIAGNOSTICS: [_SHRUNK, _DISTRIBUTED],
    _EFFECTS: [_DISTRIBUTED],
    _SUBGROUPS: [_DISTRIBUTED],
    _MINIBATCHES: [_ALL_ROWS_AT_ONCE, _DISTRIBUTED],
}


def _check(settings: Settings, request: _Request, key: str | None) -> None:
    for obstacle in _CONFLICTS[request]:
        if obstacle.is_present(settings):
            penalty = settings.model.penalty and settings.model.penalty.kind
            names = {"penalty": penalty, "covariance": _covariance(settings)}
            raise InputError(obstacle.message.format(request.words, **names), key)


def check_conflicts(settings: Settings) -> None:
    """Refuse the first setting that another rules out."""
    check_survey(settings)
    for request in _CONFLICTS:
        if request.is_made(settings):
            _check(settings, request, request.key)


def check_tests_allowed(settings: Settings) -> None:
    """Refuse tests of terms, or between models, that are asked of a fit with these settings."""
    _check(settings, _TESTS, None)
