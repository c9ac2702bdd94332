"""Expressions in Python's syntax, parsed into a checked tree. Nothing is ever passed to `eval`."""

import ast
import re
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from jaxlogit.errors import InputError, suggest
from jaxlogit.settings import label_of
from jaxlogit.tables.chains import Chain, as_chain, nesting, parse_python
from jaxlogit.tables.functions import EQUIVALENTS, FUNCTIONS, Function, Kind

MAX_LENGTH = 100_000
MAX_DEPTH = 200
_MOST_DIGITS = 22

_OPERATORS = (
    *(ast.Add, ast.Sub, ast.Mult, ast.Div, ast.FloorDiv, ast.Mod, ast.Pow),
    *(ast.UAdd, ast.USub, ast.Not),
)
_ADVICE = {
    ast.BitXor: "`^` is not a power here. Write `**`.",
    ast.BitAnd: "write `and` in place of `&`.",
    ast.BitOr: "write `or` in place of `|`.",
    ast.Invert: "write `not` in place of `~`.",
}
ORDER_COMPARISONS = (ast.Lt, ast.LtE, ast.Gt, ast.GtE)
STRING_OR_BACKTICKS = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|`([^`]*)`""")
_PLACEHOLDER = re.compile(r"_q([0-9a-f]*)q_")
ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d([ T]\d\d:\d\d(:\d\d)?)?")


def placeholder(name: str) -> str:
    """Return an identifier that stands for any column name while text is parsed."""
    return f"_q{name.encode(errors='surrogatepass').hex()}q_"


def hide_backticks(text: str) -> str:
    return STRING_OR_BACKTICKS.sub(
        lambda found: found[0] if found[1] is None else f" {placeholder(found[1])} ", text
    )


def reveal(text: str, quote: str = "`") -> str:
    """Undo `hide_backticks`, putting `quote` around each name."""

    def name(found: re.Match[str]) -> str:
        try:
            return f"{quote}{bytes.fromhex(found[1]).decode(errors='surrogatepass')}{quote}"
        except ValueError:  # a column that only looks like a placeholder
            return found[0]

    return _PLACEHOLDER.sub(name, text)


@dataclass(eq=False)
class Expression:
    """A checked expression, bound to the derived columns that it may use."""

    text: str
    key: str
    tree: ast.expr
    derived: dict[str, "Expression"] = field(default_factory=dict)
    """The derived columns that it names itself."""
    names: dict[str, None] = field(default_factory=dict)
    """The columns that it names itself, derived or not, in order."""
    sources: dict[str, str] = field(default_factory=dict)
    """The table's columns behind it, each with the key of the expression that names it."""
    text_sources: set[str] = field(default_factory=set)
    date_sources: set[str] = field(default_factory=set)
    ranked_sources: set[str] = field(default_factory=set)
    """The table's columns that are compared with `<` or its kin, and not through `ordered()`."""
    writes_missing: bool = False
    """It contains `None`, so a missing result may be meant."""
    depth: int = 0

    @property
    def column(self) -> str | None:
        """The name of the column, if the expression is nothing more."""
        return self.tree.id if isinstance(self.tree, ast.Name) else None

    @property
    def source_column(self) -> str | None:
        """The table's column, if the expression is nothing more than another name for it."""
        match self.tree:
            case ast.Name(name) | ast.Call(ast.Name("ordered"), [ast.Name(name), _]):
                return self.source_of(name)
        return None

    def source_of(self, name: str) -> str | None:
        """Return the table's column that one of its names stands for, unless that is computed."""
        return self.derived[name].source_column if name in self.derived else name

    @cached_property
    def handed_on(self) -> set[str]:
        """The table's columns whose own values may be its result."""
        return _handed_on(self.tree, self)

    def all_derived(self) -> dict[str, "Expression"]:
        """Return the derived columns behind it, at any depth."""
        found: dict[int, tuple[str, Expression]] = {}
        pending = list(self.derived.items())
        while pending:
            name, expression = pending.pop()
            if id(expression) not in found:
                found[id(expression)] = (name, expression)
                pending += expression.derived.items()
        return dict(reversed(found.values()))


def parse_expression(text: str, key: str, derived: Mapping[str, Expression]) -> Expression:
    """Parse and check `text`. Its names are the columns in `derived`, or else the table's."""
    if len(text) > MAX_LENGTH:
        raise InputError(f"the expression is longer than {MAX_LENGTH:,} characters.", key)
    try:
        tree = parse_python(hide_backticks(text))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        raise InputError(
            f"{reveal(text)!r} is not an expression. Use Python's syntax, with `==` to compare, "
            "quotes around text, and backticks around a name with spaces." + syntax_advice(text),
            key,
        ) from None
    expression = Expression(reveal(text), key, tree)
    expression.tree = _Checker(expression, derived).checked(tree, depth=1)
    return expression


