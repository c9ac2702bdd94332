"""Average marginal effects and adjusted risks, with errors by the delta method."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from jaxlogit.arrays import Array
from jaxlogit.design.encodings import find_level
from jaxlogit.errors import InputError, suggest
from jaxlogit.inference.covariance.matrix import Covariance
from jaxlogit.inference.effects.averages import Averages, Predictor, Slice, plain_slope
from jaxlogit.inference.effects.variables import FormulaVariable, Variable, find_variables
from jaxlogit.inference.hypotheses.wald import probability_columns, wald_columns
from jaxlogit.likelihoods import Likelihood
from jaxlogit.likelihoods.family import Family
from jaxlogit.records import Estimates, ResultTable
from jaxlogit.scoring.scorer import Scorer
from jaxlogit.settings import label_of
from jaxlogit.tables.table import Column, Table
from jaxlogit.training.solution import Solution
from jaxlogit.training.training import Training

_GRID_POINTS = 21
_GRID_SAMPLE = 2**16
_EFFECT_COLUMNS = ("estimate", "std_error", "p_value", "ci_low", "ci_high")
_RISK_COLUMNS = (
    *("risk", "risk_std_error", "risk_low", "risk_high"),
    *("difference", "difference_std_error", "difference_low", "difference_high"),
    *("ratio", "ratio_low", "ratio_high", "ratio_p_value"),
)

Block = tuple[str, Sequence[Any], Iterable[Array]]
"""A variable, some of its values, and columns of shape (values, classes)."""


def require_row_probabilities(likelihood: Likelihood, what: str, key: str | None = None) -> None:
    if likelihood.grouped:
        raise InputError(
            f"a {likelihood.name} model gives a row no probability apart from its group, so it has "
            f"no {what}. Read its coefficients.",
            key,
        )
    if likelihood.outcomes is None:
        raise InputError(
            f"the likelihood {likelihood.name!r} lists no classes, so it has no {what}. Read its "
            "coefficients.",
            key,
        )


def columns_of(entries: Array, family: Family, width: int) -> Array:
    """Return the column of each entry of the whole vector. An extra goes with the constant."""
    return np.where(entries < family.n_predictors * width, entries % width, 0)


def whole_covariance(estimates: Estimates, size: int) -> Covariance | None:
    """Return a model's covariance over the whole vector: 0 where it is held, NaN where unknown."""
    if estimates.covariance is None:
        return None
    whole, moving = np.zeros((size, size)), np.isin(estimates.status, ["ok", "separated"])
    entries = estimates.entries[moving]
    whole[np.ix_(entries, entries)] = estimates.covariance[np.ix_(moving, moving)]
    if estimates.root is None:
        return Covariance(whole)
    root = np.zeros((size, estimates.root.shape[1]))
    root[entries] = estimates.root[moving]
    return Covariance(whole, root.view)


