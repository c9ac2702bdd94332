"""The methods of a `Model` that only a model of choices answers."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from jaxlogit.design.choice.scenarios import NamedScenarios, named_scenarios, scenario_expressions
from jaxlogit.design.missing import incomplete_rows
from jaxlogit.errors import InputError
from jaxlogit.inference.choice.imputations import OfMarket, of_fitted_situations
from jaxlogit.inference.choice.market import Market, choice_scorer
from jaxlogit.inference.result import FitResult
from jaxlogit.likelihoods.units import varies_within
from jaxlogit.reading.frames import table_from_frame
from jaxlogit.settings import validated
from jaxlogit.settings.choice import ChoiceSettings
from jaxlogit.tables.batches import Batches
from jaxlogit.tables.evaluate import Scope
from jaxlogit.tables.expressions import Expression
from jaxlogit.tables.table import Table
from jaxlogit.training.row_values import row_weights

Scenarios = Mapping[str, Mapping[str, Any]]


class ChoiceMethods:
    """Each averages over the fitted situations, or over `rows`, which need no outcome."""

    _result: FitResult

    def shares(self, scenarios: Scenarios | None = None, *, rows: Any = None) -> pd.DataFrame:
        """Return the alternatives' shares, as they are and under scenarios, as in `shares.csv`.

        Parameters
        ----------
        scenarios : by name, each with `change`, `without` or both. By default those of the fit
        rows : the situations to average over, laid out as the training rows were

        >>> model.shares({"dearer bus": {"change": {"price": {"bus": "price * 1.1"}}}})
        """
        if scenarios is None and rows is None and "shares" in self._result.tables:
            return pd.DataFrame(self._result.tables["shares"])
        named = self._scenarios(scenarios)
        return self._of_market(rows, named, lambda market: market.shares(named))

    def elasticities(
        self, variables: str | Sequence[str] | None = None, *, rows: Any = None
    ) -> pd.DataFrame:
        """Return the own and cross elasticities of the shares, as in `elasticities.csv`.

        Each is the percentage by which the share of `alternative` moves when `variable` rises by
        1% for the alternative `changed`.

        Parameters
        ----------
        variables : by default each number that differs between the alternatives
        rows : the situations to average over, laid out as the training rows were

        >>> model.elasticities("price").pivot(index="changed", columns="alternative")["estimate"]
        """
        if variables is None and rows is None and "elasticities" in self._result.tables:
            return pd.DataFrame(self._result.tables["elasticities"])
        names = [variables] if isinstance(variables, str) else variables
        return self._of_market(rows, {}, lambda market: market.elasticities(names, "variables"))

    def consumer_surplus(
        self, scenarios: Scenarios | None = None, price: str | None = None, *, rows: Any = None
    ) -> pd.DataFrame:
        """Return each scenario's change in consumer surplus per situation, as in `surplus.csv`.

        Parameters
        ----------
        scenarios : by name, each with `change`, `without` or both. By default those of the fit
        price : the variable that is money, and whose units the result has. By default the fit's
        rows : the situations to average over, laid out as the training rows were

        >>> model.consumer_surplus({"no bus": {"without": ["bus"]}}, price="cost")
        """
        result, stated = self._result, self._result.settings.choice
        if scenarios is None and price is None and rows is None and "surplus" in result.tables:
            return pd.DataFrame(result.tables["surplus"])
        named, price = self._scenarios(scenarios), price or (stated.price if stated else None)
        if not (named and price):
            raise InputError(
                "consumer surplus is the value of a change, in money. Give `scenarios`, and name "
                "the variable that is the `price`."
            )
        return self._of_market(rows, named, lambda market: market.surplus(named, price, "price"))

    def _scenarios(self, given: Scenarios | None) -> NamedScenarios:
        if given is None:
            return named_scenarios(self._result.settings.choice)
        return named_scenarios(validated(ChoiceSettings, {"scenarios": given}), "scenarios")

    def _of_market(self, rows: Any, scenarios: NamedScenarios, make: OfMarket) -> pd.DataFrame:
        result, scorer = self._result, choice_scorer(self._result.scorer)
        read = scenario_expressions(scenarios, scorer.recipe.derived)
        if rows is not None:
            situations = Batches([self._situations(rows, read)])
            return pd.DataFrame(make(Market(scorer, result.estimates, situations)))
        if result.training is None:
            raise InputError("a saved model keeps no situations. Give some as `rows`.", "rows")
        columns = result.training.batches[0].columns
        for name, key in (item for expression in read for item in expression.sources.items()):
            if name not in columns:
                raise InputError(
                    f"the fit read no column {name!r}. If your table has it, give that as `rows`. "
                    "If it is text, put it in quotes.",
                    key,
                )
        return pd.DataFrame(of_fitted_situations(result, make))

    def _situations(self, rows: Any, read: list[Expression]) -> Table:
        """Return the rows that were on offer and have every input, with the columns in `read`."""
        scorer = choice_scorer(self._result.scorer)
        recipe, needs = scorer.recipe, scorer.needs
        weights = list(filter(None, [recipe.roles.get("weights")]))
        further = recipe.needs([*weights, *read])
        needs = replace(
            needs, names={**further.names, **needs.names}, labels=needs.labels | further.labels
        )
        table = table_from_frame(rows, needs, recipe.settings.data.missing)
        table = table.take(scorer.offered(table))
        incomplete, _ = incomplete_rows(table, [*recipe.scoring_expressions(), *weights])
        table = table if incomplete is None else table.take(~incomplete)
        if not len(table):
            raise InputError("no row is on offer and has every value. Check the rows.", "rows")
        if (values := row_weights(recipe, Scope(table))) is not None:
            faulty = (values < 0) | varies_within(scorer.groups(table), values) | (not values.any())
            if faulty.any():
                raise InputError(
                    f"{table.locate(int(faulty.argmax()))}: {weights[0].text!r} cannot weigh this "
                    "situation. Give all its rows one weight, of 0 or more, and some situation more.",
                    "rows",
                )
        return table
