"""Fits a model's demands to a later table, which may lack its outcome, weights or filter."""

import ast
from collections.abc import Iterable, Sequence
from copy import copy
from dataclasses import replace

import numpy as np

from jaxlogit.design.missing import incomplete_rows
from jaxlogit.design.recipe import Recipe
from jaxlogit.design.usable_rows import Dropped, usable_rows
from jaxlogit.errors import InputError, listing
from jaxlogit.reading.names import folded
from jaxlogit.scoring.named_columns import matrix_columns, with_matrix, with_matrix_needs
from jaxlogit.scoring.scorer import Scorer
from jaxlogit.settings.choice import WideSettings
from jaxlogit.tables.evaluate import Scope
from jaxlogit.tables.expressions import Expression, column_expression, parse_expression
from jaxlogit.tables.table import Needs, Table
from jaxlogit.training.choices import require_one_choice_among

BY = "by"


def _conditions(condition: Expression | None) -> list[Expression]:
    """Return the parts that `and` joins at the top of a filter."""
    if condition is None:
        return []
    tree, parts = condition.tree, []
    for node in (
        tree.values if isinstance(tree, ast.BoolOp) and isinstance(tree.op, ast.And) else [tree]
    ):
        names = {n.id for n in ast.walk(node) if isinstance(n, ast.Name)} & condition.names.keys()
        columns = (
            column_expression(name, condition.key, condition.derived) for name in sorted(names)
        )
        sources = {source: condition.key for column in columns for source in column.sources}
        parts.append(replace(condition, tree=node, sources=sources))
    return parts


def _passing(table: Table, conditions: Iterable[Expression]) -> Table:
    for condition in conditions:
        truths = Scope(table).numbers(condition)
        table = table.take((truths != 0) & ~np.isnan(truths))
    return table


def _wide_variables(wide: WideSettings, header: set[str], recipe: Recipe) -> set[str]:
    """Return the columns that a wide table gains when each alternative gets a row."""
    named = recipe.filter.sources if recipe.filter else ()
    spread = [
        name
        for name in named
        if any(folded(wide.column(name, each)) in header for each in wide.alternatives or ())
    ]
    return set(map(folded, [wide.alternative, *spread]))


