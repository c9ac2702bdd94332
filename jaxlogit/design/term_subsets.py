"""A recipe and an encoder without some of the formula's terms, as selection leaves them."""

import re
from collections.abc import Collection
from copy import copy
from dataclasses import replace

from jaxlogit.design.encoder import FormulaEncoder
from jaxlogit.design.formula import Factor
from jaxlogit.design.groups.syntax import split_at
from jaxlogit.design.recipe import Recipe


def recipe_without(recipe: Recipe, names: Collection[str]) -> Recipe:
    """Return a recipe that lacks the named terms, and reads no column that only they need."""
    if not names:
        return recipe
    smaller, own = copy(recipe), recipe.formulas[""]
    terms = tuple(term for term in own.terms if ":".join(term) not in names)
    left = {factor for term in terms for factor in term}
    unused = {factor for term in own.terms for factor in term} - left
    factors = {name: factor for name, factor in own.factors.items() if name not in unused}
    smaller.formulas = recipe.formulas | {"": replace(own, terms=terms, factors=factors)}
    for formula in smaller.formulas.values():
        unused -= formula.factors.keys()
    smaller.factors = {name: f for name, f in recipe.factors.items() if name not in unused}
    smaller.unselected = tuple(names)
    vars(smaller).pop("_term_expressions", None)
    return smaller


def encoder_for(smaller: Recipe, encoder: FormulaEncoder) -> FormulaEncoder:
    """Return the encoder of fewer terms. An `isnull(x)` stays for as long as x is filled."""
    encodings = {name: encoder.encodings[name] for name in smaller.factors}
    filled = {name for encoding in encodings.values() for name in encoding.fills}
    for term, name in smaller.indicators().items():
        if name in filled and term in encoder.encodings:
            encodings[term] = encoder.encodings[term]
    return encoder.of_recipe(smaller, encodings)


def fitted_formula(recipe: Recipe) -> str:
    """Return the formula on one line. After selection it has only the terms that remain."""
    written = " ".join(recipe.settings.model.formula.split())
    if not recipe.unselected:
        return written
    terms = [
        ":".join(_as_written(recipe.factors[name]) for name in term)
        for term in recipe.formulas[""].terms
    ]
    return f"{split_at(written, '~')[0]} ~ {' + '.join(terms) or '1'}"


def _as_written(factor: Factor) -> str:
    """A column's name is quoted where it could be read as more than one word."""
    needs_quotes = factor.name == factor.expression.column and not re.fullmatch(
        r"[\w.]+", factor.name
    )
    return f"`{factor.name}`" if needs_quotes else factor.name