def syntax_advice(text: str) -> str:
    """Return a sentence on the first piece of R's syntax in `text`, if it has one."""
    found = re.search(r"\b(?:as|is)\.\w+(?=\()|%in%", text)
    advice = found and EQUIVALENTS.get("isin" if found[0] == "%in%" else found[0])
    return f" In place of {found[0]}, {advice}" if found and advice else ""


def column_expression(name: str, key: str, derived: Mapping[str, Expression]) -> Expression:
    """Return the expression that reads one column."""
    expression = Expression(name, key, ast.Name(name))
    _Checker(expression, derived).use(name, depth=1)
    return expression


def parse_derived(texts: Mapping[str, str]) -> dict[str, Expression]:
    """Parse derived columns in order, so that each may use the ones before it."""
    derived: dict[str, Expression] = {}
    for name, text in texts.items():
        derived[name] = parse_expression(text, f"data.derive.{name}", derived)
    return derived


def constant_of(node: ast.expr) -> object:
    """Return the value of a literal, which may have a sign, or `...` for any other node."""
    match node:
        case ast.Constant(value):
            return value
        case ast.UnaryOp(ast.USub(), ast.Constant(int(value) | float(value))):
            return -value
    return ...


def listed_constants(node: ast.expr) -> list[Any] | None:
    """Return the numbers and texts of a list that is written out, or None for any other node."""
    if not isinstance(node, ast.List | ast.Tuple | ast.Set):
        return None
    items = [constant_of(item) for item in node.elts]
    return items if all(isinstance(item, int | float | str) for item in items) else None


def listed_levels(node: ast.expr) -> list[str]:
    return [label_of(item) for item in listed_constants(node) or ()]


def _quoted(node: ast.expr) -> str:
    return "a part of it" if nesting(node) > 50 else repr(reveal(ast.unparse(node)))


def _handed_on(node: ast.expr, within: Expression) -> set[str]:
    """Return the table's columns whose own values may be those of `node`."""
    match node:
        case ast.Name(name) if inner := within.derived.get(name):
            return inner.handed_on
        case ast.Name(name):
            return {name}
        case ast.Call(ast.Name(name), arguments):
            results = FUNCTIONS[name].of_kind(arguments, Kind.RESULT)
            return set().union(*(_handed_on(result, within) for result in results))
    return set()


