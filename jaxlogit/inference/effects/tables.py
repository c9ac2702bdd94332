"""Average marginal effects and adjusted risks, with standard errors by the delta method."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from jaxlogit.arrays import Array
from jaxlogit.design.encodings import find_level
from jaxlogit.errors import InputError, suggest
from jaxlogit.inference.effects.averages import Averages, FittedRows, Slice, plain_slope
from jaxlogit.inference.effects.variables import FormulaVariable, Variable, find_variables
from jaxlogit.inference.estimates import Estimates
from jaxlogit.inference.wald import probability_columns, wald_columns
from jaxlogit.records import NOT_ESTIMABLE, ResultTable
from jaxlogit.scoring.scorer import Scorer
from jaxlogit.settings import label_of
from jaxlogit.tables.table import Column, Table
from jaxlogit.training.training import Training

_GRID_POINTS = 21
_GRID_SAMPLE = 2**16
EFFECT_COLUMNS = ("estimate", "std_error", "p_value", "ci_low", "ci_high")
_RISK_COLUMNS = (
    *("risk", "risk_std_error", "risk_low", "risk_high"),
    *("difference", "difference_std_error", "difference_low", "difference_high"),
    *("ratio", "ratio_low", "ratio_high", "ratio_p_value"),
)


class Lines(NamedTuple):
    """A variable's lines in a table."""

    variable: str
    labels: Sequence[Any]
    columns: Iterable[Array]
    """Each of shape (labels, classes)."""
    not_estimable: Array


class Effect(NamedTuple):
    """A variable's average effect: one slope, or a change for each level but the reference."""

    variable: Variable
    effect: Averages
    risks: Averages | None = None
    """At each of its levels, if it has levels."""

    @property
    def reference(self) -> int:
        assert self.variable.levels is not None
        return list(self.variable.levels.values).index(self.variable.levels.reference)

    @property
    def labels(self) -> list[str]:
        levels = self.variable.levels
        return [label for label in levels.values if label != levels.reference] if levels else [""]

    def against_reference(self, by_level: Averages) -> Averages:
        changes = by_level.against(self.reference)
        return Averages(*(np.delete(part, self.reference, 0) for part in changes))


def logarithms(risks: Averages) -> Averages:
    with np.errstate(all="ignore"):
        gradients = risks.gradients / risks.values[..., None]
        return risks._replace(values=np.log(risks.values), gradients=gradients)


def stacked(tables: Sequence[ResultTable]) -> ResultTable:
    """Return the rows of tables that have the same columns."""
    return {name: [cell for table in tables for cell in table[name]] for name in tables[0]}


