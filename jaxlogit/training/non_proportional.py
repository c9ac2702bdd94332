"""The columns that `model.non_proportional` gives a coefficient at each cutpoint."""

from dataclasses import replace

import numpy as np

from jaxlogit.arrays import Array
from jaxlogit.design.encoder import Encoder, Term
from jaxlogit.design.recipe import Recipe
from jaxlogit.errors import InputError, suggest
from jaxlogit.likelihoods.family import Family
from jaxlogit.likelihoods.partial_odds import NON_PROPORTIONAL, partial_odds_of


def with_partial_odds(family: Family, recipe: Recipe) -> Family:
    """Return the family of a model whose settings may name terms that are not proportional."""
    model = recipe.settings.model
    mode = partial_odds_of(family.likelihood, family.n_classes, model.non_proportional)
    obstacles = {
        "random effects": recipe.random_terms,
        "segments": model.segments,
        "absorbed factors": recipe.absorbed,
        "`model.select`": model.select,
    }
    if mode and (present := [name for name, given in obstacles.items() if given]):
        raise InputError(
            f"this does not go with {present[0]}, for which a row has one set of cutpoints. Remove "
            "one of the two.",
            NON_PROPORTIONAL,
        )
    return replace(family, partial_odds=mode)


def _bare(factor: str) -> str:
    """Return a factor less its spaces and any `C()`, so that `g` names the term `C(g)`."""
    if factor.startswith("C(") and factor.endswith(")"):
        factor = factor[2:-1]
    return "".join(factor.replace("`", "").split())


def named_terms(encoder: Encoder, names: list[str]) -> list[Term]:
    """Return the terms that `names` stand for. An interaction may be written either way round."""
    terms = []
    for name in names:
        factors = sorted(map(_bare, name.split(":")))
        found = [t for t in encoder.terms if t.name == name] or [
            t for t in encoder.terms if sorted(map(_bare, t.factors)) == factors
        ]
        if not found:
            choices = suggest(name, [term.name for term in encoder.terms])
            raise InputError(f"the formula has no term {name!r}. {choices}", NON_PROPORTIONAL)
        terms += found
    return terms


def columns_by_predictor(encoder: Encoder, names: list[str], n_predictors: int) -> Array:
    """Say whether each predictor has each column: first the common one, then each cutpoint's."""
    varies = np.zeros(len(encoder.names), bool)
    for term in named_terms(encoder, names):
        varies[term.positions] = True
    used = np.array([~varies, *[varies] * (n_predictors - 1)])
    used[:, 0] = False  # the cutpoints are the intercepts
    return used
