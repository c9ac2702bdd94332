"""The codes of rows' bins and levels, before any policy for unseen levels."""

from jaxlogit.arrays import Array
from jaxlogit.design.encodings import Category
from jaxlogit.design.formula import Factor
from jaxlogit.tables.evaluate import Scope


def category_codes(category: Category, factor: Factor, scope: Scope) -> Array:
    """Return each row's level, and one past the last for an unseen one, whatever its policy."""
    read = scope.column if category.edges is None else scope.numbers
    return category.codes(read(factor.expression))