@dataclass(frozen=True, eq=False)
class Effects:
    """A fit's effects, averaged over its training rows or over some of them."""

    training: Training
    batches: Sequence[Table]
    scorer: Scorer
    estimates: Estimates
    whole: "Effects | None" = field(default=None, kw_only=True)
    """Of all the rows, where these are a subgroup's. The variables and their levels are found there."""

    @classmethod
    def of(
        cls,
        training: Training,
        batches: Sequence[Table],
        scorer: Scorer,
        estimates: Estimates,
        key: str | None = None,
    ) -> "Effects":
        """Refuse a likelihood that has no effects. `key` is the setting that asked for them."""
        scorer.family.require_row_probabilities("effects", key)
        return cls(training, batches, scorer, estimates)

    def over(self, batches: Sequence[Table]) -> "Effects":
        """Return the effects of the same variables, averaged over other rows."""
        return replace(self, batches=batches, whole=self.whole or self)

    def _columns_of(self, chosen: Array) -> Array:
        return self.scorer.layout.column[self.estimates.indices[chosen]]

    @cached_property
    def _separated(self) -> Array:
        return self._columns_of(self.estimates.status == "separated")

    @cached_property
    def _without_std_error(self) -> Array:
        """The columns whose coefficients are infinite, at a bound, or of learned values."""
        estimates = self.estimates
        lacking = np.isin(estimates.status, ["separated", "bound"]) | estimates.learned
        return self._columns_of(lacking)

    @cached_property
    def variables(self) -> dict[str, Variable]:
        if self.whole:
            return self.whole.variables
        found = find_variables(self.training.encoder, self.batches)
        return {variable.name: variable for variable in found}

    @cached_property
    def _shown(self) -> list[int]:
        """The places of the classes that results list: the event alone, or else all."""
        return self.scorer.family.response.reported_classes(self.scorer.family.n_classes)

    @property
    def shown_classes(self) -> list[str]:
        return [self.training.outcome.classes[place] for place in self._shown]

    @property
    def _level(self) -> float:
        return self.training.recipe.settings.inference.level

    def average(self, jobs: Sequence[Callable[[Slice], Averages]]) -> list[Averages]:
        classes = np.argsort(self.training.outcome.order)[self._shown]
        return FittedRows(self.training, self.batches, self.scorer, classes).average(jobs)

    def _judged(self, averages: Averages, fragile: bool = False) -> tuple[Array, Array]:
        """Return estimates and standard errors, less those that the data do not determine.

        `fragile` says that they rest on a coefficient with no standard error, whatever they move.
        """
        values, gradients, columns, not_estimable = averages
        std_errors, values = np.full(values.shape, np.nan), values.copy()
        if (covariance := self.estimates.covariance) and not fragile:
            flat = gradients.reshape(-1, gradients.shape[-1])
            std_errors.flat[:] = covariance.std_errors(flat, averaged=True)
        std_errors[columns[:, self._without_std_error].any(axis=1)] = np.nan
        values[not_estimable > 0] = std_errors[not_estimable > 0] = np.nan
        return values, std_errors

    def _is_learned(self, variable: Variable) -> bool:
        return bool(np.isin(variable.positions, self.training.encoder.supervised_columns).any())

    def tested(self, variables: Sequence[Variable], averages: Averages) -> dict[str, Array]:
        """Return quantities that depend on `variables`, with their tests against 0 and intervals."""
        judged = self._judged(averages, any(map(self._is_learned, variables)))
        return wald_columns(*judged, self._level, self.estimates.df)

    def ratio_columns(self, variables: Sequence[Variable], logs: Averages) -> list[Array]:
        """Return ratios, their limits and their p-values, from their logarithms."""
        with np.errstate(all="ignore"):
            columns = self.tested(variables, logs)
            return [
                *(np.exp(columns[n]) for n in ("estimate", "ci_low", "ci_high")),
                columns["p_value"],
            ]

    def _risk_columns(self, variable: Variable, risks: Averages) -> dict[str, Array]:
        # With a separated intercept, the level that moves no column is the separated one.
        separated = 0 in self._separated and np.isin(variable.positions, self._separated).any()
        judged = self._judged(risks, bool(separated) or self._is_learned(variable))
        return probability_columns(*judged, self._level, self.estimates.df)

    def _compared(
        self, variable: Variable, labels: list[Any], risks: Averages, reference: int
    ) -> Lines:
        """Return the lines of a table of risks."""
        risk = self._risk_columns(variable, risks)
        difference = self.tested([variable], risks.against(reference))
        del difference["p_value"]
        with np.errstate(invalid="ignore"):
            ratios = self.ratio_columns([variable], logarithms(risks).against(reference))
        against = [*difference.values(), *ratios]

        for column in against:
            column[reference] = np.nan
        return Lines(variable.name, labels, [*risk.values(), *against], risks.not_estimable)

    def of_variables(self, variables: Sequence[Variable]) -> list[Effect]:
        """Return their effects, from one pass over the rows."""
        own = [variable for variable in variables if not variable.plain]
        shared, *results = self.average([Slice.predictor_slopes, *map(_job, own)])
        averages, n_rows = dict(zip(own, results, strict=True)), sum(map(len, self.batches))
        effects = []
        for variable in variables:
            average = averages.get(variable) or plain_slope(
                shared, self.scorer, variable.positions[0], n_rows
            )
            effect = Effect(variable, average)
            if variable.levels:
                effect = Effect(variable, effect.against_reference(average), average)
            elif average.columns[:, self._separated].any():  # a step has no average slope
                effect = Effect(variable, average._replace(values=average.values * np.nan))
            effects.append(effect)
        return effects

    def tables(self) -> dict[str, ResultTable]:
        """Return the effects of all variables, and the adjusted risks of those with levels."""
        return self.tables_of(self.of_variables(list(self.variables.values())))

    def tables_of(self, found: Sequence[Effect]) -> dict[str, ResultTable]:
        effects, risks = [], []
        for own in found:
            variable, columns = own.variable, self.tested([own.variable], own.effect).values()
            effects.append(Lines(variable.name, own.labels, columns, own.effect.not_estimable))
            if own.risks and variable.levels:
                labels = list(variable.levels.values)
                risks.append(self._compared(variable, labels, own.risks, own.reference))

        return {
            "effects": self.table(effects, "level", EFFECT_COLUMNS),
            "risks": self.table(risks, "level", _RISK_COLUMNS),
        }

    def curve(self, name: str, wanted: Any) -> ResultTable:
        """Return the average probability with the variable at each value."""
        variable, labels, risks = self._risks_at(name, wanted)
        columns = self._risk_columns(variable, risks)
        table = self.table(
            [Lines(name, labels, columns.values(), risks.not_estimable)], "value", list(columns)
        )
        del table["variable"]
        return table

    def risks(self, name: str, wanted: Any) -> ResultTable:
        """Return adjusted risks against the first of `wanted`, or else the reference level."""
        variable, labels, risks = self._risks_at(name, wanted)
        own = wanted is None and variable.levels
        reference = labels.index(own.reference) if own else 0
        return self.table(
            [self._compared(variable, labels, risks, reference)], "level", _RISK_COLUMNS
        )

    def usual_values(self, name: str) -> list[float] | None:
        """Return the grid that a number's curve has by default. A category needs none."""
        variable = self._variable(name)
        return None if variable.levels else points_of(variable, None, self.batches)[0]

    def _variable(self, name: str) -> Variable:
        if name not in self.variables:
            raise InputError(f"the model has no variable {name!r}. {suggest(name, self.variables)}")
        return self.variables[name]

    def _risks_at(self, name: str, wanted: Any) -> tuple[Variable, list[Any], Averages]:
        variable = self._variable(name)

        labels, values = points_of(variable, wanted, self.batches)
        (risks,) = self.average([partial(Slice.risks, variable=variable, values=values)])
        undefined = ~np.isfinite(risks.values + risks.columns.sum(axis=1)[:, None]).all(axis=1)
        if undefined.any() and wanted is not None:
            raise InputError(
                f"a term is undefined where {name} = {labels[undefined.argmax()]}. Leave it out."
            )
        return variable, labels, risks

    def table(self, blocks: Sequence[Lines], label: str, names: Sequence[str]) -> ResultTable:
        """Return rows by class, then by variable, then by value."""
        table: ResultTable = {name: [] for name in ("class", "variable", label, *names)}
        for number, label_of_class in enumerate(self.shown_classes):
            for variable, labels, columns, _ in blocks:
                table["class"] += [label_of_class] * len(labels)
                table["variable"] += [variable] * len(labels)
                table[label] += labels
                for name, column in zip(names, columns, strict=True):
                    table[name] += column[:, number].tolist()
        if not self.scorer.determines_all:
            counts = [count for lines in blocks for count in lines.not_estimable.tolist()]
            table[NOT_ESTIMABLE] = counts * len(self._shown)
        return table