@dataclass
class _Checker:
    """Refuses all syntax but the listed kinds, and notes which columns an expression reads."""

    expression: Expression
    derived: Mapping[str, Expression]

    def fail(self, message: str) -> InputError:
        return InputError(f"in {self.expression.text!r}, {message}", self.expression.key)

    def use(self, name: str, depth: int) -> None:
        expression = self.expression
        expression.names[name] = None
        if inner := self.derived.get(name):
            expression.derived[name] = inner
            expression.sources.update(inner.sources)
            expression.ranked_sources |= inner.ranked_sources
            expression.text_sources |= inner.text_sources
            expression.date_sources |= inner.date_sources
            expression.writes_missing |= inner.writes_missing
            self.reach(depth + inner.depth)
        else:
            expression.sources.setdefault(name, expression.key)

    def reach(self, depth: int) -> None:
        self.expression.depth = max(self.expression.depth, depth)
        if depth > MAX_DEPTH:
            raise InputError(
                f"the expression nests over {MAX_DEPTH} operations, counting its derived columns. "
                "Compute it before the data are saved.",
                self.expression.key,
            )

    def checked(self, node: ast.expr, depth: int) -> ast.expr:
        """Check a node and all below it, and return it with its sums and products flat."""
        self.reach(depth)
        if isinstance(node, ast.Name):
            node.id = reveal(node.id, quote="")
            self.use(node.id, depth)
            return node
        node = as_chain(node)
        changed = {}
        for operand in self.operands(node):
            changed[operand] = self.checked(operand, depth + 1)
        for part, value in ast.iter_fields(node):
            if isinstance(value, list):
                setattr(node, part, [changed.get(item, item) for item in value])
            elif isinstance(value, ast.expr):
                setattr(node, part, changed.get(value, value))
        self.note_uses(node, list(changed.values()))
        return node

    def operands(self, node: ast.expr) -> list[ast.expr]:
        match node:
            case ast.Constant(None):
                self.expression.writes_missing = True
                return []
            case ast.Constant(int(number)) if abs(number) > 1e308:
                raise self.fail("a number is too large.")
            case ast.Constant(str(text)):
                node.value = unicodedata.normalize("NFC", text)  # as cells are read
                return []
            case ast.Constant(int() | float()):
                return []
            case Chain():
                return node.operands
            case ast.BinOp(_, op, _) | ast.UnaryOp(op, _) if type(op) in _ADVICE:
                raise self.fail(_ADVICE[type(op)])
            case ast.BinOp(left, op, right) if isinstance(op, _OPERATORS):
                return [left, right]
            case ast.UnaryOp(op, operand) if isinstance(op, _OPERATORS):
                return [operand]
            case ast.BoolOp(_, values):
                return values
            case ast.Compare():
                return self.compared(node)
            case ast.Call(ast.Name(name)) if name in FUNCTIONS:
                return self.arguments(FUNCTIONS[name], node)
            case ast.Call(ast.Name(name) | ast.Attribute(_, name)) if name in EQUIVALENTS:
                raise self.fail(f"{name}() cannot be used like this: {EQUIVALENTS[name]}")
            case ast.Call(ast.Name(name)):
                raise self.fail(f"there is no function {name!r}. {suggest(name, FUNCTIONS)}")
            case ast.Call(ast.Attribute(_, name)) if name in FUNCTIONS:
                raise self.fail(f"write {name}(...) with nothing in front of it.")
        raise self.fail(
            f"{_quoted(node)} is not allowed. An expression has columns, numbers, "
            "text, arithmetic, comparisons and a fixed list of functions. Put backticks around a "
            "column name that contains a dot."
        )

    def arguments(self, function: Function, call: ast.Call) -> list[ast.expr]:
        if call.keywords or not function.takes(len(call.args)):
            raise self.fail(f"write {function.usage}, and give the arguments without names.")
        operands: list[ast.expr] = []
        for argument, kind in function.with_kinds(call.args):
            if kind is Kind.DIGITS:
                digits = constant_of(argument)
                if not isinstance(digits, int) or abs(digits) > _MOST_DIGITS:
                    raise self.fail(f"the digits of {function.name}() are a small whole number.")
            elif kind is Kind.LEVELS:
                levels = listed_levels(argument)
                if not levels or len(set(levels)) < len(levels):
                    raise self.fail("list each level once, as in ordered(g, ['low', 'high']).")
                operands += argument.elts  # type: ignore[attr-defined]
            else:
                operands.append(argument)
        return operands

    def compared(self, node: ast.Compare) -> list[ast.expr]:
        operands = [node.left]
        for op, right in zip(node.ops, node.comparators, strict=True):
            if isinstance(op, ast.Is | ast.IsNot) or constant_of(right) is None:
                raise self.fail("test for a missing value with isnull(column).")
            if not isinstance(op, ast.In | ast.NotIn):
                operands.append(right)
            elif len(node.ops) == 1 and listed_constants(right) is not None:
                operands += right.elts  # type: ignore[attr-defined]
            else:
                raise self.fail("`in` takes a list of numbers or texts, as in g in ['a', 'b'].")
        return operands

    def note_uses(self, node: ast.expr, operands: list[ast.expr]) -> None:
        """Tell the reader which columns meet text or dates, since `01` must then stay `01`."""
        expression = self.expression
        match node:
            case ast.Compare(ops=comparisons):
                if any(isinstance(comparison, ORDER_COMPARISONS) for comparison in comparisons):
                    expression.ranked_sources.update(*(_handed_on(o, expression) for o in operands))
                texts = _texts(operands)
                if texts and all(ISO_DATE.fullmatch(text) for text in texts):
                    expression.date_sources |= self.sources_among(operands)
                elif texts:
                    expression.text_sources |= self.sources_among(operands)
            case ast.Call(ast.Name(name), arguments):
                of_kind = FUNCTIONS[name].of_kind
                expression.date_sources |= self.sources_among(of_kind(arguments, Kind.DATE))
                expression.text_sources |= self.sources_among(of_kind(arguments, Kind.CATEGORY))
                if _texts(results := of_kind(arguments, Kind.RESULT)):
                    expression.text_sources |= self.sources_among(results)

    def sources_among(self, nodes: list[ast.expr]) -> set[str]:
        """Return the table's columns that are among `nodes`, under any name."""
        sources = (self.expression.source_of(n.id) for n in nodes if isinstance(n, ast.Name))
        return {source for source in sources if source}


def _texts(nodes: list[ast.expr]) -> list[str]:
    return [value for value in map(constant_of, nodes) if isinstance(value, str)]
