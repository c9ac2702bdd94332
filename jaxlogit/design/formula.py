"""Wilkinson formulas. formulaic parses them; their factors are our own checked expressions."""

import ast
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise, product
from typing import Any

from jaxlogit.errors import InputError
from jaxlogit.tables.chains import nesting, parse_python
from jaxlogit.tables.expressions import (
    MAX_DEPTH,
    MAX_LENGTH,
    STRING_OR_BACKTICKS,
    Expression,
    column_expression,
    hide_backticks,
    parse_expression,
    placeholder,
    reveal,
    syntax_advice,
)

MAX_TERMS = 20_000
MAX_DEGREE = 8
FORMULA = "model.formula"

_CALL = re.compile(r"(?<![\w.])([^\W\d][\w.]*)\(|\{")
_KEYWORD = re.compile(r"\s*([\w.]+)\s*=(?!=)")
_OTHER_SYNTAX = {
    r"\|": "A random term stands in brackets of its own, joined to the others by +, as in "
    "`y ~ x + (1 + x | g)`.",
    r"#|(?<![\w.])(?:i|c|ib\d+)\.\w": "Stata's i.g is `C(g)` here, c.x is `x`, a#b is `a:b` and "
    "a##b is `a * b`, with + between terms.",
}


@dataclass(frozen=True, eq=False)
class Factor:
    """One side of an interaction, or a whole main effect: `x`, `log(x)`, `C(g)`."""

    name: str
    expression: Expression
    categorical: bool
    """It was written with `C()`."""


@dataclass(frozen=True, eq=False)
class Formula:
    """The right side of a formula."""

    intercept: bool
    terms: tuple[tuple[str, ...], ...]
    """Each term as the names of its factors; main effects come first."""
    factors: dict[str, Factor]
    has_dot: bool
    removed: frozenset[str]
    """Columns that the formula names only to take them out, as in `. - id`."""


@dataclass(frozen=True)
class WrittenCall:
    """A function among the terms of a formula, as it is written. Braces are a call with no name."""

    name: str
    text: str
    start: int
    end: int
    arguments: list[tuple[str | None, str]]
    """The keyword of each, if it has one, and its code."""


def masked(text: str) -> str:
    """Return `text` with `_` for each character in quotes or backticks, where signs mean nothing."""
    return STRING_OR_BACKTICKS.sub(
        lambda found: found[0][0] + "_" * (len(found[0]) - 2) + found[0][-1], text
    )


def written_calls(text: str) -> Iterator[WrittenCall]:
    """Yield the calls in a formula that are not inside another. They need not be Python."""
    signs, position = masked(text), 0
    while found := _CALL.search(signs, position):
        depth, bounds = 1, [found.end() - 1]
        for place in range(found.end(), len(signs)):
            if signs[place] in "([{":
                depth += 1
            elif signs[place] in ")]}":
                depth -= 1
            if depth == 0 or (depth == 1 and signs[place] == ","):
                bounds.append(place)
            if depth == 0:
                break
        if depth:
            return  # the parser words the fault
        position = bounds[-1] + 1
        arguments = [_argument(text[before + 1 : after]) for before, after in pairwise(bounds)]
        whole = text[found.start() : position]
        yield WrittenCall(found[1] or "", whole, found.start(), position, arguments)


def _argument(code: str) -> tuple[str | None, str]:
    keyword = _KEYWORD.match(code)
    return (keyword[1], code[keyword.end() :].strip()) if keyword else (None, code.strip())


def _tree(code: str) -> ast.expr | None:
    try:
        return parse_python(code)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None  # parse_expression words the fault


def _is_long(code: str) -> bool:
    """Say whether code has a sum that is too long for `ast.unparse`, which formulaic calls."""
    tree = _tree(code) if len(code) > MAX_DEPTH else None
    return tree is not None and nesting(tree) > MAX_DEPTH


def term_name(code: str) -> str:
    """Return a term's code with the spacing that its name has."""
    tree = _tree(code)
    if tree is None or _is_long(code) or re.fullmatch(r"[\w.]+", code):
        return code
    return ast.unparse(tree)


