"""The absorbed factors of a formula: `person` and `state:year` in `y ~ x | person + state:year`."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from jaxlogit.design.formula import FORMULA, parse_factor
from jaxlogit.design.groups.syntax import outside_brackets, split_at
from jaxlogit.errors import InputError
from jaxlogit.tables.expressions import Expression, reveal

_AS_CATEGORY = re.compile(r"^(?:as\.)?factor\(")
_PART = re.compile(r"(?![\d.]+$)[\w.]+|[\w.]+\(.*\)", re.DOTALL)


@dataclass(frozen=True, eq=False)
class AbsorbedFactor:
    """A factor whose levels each get an effect. Several parts make an interaction."""

    name: str
    parts: tuple[Expression, ...]


def split_absorbed(formula: str) -> tuple[str, str]:
    """Return the text before a `|` that is outside all brackets, and the text from there on."""
    if "|" not in formula:
        return formula, ""
    place = next((start for start, _ in outside_brackets(formula, r"\|")), len(formula))
    terms = formula[:place].rstrip() if place < len(formula) else formula
    return terms, formula[len(terms) :]


def take_absorbed(
    right: str, derived: Mapping[str, Expression]
) -> tuple[str, tuple[AbsorbedFactor, ...]]:
    """Return the ordinary terms of the right side from `split_sides`, and its absorbed factors."""
    terms, rest = split_absorbed(right)
    if not rest:
        return right, ()
    _, listed, *further = split_at(rest, r"\|")
    if further or not terms or not listed:
        raise InputError(
            f"{reveal(right)!r} needs the form `x + z | person + year`: the terms, one `|`, and "
            "the factors to absorb. With no terms, write `1 | person`.",
            FORMULA,
        )
    factors: dict[frozenset[str], AbsorbedFactor] = {}
    for text in split_at(listed, r"\+"):
        parts = {p.text: p for p in (_part(code, text, derived) for code in split_at(text, "[:^]"))}
        factors.setdefault(frozenset(parts), AbsorbedFactor(":".join(parts), (*parts.values(),)))
    return terms, tuple(factors.values())


def _part(code: str, factor: str, derived: Mapping[str, Expression]) -> Expression:
    if code == "." or not _PART.fullmatch(code) or len(split_at(code, "[*/-]")) > 1:
        raise InputError(
            f"{reveal(factor)!r} cannot be absorbed. After the `|`, join columns with + and write "
            "an interaction as `state:year`. A slope for each level, as `C(state):year`, goes "
            "before the `|`.",
            FORMULA,
        )
    return parse_factor(_AS_CATEGORY.sub("C(", code), FORMULA, derived).expression


def absorbed_roles(factors: tuple[AbsorbedFactor, ...]) -> dict[str, Expression]:
    """Return the columns behind absorbed factors, as roles of a recipe."""
    return {f"absorbed {part.text}": part for factor in factors for part in factor.parts}
