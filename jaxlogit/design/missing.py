"""Missing values: which rows they cost, and expressions that fill them in."""

import ast
from collections.abc import Iterable, Mapping
from copy import copy
from dataclasses import dataclass, field, replace

import numpy as np

from jaxlogit.arrays import Array
from jaxlogit.errors import InputError, counted
from jaxlogit.tables.evaluate import Scope
from jaxlogit.tables.expressions import Expression
from jaxlogit.tables.table import Table, is_missing


def _call(function: str, *arguments: ast.expr) -> ast.expr:
    return ast.Call(ast.Name(function), list(arguments), [])


def _or_else(node: ast.expr, value: float) -> ast.expr:
    return _call("where", _call("isnull", node), ast.Constant(value), node)


def indicator_of(expression: Expression) -> Expression:
    """Return the expression that is 1 where `expression` is missing."""
    tree = _call("isnull", expression.tree)
    return replace(expression, text=f"isnull({expression.text})", tree=tree)


def wholly_filled(expression: Expression, value: float) -> Expression:
    return replace(expression, tree=_or_else(expression.tree, value))


class Filler:
    """Rewrites expressions so that columns have `values` where they are missing.

    `isnull` still sees what was missing. `derived` tells a derived column from a source of its name.
    """

    def __init__(self, values: Mapping[str, float], derived: Mapping[str, Expression]) -> None:
        self._values, self._derived = values, derived
        self._done: dict[Expression, Expression] = {}
        self.filled: dict[str, None] = {}
        """The columns that were met and filled."""
        self.unfilled: set[str] = set()
        """The table's columns that were met and left as they are."""

    def __call__(self, expression: Expression) -> Expression:
        if expression not in self._done:
            derived = dict(expression.derived)
            tree = self._rewritten(expression.tree, expression, derived)
            self._done[expression] = replace(expression, tree=tree, derived=derived)
        return self._done[expression]

    def _rewritten(
        self, node: ast.expr, within: Expression, derived: dict[str, Expression]
    ) -> ast.expr:
        match node:
            case ast.Name(name):
                inner = within.derived.get(name)
                if name in self._values and inner is self._derived.get(name):
                    self.filled[name] = None
                    return _or_else(node, self._values[name])
                if inner is None:
                    self.unfilled.add(name)
                else:
                    derived[name] = self(inner)
                return node
            case ast.Call(ast.Name("isnull")):
                return node
        changed = copy(node)
        for part, value in ast.iter_fields(node):
            if isinstance(value, ast.expr) and part != "func":
                setattr(changed, part, self._rewritten(value, within, derived))
            elif isinstance(value, list) and value and isinstance(value[0], ast.expr):
                setattr(changed, part, [self._rewritten(item, within, derived) for item in value])
        return changed


@dataclass(eq=False)
class Guarded(Expression):
    """A factor's expression, with what the `missing:` policies say of the columns in it."""

    required: dict[str, Expression] = field(default_factory=dict)
    """By their keys under `encodings`, the columns in which a missing value is an error."""
    kept: bool = False
    """No row is dropped for it."""
    trial: Expression | None = None
    """The expression with a stand-in for each fill, which is not known before training."""
    unfilled: set[str] = field(default_factory=set)

    def dropped(self, scope: Scope, missing: Array) -> Array:
        """Return those of the rows where it is missing that its policies leave so."""
        if self.kept:
            return np.zeros_like(missing)
        if self.trial is None:
            return missing
        missing = missing & is_missing(scope.column(self.trial))
        if self.writes_missing:
            return missing
        # Otherwise the stand-in itself is to blame, as 1 is in log(x - 2).
        return missing & np.any([is_missing(scope.table[name]) for name in self.unfilled], axis=0)


def _require(scope: Scope, required: Mapping[str, Expression]) -> None:
    for name, expression in required.items():
        if (missing := scope.missing(expression)) is not None:
            raise InputError(
                f"{scope.table.locate(int(missing.argmax()))}: {name!r} is missing, as in "
                f"{counted(missing.sum(), 'row')} in all, and its policy is `error`. Fill it in, "
                "or choose another policy.",
                f"encodings.{name}.missing",
            )


def incomplete_rows(
    table: Table, expressions: Iterable[Expression]
) -> tuple[Array | None, dict[str, int]]:
    """Return the rows where any expression is missing, if any, and how many each column costs."""
    scope = Scope(table)
    blamed: dict[str, Array] = {}
    for expression in expressions:
        missing, sources = scope.missing(expression), list(expression.sources)
        if isinstance(expression, Guarded):
            _require(scope, expression.required)
            missing = None if missing is None else expression.dropped(scope, missing)
            sources = [n for n in sources if expression.trial is None or n in expression.unfilled]
        if missing is None:
            continue
        causes = {name: missing & is_missing(table[name]) for name in sources}
        causes[expression.text] = causes.get(expression.text, False) | (
            missing & ~np.any(list(causes.values()), axis=0)
        )
        for name, rows in causes.items():
            if rows.any():
                blamed[name] = rows | blamed.get(name, False)
    if not blamed:
        return None, {}
    counts = {name: int(np.count_nonzero(rows)) for name, rows in blamed.items()}
    return np.any(list(blamed.values()), axis=0), counts