def _with_stand_ins(right: str) -> tuple[str, dict[str, str]]:
    """Replace the calls that formulaic cannot read, and return the code behind each stand-in.

    Those are very long sums, and calls with a lone bracket in quotes, which it takes for syntax.
    """
    stand_ins: dict[str, str] = {}
    for call in reversed(list(written_calls(right))):
        code = call.text if call.name else call.text[1:-1].strip()
        has_lone_bracket = any(code.count(left) != code.count(end) for left, end in ("()", "[]"))
        if _is_long(code) or has_lone_bracket:
            stand_in = stand_ins.setdefault(term_name(code), f"_stand_in({len(stand_ins)})")
            right = right[: call.start] + stand_in + right[call.end :]
    return right, {stand_in: code for code, stand_in in stand_ins.items()}


def split_sides(text: str, key: str) -> tuple[str, str]:
    """Return the text on either side of `~`, with backticked names hidden."""
    if len(text) > MAX_LENGTH:
        raise InputError(f"the formula is longer than {MAX_LENGTH:,} characters. Use `.`.", key)
    left, tilde, right = hide_backticks(text).partition("~")
    if not tilde or not right.strip():
        raise InputError(f"{text!r} needs the form `outcome ~ x + z`.", key)
    return left.strip(), right.strip()


def parse_factor(code: str, key: str, derived: Mapping[str, Expression]) -> Factor:
    """Parse a column's name or an expression, either of which may be inside `C()`."""
    if re.fullmatch(r"[\w.]+", code):
        name = reveal(code, quote="")
        return Factor(name, column_expression(name, key, derived), categorical=False)
    match _tree(code):
        case ast.Call(ast.Name("C"), [inner], []):
            text = code.removeprefix("C") if _is_long(code) else ast.unparse(inner)
            return Factor(reveal(code), parse_expression(text, key, derived), categorical=True)
        case ast.Call(ast.Name("C")):
            raise InputError(
                f"in {reveal(code)!r}, C() takes one column and nothing else. Choose a reference "
                "level under `encodings`, as in `g: {reference: b}`.",
                key,
            )
    return Factor(reveal(code), parse_expression(code, key, derived), categorical=False)


def parse_formula(
    right: str, key: str, derived: Mapping[str, Expression], dot: Sequence[str]
) -> Formula:
    """Parse the right side from `split_sides`. `dot` lists the columns that `.` stands for."""
    if right in ("0", "1"):
        return Formula(right == "1", (), {}, has_dot=False, removed=frozenset())
    right, hidden_code = _with_stand_ins(right)
    # Most formulas are a dot or a sum of names. They need not wait for formulaic to be imported.
    summed = tuple(name.strip() for name in right.split("+"))
    constant = () if summed[0] == "0" else ((),)
    summed = summed[1:] if summed[0] in ("0", "1") and len(summed) > 1 else summed
    is_plain = summed == (".",) or all(name.isascii() and name.isidentifier() for name in summed)
    is_plain &= len(summed) + len(dot) <= MAX_TERMS
    if is_plain:
        names, has_dot = ((), True) if summed == (".",) else (summed, False)
    else:
        names, has_dot = _operands(right, key, len(dot))
    # A column that is also written out must have the same spelling, or `. - x` would keep it.
    spelling = {reveal(name, quote=""): name for name in names}
    available = tuple(spelling.get(name, placeholder(name)) for name in dot) if has_dot else ()
    factors: dict[str, Factor] = {}
    terms: dict[frozenset[str], tuple[str, ...]] = {}
    if is_plain:
        expanded = (*constant, *((name,) for name in (available if has_dot else names)))
    else:
        expanded = _expand(right, key, available)
    for codes in expanded:
        parsed = [parse_factor(hidden_code.get(code, code), key, derived) for code in codes]
        factors |= {factor.name: factor for factor in parsed if factor.name not in factors}
        term = tuple(dict.fromkeys(factor.name for factor in parsed))
        terms.setdefault(frozenset(term), term)
    intercept = terms.pop(frozenset(), None) is not None
    ordered = tuple(sorted(terms.values(), key=len))
    return Formula(intercept, ordered, factors, has_dot, frozenset(spelling) - factors.keys())


def _parser() -> Any:
    from formulaic.parser import DefaultFormulaParser

    return DefaultFormulaParser(feature_flags=set())


def _syntax_error(right: str, key: str, error: Exception) -> InputError:
    reason = reveal(str(error).partition("\n")[0]).rstrip(".")
    advice = next(
        (advice for sign, advice in _OTHER_SYNTAX.items() if re.search(sign, masked(right))),
        "Join terms with + - : *, and put backticks around a name with spaces or signs."
        + syntax_advice(right),
    )
    return InputError(f"{reveal(right)!r} cannot be read ({reason}). {advice}", key)


