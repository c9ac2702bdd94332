"""The methods of a `Model` that average its predictions: over all rows, or within subgroups."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import pandas as pd

from jaxlogit.errors import InputError
from jaxlogit.inference.effects.interaction import additive_interaction
from jaxlogit.inference.effects.subgroups import Subgroups
from jaxlogit.inference.pooling.quantities import effects_of, table_from_rows
from jaxlogit.inference.result import FitResult
from jaxlogit.records import ResultTable
from jaxlogit.settings import label_of

By = str | Sequence[str] | None
At = Mapping[str, Any] | None


def _held(at: At) -> dict[str, Any]:
    if at is not None and not isinstance(at, Mapping):
        raise InputError("give the values by name, as in at={'age': [40, 60]}.", "at")
    return {label_of(name): wanted for name, wanted in (at or {}).items()}


def _columns(by: By) -> list[str]:
    names = by if isinstance(by, list | tuple) else [] if by is None else [by]
    if not all(isinstance(name, str | int) for name in names):
        raise InputError("give the name of a column, or a list of names.", "by")
    return list(map(label_of, names))


def _of_subgroups(
    result: FitResult, by: By, at: At, make: Callable[[Subgroups], ResultTable], saved: str = ""
) -> pd.DataFrame:
    """Return the table `saved`, if the fit made it for these subgroups, or else make it."""
    names, held, asked = _columns(by), _held(at), result.settings.inference
    if saved in result.tables and repr((names, held)) == repr((asked.by, asked.at)):
        return pd.DataFrame(result.tables[saved])
    result.scorer.family.require_row_probabilities("effects")
    return pd.DataFrame(table_from_rows(result, lambda whole: make(Subgroups(whole, names, held))))


def _of_all_variables(result: FitResult, name: str, by: By, at: At) -> pd.DataFrame:
    """Return the table `effects` or `risks`."""
    if _columns(by) or _held(at):
        return _of_subgroups(result, by, at, lambda own: own.tables()[name], f"subgroup_{name}")
    return pd.DataFrame(
        (result.tables if name in result.tables else effects_of(result).tables())[name]
    )


def _at_common_values(
    result: FitResult,
    by: By,
    at: At,
    make: Callable[[Subgroups, str, Any], ResultTable],
    variable: str,
    values: Any,
) -> pd.DataFrame:
    """Without `values`, all subgroups and copies take the grid of the first copy's rows."""

    def of_copy(own: Subgroups) -> ResultTable:
        nonlocal values
        if values is None:
            values = own.whole.usual_values(variable)
        return make(own, variable, values)

    return _of_subgroups(result, by, at, of_copy)


class EffectMethods:
    """Each is an average over the training rows.

    `by` names one or more columns, whose subgroups each get an average over their own rows. `at`
    holds variables at a value, or at each of several, in every row.
    """

    _result: FitResult

    def effects(self, *, by: By = None, at: At = None) -> pd.DataFrame:
        """Return the average marginal effects, as in `effects.csv`.

        Parameters
        ----------
        by : a column, or a list of them, whose subgroups get effects of their own
        at : values to hold other variables at, as {"age": [40, 60]}

        >>> model.effects(by="sex").set_index(["subgroup", "variable", "level"])
        """
        return _of_all_variables(self._result, "effects", by, at)

    def effect_curve(
        self, variable: str, values: Any = None, *, by: By = None, at: At = None
    ) -> pd.DataFrame:
        """Return the average probability with `variable` set to each of `values` in every row.

        The usual values are a category's levels, or a grid over the bulk of a number. `by` and `at`
        are as in `effects`.

        >>> model.effect_curve("x", [-1, 0, 1])
        """
        result = self._result
        if not (_columns(by) or _held(at)):
            return pd.DataFrame(effects_of(result).curve(variable, values))
        return _at_common_values(result, by, at, Subgroups.curve, variable, values)

    def risks(
        self, variable: str | None = None, values: Any = None, *, by: By = None, at: At = None
    ) -> pd.DataFrame:
        """Return adjusted risks with their differences and ratios, as in `risks.csv`.

        They are against the reference level, or the first of `values`. With no `variable`, all
        categories and 0/1 columns are listed. `by` and `at` are as in `effects`.

        >>> model.risks("g", by="sex")
        """
        result = self._result
        if variable is None and values is not None:
            raise InputError("name the variable that these values are of.", "values")
        if variable is None:
            return _of_all_variables(result, "risks", by, at)
        if not (_columns(by) or _held(at)):
            return pd.DataFrame(effects_of(result).risks(variable, values))
        return _at_common_values(result, by, at, Subgroups.risks, variable, values)

    def subgroup_differences(self, *, by: By = None, at: At = None) -> pd.DataFrame:
        """Return each subgroup's effects less the first one's, and the ratios of their risk ratios.

        `by` and `at` are as in `effects`. With neither, they are those under `inference`.

        >>> model.subgroup_differences(by="sex")
        """
        if by is None and at is None:
            by, at = self._result.settings.inference.by, self._result.settings.inference.at
        return _of_subgroups(self._result, by, at, Subgroups.differences, "subgroup_differences")

    def additive_interaction(self, first: str, second: str, *, at: At = None) -> pd.DataFrame:
        """Return the relative excess risk due to interaction (RERI), and its kindred measures.

        Parameters
        ----------
        first, second : the two exposures. Each of a category's levels is compared with its reference
        at : the values of either to compare, the reference first, and one value of any other variable

        >>> model.additive_interaction("smoker", "age", at={"age": [40, 60]})
        """
        names, held = (label_of(first), label_of(second)), _held(at)
        table = table_from_rows(self._result, lambda own: additive_interaction(own, *names, held))
        return pd.DataFrame(table)
