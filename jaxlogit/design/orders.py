"""The order in which `<` compares the levels of a category, settled once by the training rows.

New rows may hold the same column as plain text, or with another order. So an order that the table
states is written into the settings, as a derived column, and is saved with the model.
"""

from collections.abc import Iterable, Mapping

import numpy as np

from jaxlogit.errors import InputError, listing
from jaxlogit.settings import Settings
from jaxlogit.tables.expressions import Expression
from jaxlogit.tables.table import Labels, Table
from jaxlogit.tables.values import is_truth


def stated_orders(
    table: Table, expressions: Iterable[Expression], derived: Mapping[str, Expression]
) -> dict[str, str]:
    """Return a call of `ordered()` for each category that `expressions` compare by its order."""
    orders = {}
    for expression in expressions:
        for name in sorted(expression.ranked_sources):
            column = table.columns.get(name)
            if not isinstance(column, Labels) or not (column.categorical or column.ordered):
                continue
            if _goes_by_value(column) and name not in expression.text_sources:
                continue
            if column.ordered and name not in derived:
                orders[name] = f"ordered(`{name}`, {list(map(str, column.levels))})"
                continue
            reason = "is also a derived column's name" if column.ordered else "has no stated order"
            raise InputError(
                f"{expression.text!r} compares the levels of {name!r} by their order, and that "
                f"category {reason}. List its levels ({listing(column.levels)}) from lowest to "
                f"highest, as in `ordered({name}, ['low', 'high'])`, or test with `in`.",
                expression.key,
            )
    return orders


def _goes_by_value(column: Labels) -> bool:
    """Say whether the levels are numbers or booleans, with no stated order against their own."""
    if column.numbers is None:
        return is_truth(column)
    return not column.ordered or bool((np.diff(column.numbers) > 0).all())


def with_orders(settings: Settings, orders: Mapping[str, str]) -> Settings:
    """Return `settings` with `orders` as the first derived columns, so that all others see them."""
    if not orders:
        return settings
    data = settings.data.model_copy(update={"derive": {**orders, **settings.data.derive}})
    return settings.model_copy(update={"data": data})