@lru_cache(maxsize=256)
def _operands(right: str, key: str, n_dot: int) -> tuple[tuple[str, ...], bool]:
    """Return the bare names in a formula and whether it has a dot, having bounded its size.

    The bound comes first, since expanding `(a + b + ...)**20` would not end.
    """
    try:
        root = _parser().get_ast(right)
    except Exception as error:  # formulaic lets Python's own syntax errors through
        raise _syntax_error(right, key, error) from None
    names: list[str] = []
    has_dot = False
    sizes: dict[int, int] = {}
    pending = [root] if root is not None else []
    order = []
    while pending:
        order.append(pending.pop())
        pending += getattr(order[-1], "args", ())
    for node in reversed(order):
        if not hasattr(node, "args"):
            names += [node.token] if node.kind.value == "name" else []
            sizes[id(node)] = 1
            continue
        symbol, parts = node.operator.symbol, [sizes[id(arg)] for arg in node.args]
        has_dot |= symbol == "."
        sizes[id(node)] = n_dot if symbol == "." else _size(node, symbol, parts, key)
        if sizes[id(node)] > MAX_TERMS:
            raise InputError(
                f"the formula expands to over {MAX_TERMS:,} terms. Write fewer interactions.", key
            )
    return tuple(names), has_dot


def _size(node: Any, symbol: str, parts: list[int], key: str) -> int:
    """Return a bound on the work of expanding one operator."""
    if symbol in ("**", "^"):
        base, power = (getattr(arg, "token", "") for arg in node.args)
        if base:
            base = reveal(base)
            raise InputError(
                f"in a formula, {base}{symbol}{power} means just {base}. For a power, write "
                f"I({base}**{power}).",
                key,
            )
        return parts[0] ** min(int(power), 32) if power.isdecimal() else parts[0]
    if symbol in ("+", "-") or len(parts) != 2:
        return sum(parts)
    return parts[0] * parts[1] + (0 if symbol == ":" else sum(parts))


@lru_cache(maxsize=256)
def _expand(right: str, key: str, available: tuple[str, ...]) -> tuple[tuple[str, ...], ...]:
    """Return each term as the code of its factors. The intercept has none."""
    try:
        parsed = _parser().get_terms(
            right, context={"__formulaic_variables_available__": available}
        )
    except Exception as error:
        raise _syntax_error(right, key, error) from None
    terms = []
    for term in parsed.root:
        literals = [f.expr for f in term.factors if f.eval_method.value == "literal"]
        if literals not in ([], ["1"]):
            raise InputError(
                f"the number {literals[0]} is not a term. Put arithmetic inside I(), and "
                "backticks around a column that is named by a number.",
                key,
            )
        if len(term.factors) > MAX_DEGREE:
            raise InputError(f"a term has over {MAX_DEGREE} factors. Simplify it.", key)
        terms.append(tuple(f.expr for f in term.factors if f.expr not in literals))
    return tuple(terms)


Coding = tuple[tuple[str, bool], ...]
"""A product of factors, each with whether it leaves out its reference level."""


def code_terms(
    terms: Iterable[tuple[str, ...]], intercept: bool, categorical: frozenset[str]
) -> list[list[Coding]]:
    """Choose for each term the codings that add what earlier terms do not span.

    A category spans its contrasts and the constant, so a term spans one piece for each subset of
    its categories. Two new pieces that differ in one category merge into its full indicators.
    These are the rank rules of R, patsy and formulaic.
    """
    spanned: set[frozenset[str]] = {frozenset()} if intercept else set()
    codings = []
    for term in terms:
        choices = [(name, None) if name in categorical else (name,) for name in term]
        pieces = [tuple(filter(None, choice)) for choice in product(*choices)]
        pieces = [piece for piece in pieces if frozenset(piece) not in spanned]
        spanned.update(map(frozenset, pieces))
        codings.append(_merged([tuple((n, n in categorical) for n in piece) for piece in pieces]))
    return codings


def _merged(pieces: list[Coding]) -> list[Coding]:
    kept: list[Coding] = []
    for piece in sorted(pieces, key=len):
        for other in kept:
            extra = [factor for factor in piece if factor not in other]
            if len(piece) == len(other) + 1 and len(extra) == 1 and extra[0][1]:
                full = tuple((name, reduced and name != extra[0][0]) for name, reduced in piece)
                kept = _merged([*(k for k in kept if k != other), full])
                break
        else:
            kept.append(piece)
    return kept
