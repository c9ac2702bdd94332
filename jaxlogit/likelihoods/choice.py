"""Which likelihood the settings choose, and which keys go with it."""

from typing import Any

from jaxlogit.errors import InputError, counted, listing, suggest
from jaxlogit.likelihoods import Likelihood, logit, multinomial
from jaxlogit.likelihoods.builtin import BUILT_IN, symmetric_multinomial
from jaxlogit.likelihoods.loading import as_likelihood, load_likelihood
from jaxlogit.likelihoods.nested import is_nested, nested_logit
from jaxlogit.likelihoods.record import KEY
from jaxlogit.likelihoods.responses import response_of
from jaxlogit.likelihoods.units import unit_of
from jaxlogit.settings import ModelSettings


def chosen_likelihood(model: ModelSettings) -> Likelihood | None:
    """Return the likelihood that the settings name, if they name one."""
    choice: Any = model.likelihood
    if choice is None:
        return None
    if callable(choice):
        return as_likelihood(choice)
    if isinstance(choice, str) and ":" in choice:
        return load_likelihood(choice)
    if not isinstance(choice, str) or choice not in BUILT_IN:
        raise InputError(
            f"there is no likelihood {choice!r}. {suggest(str(choice), BUILT_IN)} One of your own "
            "is named as `file.py:name` or `module:name`.",
            KEY,
        )
    return with_nests(BUILT_IN[choice], model)


def estimated_nests(model: ModelSettings) -> dict[str, list[str]]:
    """Return the nests that have a dissimilarity. An alternative in a nest of one stands alone."""
    return {name: members for name, members in (model.nests or {}).items() if len(members) > 1}


def with_nests(likelihood: Likelihood, model: ModelSettings) -> Likelihood:
    """Give a nested logit the dissimilarities of the settings' nests."""
    return nested_logit(estimated_nests(model)) if is_nested(likelihood) else likelihood


def as_penalised(likelihood: Likelihood, model: ModelSettings) -> Likelihood:
    """A shrunk multinomial gives each class coefficients, so that no baseline is favoured."""
    return symmetric_multinomial if model.shrunk and likelihood == multinomial else likelihood


def takes_firth(likelihood: Likelihood) -> bool:
    return likelihood in (logit, multinomial)


def _refuse_keys(model: ModelSettings, likelihood: Likelihood, why: str, *keys: str) -> None:
    for key in keys:
        if getattr(model, key) is not None:
            raise InputError(
                f"this key does not apply to the {likelihood.name} likelihood{why}. Remove it.",
                f"model.{key}",
            )


def _check_choice_keys(model: ModelSettings, likelihood: Likelihood) -> None:
    if not is_nested(likelihood):
        _refuse_keys(model, likelihood, " (it is for `likelihood: nested`)", "nests")
    if not likelihood.relative or likelihood.outcomes != "binary":
        why = " (it is for `likelihood: conditional` or `nested`)"
        _refuse_keys(model, likelihood, why, "alternative", "available")
    if not likelihood.relative:
        _refuse_keys(model, likelihood, " (it is for matched sets)", "characteristics")
    if model.alternative is None and (model.available or is_nested(likelihood)):
        raise InputError(
            f"{'`available`' if model.available else 'a nested logit'} needs the column that names "
            "each row's alternative. Add `alternative: COLUMN`.",
            "model.alternative",
        )
    if is_nested(likelihood):
        _check_nests(model)


def _check_nests(model: ModelSettings) -> None:
    if not estimated_nests(model):
        raise InputError(
            "a nested logit needs a nest of two or more alternatives, as in "
            "`nests: {ground: [train, bus, car]}`.",
            "model.nests",
        )
    homes: dict[str, str] = {}
    for nest, members in (model.nests or {}).items():
        for name in members:
            if name in homes:
                raise InputError(
                    f"{name!r} is in the nest {homes[name]!r} already. List an alternative once.",
                    f"model.nests.{nest}",
                )
            homes[name] = nest


def check_keys(model: ModelSettings, likelihood: Likelihood) -> None:
    """Refuse the keys that the likelihood would ignore, and ask for those that it needs."""
    name = likelihood.name
    unit = unit_of(likelihood)
    unit.require_column(model.group)
    for why, keys in (unit.unused_keys, response_of(likelihood, bool(model.trials)).unused_keys):
        _refuse_keys(model, likelihood, why, *keys)
    _check_choice_keys(model, likelihood)
    if likelihood.per_class:
        _refuse_keys(model, likelihood, ", which has a predictor for each class", "offset")
    if likelihood.symmetric and not model.shrunk:
        raise InputError("only a penalty identifies a symmetric likelihood. Add one.", KEY)
    if model.firth and not takes_firth(likelihood):
        raise InputError(
            f"Firth's penalty is for logit and multinomial models, not {name}. Use "
            "`penalty: {kind: ridge, strength: cv}`.",
            "model.penalty",
        )
    wanted = likelihood.predictors
    if unknown := [name for name in model.predictors if name not in wanted]:
        extra = unknown[0]
        raise InputError(
            f"the {name} likelihood has no predictor {extra!r}. "
            + (suggest(extra, wanted) or "Remove it."),
            f"model.predictors.{extra}",
        )
    if lacking := [name for name in wanted if name not in model.predictors]:
        absent = lacking[0]
        raise InputError(
            f"the {name} likelihood needs a formula for {absent!r}, as in "
            f"`predictors: {{{absent}: '~ z'}}`.",
            "model.predictors",
        )
    columns = () if is_nested(likelihood) else likelihood.columns  # nests come from `model.nests`
    if len(model.columns) != len(columns):
        reads = f" ({listing(columns)})" if columns else ""
        raise InputError(
            f"the {name} likelihood reads {counted(len(columns), 'further column')}"
            f"{reads}, and this lists {len(model.columns)}. List one for each, in that order.",
            "model.columns",
        )