class LaterRows:
    """What a table with the columns `header` offers a model, and which of its rows count."""

    def __init__(
        self, scorer: Scorer, header: Sequence[str], by: str | None, filtered: bool, clustered: bool
    ) -> None:
        """Unless `filtered`, the training filter is not applied. `clustered` also reads `clusters`."""
        self._header, recipe = set(map(folded, header)), copy(scorer.recipe)
        self.notes: list[str] = []
        if wide := recipe.settings.data.wide:
            self._header |= _wide_variables(wide, self._header, recipe)
        if (copies := recipe.roles.get("imputation")) and not self._lacks(copies):
            raise InputError(
                f"the rows have the column {copies.text!r}, and stacked imputed copies would count as "
                "so many more rows. Give one copy, without that column."
            )
        self.clusters = self._clusters(recipe) if clustered else []
        """The columns that together name the groups of rows which are not independent."""
        absent = {role for role in ("weights", "trials") if self._lacks(recipe.roles.get(role))}
        self.absent_outcome = self._lacks(recipe.outcome) or self._lacks(recipe.roles.get("trials"))
        """The columns that would be needed for metrics."""
        if "weights" in absent:
            column = recipe.roles["weights"].text
            self.notes.append(f"There are no weights {column!r} here, so each row counts once.")
            unweighted = recipe.settings.model.model_copy(update={"weights": None})
            recipe.settings = recipe.settings.model_copy(update={"model": unweighted})
        conditions = self._usable(_conditions(recipe.filter if filtered else None))
        recipe.roles = {role: each for role, each in recipe.roles.items() if role not in absent}
        recipe.filter = None
        # A loan that is still open belongs to the population, though training left it out.
        outcome_columns = recipe.outcome.sources.keys()
        self._of_population = [c for c in conditions if outcome_columns.isdisjoint(c.sources)]
        self._of_outcomes = [c for c in conditions if c not in self._of_population]
        # Later rows are the portfolio itself, however the training rows were sampled.
        self.scorer = replace(scorer, recipe=recipe, sampling_offset=0.0)
        self.by = None if by is None else self._segment_expression(by)

    def _lacks(self, expression: Expression | None) -> list[str]:
        sources = expression.sources if expression else ()
        return [name for name in sources if folded(name) not in self._header]

    def _clusters(self, recipe: Recipe) -> list[Expression]:
        roles = recipe.roles
        candidates = [
            [roles[role] for role in ("strata", "psu") if role in roles and "psu" in roles],
            *([each] for each in (roles.get("cluster"), recipe.split_group) if each),
        ]
        return next((own for own in candidates if own and not any(map(self._lacks, own))), [])

    def _usable(self, conditions: list[Expression]) -> list[Expression]:
        lacking = {name for each in conditions for name in self._lacks(each)}
        if lacking := lacking - set(self.absent_outcome):
            self.notes.append(
                f"What the training filter says of {listing(sorted(lacking))} is not applied, "
                "since there is no such column here."
            )
        return [each for each in conditions if not self._lacks(each)]

    def _segment_expression(self, by: str) -> Expression:
        derived = self.scorer.recipe.derived
        if not isinstance(by, str):
            raise InputError(f"name one column, or write an expression, not {by!r}.", BY)
        if by in derived or folded(by) in self._header or not {*"(<>="} & set(by):
            return column_expression(by, BY, derived)
        return parse_expression(by, BY, derived)

    @property
    def needs(self) -> Needs:
        scorer, recipe = self.scorer, self.scorer.recipe
        needs = scorer.needs if self.absent_outcome else scorer.evaluation_needs
        counting = [
            recipe.roles.get("weights"),
            recipe.roles.get("trials"),
            self.by,
            *self.clusters,
        ]
        further = recipe.needs([*self._of_population, *self._of_outcomes, *filter(None, counting)])
        needs = with_matrix_needs(needs, scorer.encoder)
        labels, dates = needs.labels | further.labels, needs.dates | further.dates
        if self.by and self.by.source_column not in (None, *needs.names, *dates):
            labels |= {str(self.by.source_column)}  # a vintage such as `2024.10` keeps its spelling
        return replace(needs, names={**further.names, **needs.names}, labels=labels, dates=dates)

    def population(self, table: Table) -> Table:
        """Return the rows that pass the filter, as far as it does not read the outcome."""
        return _passing(with_matrix(table, self.scorer.encoder), self._of_population)

    def complete(self, table: Table) -> tuple[Table, dict[str, int]]:
        """Return the rows that can be scored and counted, and how many each column costs."""
        recipe, encoder = self.scorer.recipe, self.scorer.encoder
        counting = filter(None, [recipe.roles.get("weights"), recipe.roles.get("trials")])
        needed = [*recipe.scoring_expressions(), *counting]
        needed += [column_expression(name, "", {}) for name in matrix_columns(encoder)]
        incomplete, by_column = incomplete_rows(table, needed)
        return (table if incomplete is None else table.take(~incomplete)), by_column

    def check_choices(self, table: Table) -> None:
        """Refuse a situation that has not one choice among the alternatives on offer."""
        if not self.absent_outcome and "alternative" in self.scorer.recipe.roles:
            kept = _passing(table, [*self._of_population, *self._of_outcomes])
            require_one_choice_among(self.scorer.recipe, self.scorer.outcome, table, kept)

    def judged(self, complete: Table) -> Table:
        """Return those of the complete rows whose outcome is known."""
        rows = _passing(complete, self._of_outcomes)
        return usable_rows(self.scorer.recipe, rows, Dropped(), training=False)
