"""The codes of rows' bins and levels, which a table can carry so that they are found only once."""

from collections.abc import Mapping
from dataclasses import replace

from jaxlogit.arrays import Array
from jaxlogit.design.encodings import Category
from jaxlogit.design.formula import Factor
from jaxlogit.tables.evaluate import Scope
from jaxlogit.tables.table import Column, Table


def _column_of_codes(factor: Factor) -> str:
    return f"(codes of {factor.name})"


def category_input(category: Category, factor: Factor, scope: Scope) -> Column:
    """Return the numbers that a category cuts into bins, or the column that holds its levels."""
    read = scope.column if category.edges is None else scope.numbers
    return read(factor.expression)


def category_codes(category: Category, factor: Factor, scope: Scope) -> Array:
    """Return each row's level, and one past the last for an unseen one, whatever its policy."""
    if (carried := _column_of_codes(factor)) in scope.table.columns:
        return scope.table[carried]
    return category.codes(category_input(category, factor, scope))


def with_codes(
    categories: Mapping[str, Category], factors: Mapping[str, Factor], table: Table
) -> Table:
    """Return complete rows that carry their codes. No column of theirs may be varied after this."""
    table = table.compact()
    scope = Scope(table)
    codes = {
        _column_of_codes(factors[name]): category_codes(category, factors[name], scope)
        for name, category in categories.items()
    }
    return replace(table, columns={**table.columns, **codes})