@dataclass(frozen=True, eq=False)
class Effects:
    """What effects need of a solution. It holds on to no packed rows."""

    training: Training
    batches: Sequence[Table]
    """The rows to average over."""
    vector: Array
    direction: Array | None
    covariance: Covariance | None
    """Over the whole vector. Separated entries are in it, as some of their sums are finite."""
    aliased: list[int]
    separated: Array
    """The columns that have a separated coefficient."""
    bound: Array
    """Those that have one at a bound."""

    @classmethod
    def of(cls, solution: Solution, covariance: Covariance | None) -> "Effects":
        training, limit = solution.training, solution.optimum.limit
        require_row_probabilities(training.family.likelihood, "effects")
        infinite = np.flatnonzero(limit.infinite) if limit else np.zeros(0, int)
        separated, bound = (
            columns_of(entries, training.family, len(training.encoder.names))
            for entries in (infinite, solution.optimum.at_bound)
        )
        vector, direction = solution.optimum.estimates, limit.direction if limit else None
        aliased = list(solution.problem.aliased)
        return cls(
            training, training.batches, vector, direction, covariance, aliased, separated, bound
        )

    @classmethod
    def of_model(
        cls, training: Training, batches: Sequence[Table], scorer: Scorer, estimates: Estimates
    ) -> "Effects":
        """Do without a new fit. What needs a separated entry's covariance then has no error."""
        require_row_probabilities(training.family.likelihood, "effects")
        width = len(training.encoder.names)
        aliased, separated, bound = (
            columns_of(estimates.entries[estimates.status == status], scorer.family, width)
            for status in ("aliased", "separated", "bound")
        )
        covariance = whole_covariance(estimates, len(scorer.estimates))
        vector, direction = scorer.estimates, scorer.direction
        return cls(
            training, batches, vector, direction, covariance, aliased.tolist(), separated, bound
        )

    @cached_property
    def variables(self) -> dict[str, Variable]:
        found = find_variables(self.training.encoder, self.batches)
        return {variable.name: variable for variable in found}

    @cached_property
    def _shown(self) -> list[int]:
        """The places of the classes that results list: the event alone, or else all."""
        binary = self.training.family.likelihood.outcomes == "binary"
        return [1] if binary else list(range(self.training.family.n_classes))

    @property
    def _level(self) -> float:
        return self.training.recipe.settings.inference.level

    def _average(self, jobs: Sequence[Callable[[Slice], Averages]]) -> list[Averages]:
        classes = np.argsort(self.training.outcome.order)[self._shown]
        predictor = Predictor(self.training, self.batches, self.vector, self.direction, classes)
        return predictor.average(jobs)

    def _judged(self, averages: Averages, fragile: bool = False) -> tuple[Array, Array]:
        """Return estimates and errors, less those that rest on a coefficient with no estimate.

        `fragile` says that they rest on a separated one, whichever columns they move.
        """
        values, gradients, columns = averages
        errors, values = np.full(values.shape, np.nan), values.copy()
        if self.covariance:
            errors.flat[:] = self.covariance.errors(gradients.reshape(-1, len(self.vector)))
        errors[columns[:, np.append(self.separated, self.bound)].any(axis=1) | fragile] = np.nan
        unknown = columns[:, self.aliased].any(axis=1)
        values[unknown] = errors[unknown] = np.nan
        return values, errors

    def _tested(self, variable: Variable, values: Array, errors: Array) -> dict[str, Array]:
        columns = wald_columns(values, errors, self._level)
        if np.isin(variable.positions, self.training.encoder.supervised_columns).any():
            columns["p_value"] = np.full(values.shape, np.nan)
        return columns

    def _risk_columns(self, variable: Variable, risks: Averages) -> dict[str, Array]:
        # With a separated intercept, the level that moves no column is the separated one.
        fragile = 0 in self.separated and np.isin(variable.positions, self.separated).any()
        return probability_columns(*self._judged(risks, bool(fragile)), self._level)

    def _compared(self, variable: Variable, risks: Averages, reference: int) -> list[Array]:
        """Return the columns of a table of risks."""
        risk = self._risk_columns(variable, risks)
        changes = _changes(risks, reference)
        difference = self._tested(variable, *self._judged(changes))
        with np.errstate(all="ignore"):
            logs = np.log(risks.values), risks.gradients / risks.values[..., None], risks.columns
            ratio = self._tested(variable, *self._judged(_changes(Averages(*logs), reference)))
            ratios = [np.exp(ratio[name]) for name in ("estimate", "ci_low", "ci_high")]
        del difference["p_value"]
        against = [*difference.values(), *ratios, ratio["p_value"]]
        for column in against:
            column[reference] = np.nan
        return [*risk.values(), *against]

    def tables(self) -> dict[str, ResultTable]:
        """Return the effects of all variables, and the adjusted risks of those with levels."""
        own = [variable for variable in self.variables.values() if not variable.plain]
        shared, *results = self._average([Slice.predictor_slopes, *map(_job, own)])
        averages, width = dict(zip(own, results, strict=True)), len(self.training.encoder.names)
        effects: list[Block] = []
        risks: list[Block] = []
        for name, variable in self.variables.items():
            if variable.levels:
                labels = list(variable.levels.values)
                reference = labels.index(variable.levels.reference)
                risks.append(
                    (name, labels, self._compared(variable, averages[variable], reference))
                )
                changes = _changes(averages[variable], reference)
                values, errors = (np.delete(part, reference, 0) for part in self._judged(changes))
                labels = labels[:reference] + labels[reference + 1 :]
            else:
                slope = averages.get(variable) or plain_slope(
                    shared, self.vector, variable.positions[0], width
                )
                labels, (values, errors) = [""], self._judged(slope)
                if slope.columns[:, self.separated].any():  # a step has no average slope
                    values[:] = np.nan
            effects.append((name, labels, self._tested(variable, values, errors).values()))
        return {
            "effects": self._table(effects, "level", _EFFECT_COLUMNS),
            "risks": self._table(risks, "level", _RISK_COLUMNS),
        }

    def curve(self, name: str, wanted: Any) -> ResultTable:
        """Return the average probability with the variable at each value."""
        variable, labels, risks = self._risks_at(name, wanted)
        columns = self._risk_columns(variable, risks)
        table = self._table([(name, labels, columns.values())], "value", list(columns))
        del table["variable"]
        return table

    def risks(self, name: str, wanted: Any) -> ResultTable:
        """Return adjusted risks against the first of `wanted`, or else the reference level."""
        variable, labels, risks = self._risks_at(name, wanted)
        own = wanted is None and variable.levels
        reference = labels.index(own.reference) if own else 0
        block = (name, labels, self._compared(variable, risks, reference))
        return self._table([block], "level", _RISK_COLUMNS)

    def _risks_at(self, name: str, wanted: Any) -> tuple[Variable, list[Any], Averages]:
        if name not in self.variables:
            raise InputError(f"the model has no variable {name!r}. {suggest(name, self.variables)}")
        variable = self.variables[name]
        labels, values = _points(variable, wanted, self.batches)
        (risks,) = self._average([partial(Slice.risks, variable=variable, values=values)])
        undefined = ~np.isfinite(risks.values + risks.columns.sum(axis=1)[:, None]).all(axis=1)
        if undefined.any() and wanted is not None:
            raise InputError(
                f"a term is undefined where {name} = {labels[undefined.argmax()]}. Leave it out."
            )
        return variable, labels, risks

    def _table(self, blocks: Sequence[Block], label: str, names: Sequence[str]) -> ResultTable:
        """Return rows by class, then by variable, then by value."""
        table: ResultTable = {name: [] for name in ("class", "variable", label, *names)}
        for number, place in enumerate(self._shown):
            for variable, labels, columns in blocks:
                table["class"] += [self.training.outcome.classes[place]] * len(labels)
                table["variable"] += [variable] * len(labels)
                table[label] += labels
                for name, column in zip(names, columns, strict=True):
                    table[name] += column[:, number].tolist()
        return table


