"""Expressions in Python's syntax, parsed into a checked tree. Nothing is ever passed to `eval`."""

import ast
import re
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass, field

from jaxlogit.errors import InputError, suggest

# Each function's least and greatest number of arguments.
FUNCTIONS = {
    **dict.fromkeys(
        ("log", "log1p", "log2", "log10", "exp", "sqrt", "abs", "floor", "ceil", "I"), (1, 1)
    ),
    **dict.fromkeys(("isnull", "year", "month"), (1, 1)),
    **dict.fromkeys(("minimum", "maximum"), (2, 2)),
    **dict.fromkeys(("clip", "where"), (3, 3)),
    "row_number": (0, 0),
}
MAX_LENGTH = 100_000
MAX_DEPTH = 200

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
_STRING_OR_BACKTICKS = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|`([^`]*)`""")
_PLACEHOLDER = re.compile(r"_q([0-9a-f]*)q_")
ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d([ T]\d\d:\d\d(:\d\d)?)?")


def placeholder(name: str) -> str:
    """Return an identifier that stands for any column name while text is parsed."""
    return f"_q{name.encode(errors='surrogatepass').hex()}q_"


def hide_backticks(text: str) -> str:
    return _STRING_OR_BACKTICKS.sub(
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
        name = self.column
        return self.derived[name].source_column if name in self.derived else name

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
        tree = ast.parse(f"({hide_backticks(text)}\n)", mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        raise InputError(
            f"{reveal(text)!r} is not an expression. Use Python's syntax, with `==` to compare, "
            "quotes around text, and backticks around a name with spaces.",
            key,
        ) from None
    expression = Expression(reveal(text), key, tree)
    _Checker(expression, derived).check(tree, depth=1)
    return expression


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
            expression.sources = expression.sources | inner.sources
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

    def check(self, node: ast.expr, depth: int) -> None:
        self.reach(depth)
        if isinstance(node, ast.Name):
            node.id = reveal(node.id, quote="")
            self.use(node.id, depth)
            return
        operands = self.operands(node)
        for operand in operands:
            self.check(operand, depth + 1)
        self.note_types(node, operands)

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
            case ast.Call(ast.Name(name), arguments, keywords):
                if name not in FUNCTIONS:
                    raise self.fail(f"there is no function {name!r}. {suggest(name, FUNCTIONS)}")
                least, most = FUNCTIONS[name]
                if keywords or not least <= len(arguments) <= most:
                    raise self.fail(f"{name}() takes {least} arguments, without names.")
                return arguments
            case ast.Call(ast.Attribute(_, name)) if name in FUNCTIONS:
                raise self.fail(f"write {name}(...) with nothing in front of it.")
        raise self.fail(
            f"{reveal(ast.unparse(node))!r} is not allowed. An expression has columns, numbers, "
            "text, arithmetic, comparisons and a fixed list of functions. Put backticks around a "
            "column name that contains a dot."
        )

    def compared(self, node: ast.Compare) -> list[ast.expr]:
        operands = [node.left]
        for op, right in zip(node.ops, node.comparators, strict=True):
            if isinstance(op, ast.Is | ast.IsNot) or constant_of(right) is None:
                raise self.fail("test for a missing value with isnull(column).")
            if not isinstance(op, ast.In | ast.NotIn):
                operands.append(right)
            elif (
                len(node.ops) == 1
                and isinstance(right, ast.List | ast.Tuple | ast.Set)
                and all(constant_of(item) not in (..., None) for item in right.elts)
            ):
                operands += right.elts
            else:
                raise self.fail("`in` takes a list of numbers or texts, as in g in ['a', 'b'].")
        return operands

    def note_types(self, node: ast.expr, operands: list[ast.expr]) -> None:
        """Tell the reader which columns meet text or dates, since `01` must then stay `01`."""
        if isinstance(node, ast.Compare):
            texts = [value for value in map(constant_of, operands) if isinstance(value, str)]
            if not texts:
                return
            dated = all(ISO_DATE.fullmatch(text) for text in texts)
        elif isinstance(node, ast.Call) and getattr(node.func, "id", "") in ("year", "month"):
            dated = True
        elif isinstance(node, ast.Call) and getattr(node.func, "id", "") == "where":
            dated, operands = False, operands[1:]
            if not any(isinstance(constant_of(branch), str) for branch in operands):
                return
        else:
            return
        noted = self.expression.date_sources if dated else self.expression.text_sources
        for name in (operand.id for operand in operands if isinstance(operand, ast.Name)):
            if source := self.derived[name].source_column if name in self.derived else name:
                noted.add(source)