def _job(variable: Variable) -> Callable[[Slice], Averages]:
    if variable.levels:
        return partial(Slice.risks, variable=variable, values=list(variable.levels.values.values()))
    assert isinstance(variable, FormulaVariable)
    return partial(Slice.slope, variable=variable)


def points_of(
    variable: Variable, wanted: Any, batches: Sequence[Table], key: str = "values"
) -> tuple[list[Any], list[Column]]:
    """Return the values that results show, and each of them as a one-row column."""
    if wanted is not None:
        wanted = np.ravel(np.asarray(wanted, object)).tolist()
        if not wanted:
            raise InputError("give at least one value, or none for the usual ones.", key)
    if levels := variable.levels:
        labels = list(levels.values)
        if wanted is not None:
            places = [find_level(label_of(v), labels, levels.numbers, key) for v in wanted]
            labels = [labels[place] for place in places]
        return labels, [levels.values[label] for label in labels]
    try:
        numbers = _grid(variable, batches) if wanted is None else np.array(wanted, np.float64)
    except (TypeError, ValueError):
        numbers = np.array([np.nan])
    if not np.isfinite(numbers).all():
        raise InputError(f"{variable.name!r} is a number. Give finite numbers.", key)
    return numbers.tolist(), list(numbers[:, None])


def _grid(variable: Variable, batches: Sequence[Table]) -> Array:
    """Return even steps from the 1st to the 99th percentile, or the values if there are few."""
    stride = max(1, sum(map(len, batches)) // _GRID_SAMPLE)
    sample = np.concatenate(
        [variable.numbers(batch.take(np.arange(0, len(batch), stride))) for batch in batches]
    )
    sample = sample[~np.isnan(sample)]
    if len(distinct := np.unique(sample)) <= _GRID_POINTS:
        return distinct
    low, high = np.quantile(sample, [0.01, 0.99])
    return np.unique(np.linspace(low, high, _GRID_POINTS))