def _job(variable: Variable) -> Callable[[Slice], Averages]:
    if variable.levels:
        return partial(Slice.risks, variable=variable, values=list(variable.levels.values.values()))
    assert isinstance(variable, FormulaVariable)
    return partial(Slice.slope, variable=variable)


def _changes(averages: Averages, reference: int) -> Averages:
    return Averages(*(part - part[reference] for part in averages))


def _points(
    variable: Variable, wanted: Any, batches: Sequence[Table]
) -> tuple[list[Any], list[Column]]:
    """Return the values that results show, and each of them as a one-row column."""
    if wanted is not None:
        wanted = np.ravel(np.asarray(wanted, object)).tolist()
        if not wanted:
            raise InputError("give at least one value, or none for the usual ones.", "values")
    if levels := variable.levels:
        labels = list(levels.values)
        if wanted is not None:
            places = [find_level(label_of(v), labels, levels.numbers, "values") for v in wanted]
            labels = [labels[place] for place in places]
        return labels, [levels.values[label] for label in labels]
    try:
        numbers = _grid(variable, batches) if wanted is None else np.array(wanted, np.float64)
    except (TypeError, ValueError):
        numbers = np.array([np.nan])
    if not np.isfinite(numbers).all():
        raise InputError(f"{variable.name!r} is a number. Give finite numbers.", "values")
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
