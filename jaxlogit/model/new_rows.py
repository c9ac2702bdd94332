"""Reads the rows that a model's methods are given."""

from typing import Any

from jaxlogit.design.encoder import MATRIX
from jaxlogit.design.usable_rows import Dropped, usable_rows
from jaxlogit.errors import InputError
from jaxlogit.model.arrays import OUTCOME, table_to_score
from jaxlogit.scoring.scorer import Scorer
from jaxlogit.tables.table import Table
from jaxlogit.training.choices import require_one_choice


def rows_to_score(scorer: Scorer, rows: Any, vectors: dict[str, Any]) -> Table:
    return table_to_score(scorer.encoder, scorer.recipe.settings, rows, scorer.needs, vectors)


def rows_to_evaluate(scorer: Scorer, rows: Any, y: Any = None, **vectors: Any) -> tuple[Table, int]:
    """Return the rows that pass the filter and miss no value, and how many others there are."""
    vectors |= {} if y is None else {OUTCOME: y}
    settings, needs = scorer.recipe.settings, scorer.evaluation_needs
    table = table_to_score(scorer.encoder, settings, rows, needs, vectors)
    dropped = Dropped()
    usable = usable_rows(scorer.recipe, table, dropped, training=False)
    require_one_choice(scorer.recipe, scorer.outcome, [usable], dropped)
    if MATRIX in usable.columns:
        usable = usable.take(~usable.missing_in_matrix(MATRIX))
    if not len(usable):
        raise InputError("no row passes the filter and has every value. Check the rows.")
    return usable, len(table) - len(usable)
