"""The random terms of a formula, in lme4's notation: `(1 + x | clinic)`."""

from collections.abc import Mapping
from dataclasses import dataclass

from jaxlogit.design.formula import FORMULA, Formula, parse_factor, parse_formula
from jaxlogit.design.groups.syntax import outside_brackets, split_at
from jaxlogit.errors import InputError
from jaxlogit.tables.expressions import Expression, reveal


@dataclass(frozen=True, eq=False)
class RandomTerm:
    """Coefficients that vary between the levels of one grouping factor."""

    key: str
    """The name of its formula among the recipe's."""
    formula: Formula
    parts: tuple[Expression, ...]
    """The columns whose combinations are the factor's levels."""
    factor: str
    independent: bool
    """It was written with `||`."""


def is_random(key: str) -> bool:
    """Say whether one of a recipe's formulas is that of a random term."""
    return key.startswith("|")


def _sides(term: str) -> tuple[str, str, str] | None:
    """Return the two sides of a term that is wholly `(... | ...)`, with the bar between them."""
    if not (term.startswith("(") and term.endswith(")")):
        return None
    inside = term[1:-1]
    bars = list(outside_brackets(inside, r"\|\|?"))
    if len(bars) != 1:
        return None
    start, stop = bars[0]
    return inside[:start].strip(), inside[start:stop], inside[stop:].strip()


def split_random_terms(
    right: str, derived: Mapping[str, Expression]
) -> tuple[str, list[RandomTerm]]:
    """Return a right side without its random terms, and those. `a/b` gives one for each level."""
    if "|" not in right:
        return right, []
    starts = [0, *(start for start, _ in outside_brackets(right, r"[+\-|]"))]
    kept, terms = [], list[RandomTerm]()
    for start, stop in zip(starts, [*starts[1:], len(right)], strict=True):
        piece = right[start:stop]
        if (sides := _sides(piece.strip().removeprefix("+").strip())) is None:
            kept.append(piece)
            continue
        effects, bar, grouping = sides
        nested = [split_at(level, ":") for level in split_at(grouping, "/")]
        if not effects or not all(code for level in nested for code in level):
            raise InputError(
                f"{reveal(piece.strip(' +'))!r} needs the terms that vary before the bar, and the "
                "column of groups after it, as in `(1 + x | clinic)`.",
                FORMULA,
            )
        if len(split_at(grouping, r"[+*]")) > 1:
            raise InputError(
                f"{reveal(piece.strip(' +'))!r} names several factors. Write a term for each, as in "
                "`(1 | person) + (1 | item)`, or nest them, as in `(1 | region/clinic)`.",
                FORMULA,
            )
        formula, codes = parse_formula(effects, FORMULA, derived, []), list[str]()
        for level in nested:
            codes = list(dict.fromkeys([*codes, *level]))
            parts = [parse_factor(code, FORMULA, derived) for code in codes]
            name = ":".join(part.expression.column or part.name for part in parts)
            expressions = tuple(part.expression for part in parts)
            terms.append(RandomTerm(f"|{len(terms)}", formula, expressions, name, bar == "||"))
    if not terms:
        return right, []
    fixed = "".join(kept).strip().removeprefix("+").strip()
    return f"1 {fixed}".strip() if fixed[:1] in ("", "-", "|") else fixed, terms
