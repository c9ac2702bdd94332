"""What training learned about its columns, as instructions for reading new rows."""

from collections.abc import Sequence
from dataclasses import replace

from jaxlogit.design.encoder import Encoder
from jaxlogit.design.recipe import Recipe
from jaxlogit.tables.table import Needs


def as_trained(
    needs: Needs, recipe: Recipe, encoder: Encoder, classes: Sequence[str] = ()
) -> Needs:
    """Return `needs` with each column's kind fixed, since a few rows may not show it.

    With the outcome's `classes`, other spellings of them are found too, as `True` for `TRUE`.
    """
    numbers, levels = set[str](), {}
    if needs.outcome and classes:
        levels[needs.outcome] = tuple(classes)
    for name, factor in recipe.factors.items():
        source, category = factor.expression.source_column, encoder.categories.get(name)
        if source is None or source in needs.dates:
            continue
        if category is None or category.edges is not None:
            numbers.add(source)
        else:
            levels[source] = (*category.levels, *category.pooled)
    return replace(
        needs,
        numbers=needs.numbers | (numbers - needs.labels),
        levels=levels,
        letter_case=recipe.settings.data.letter_case,
        percentages=recipe.settings.data.percentages,
        for_trained_model=True,
    )
