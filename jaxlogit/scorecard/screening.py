"""Each candidate on its own: how much it says of the outcome, what it misses, and its nearest twin."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from jaxlogit.arrays import Array
from jaxlogit.design.binning.codes import category_codes
from jaxlogit.design.encodings import MISSING, Supervised
from jaxlogit.design.formula import Factor
from jaxlogit.design.learning import Learner
from jaxlogit.design.recipe import FORMULA, Recipe
from jaxlogit.errors import InputError
from jaxlogit.reading.sentinels import likely_codes
from jaxlogit.scorecard.tables import bin_columns
from jaxlogit.settings import EncodingSettings, Settings, label_of
from jaxlogit.settings.encodings import EVERY_PREDICTOR
from jaxlogit.tables.evaluate import Scope
from jaxlogit.tables.table import Table
from jaxlogit.training.outcome import learn_outcome
from jaxlogit.training.prepared import Prepared
from jaxlogit.training.row_values import row_weights

COLUMNS = ("variable", "iv", "gini", "bins", "missing_share", "twin", "correlation", "remark")
_SUSPICIOUS_IV = 2.0
_CELLS_AT_ONCE = 2**21
_ROWS_FOR_CODES = 20_000


def _as_evidence(chosen: EncodingSettings) -> EncodingSettings:
    """Return an encoding as a weight of evidence that keeps every row, with any bins that it has."""
    if chosen.kind == "woe":
        return chosen.model_copy(update={"missing": "level", "cross_fit": None})
    keys = chosen.model_dump(include={"bins", "edges", "special", "min_count"})
    cuts = {} if chosen.binned else {"bins": "optimal"}
    return EncodingSettings(**keys | cuts, kind="woe", missing="level")


def screening_settings(settings: Settings) -> Settings:
    """Return the settings under which every factor is a weight of evidence."""
    recipe = Recipe(settings)
    factors = {factor.expression.column or name for name, factor in recipe.factors.items()}
    encodings = {EVERY_PREDICTOR: EncodingSettings()} | recipe.settings.encodings
    for name, chosen in encodings.items():
        # The others are columns inside an expression, whose missing values they fill.
        if name in factors or name == EVERY_PREDICTOR or recipe.has_dot:
            encodings[name] = _as_evidence(chosen)
    return recipe.settings.model_copy(update={"encodings": encodings})


def _gini(non_events: Array, events: Array, evidence: Array) -> float:
    """Return that of the weights of evidence, in which rows that tie count a half."""
    places = np.unique(evidence, return_inverse=True)[1]
    good, bad = (np.bincount(places, counts) / counts.sum() for counts in (non_events, events))
    return float(2 * bad @ (good.cumsum() - good / 2) - 1)


def _figures(encoding: Supervised, special: list[float], undeclared: list[float]) -> dict[str, Any]:
    counts = np.array(encoding.counts)
    bins = bin_columns(encoding, counts, 1.0)
    lacking = np.isin(encoding.levels, [MISSING, *map(label_of, special)])
    value, remark = bins["iv"].sum(), ""
    if encoding.n_bins < 2:
        remark = "No division into bins meets `min_share` and `monotone`."
    elif value > _SUSPICIOUS_IV:
        remark = "It is so strong that it may be known only after the outcome."
    elif undeclared:
        remark = (
            f"It has {', '.join(map(label_of, undeclared))}, far from its amounts. List a code under "
            "`special`, and it gets a bin of its own."
        )
    return {
        "iv": value,
        "gini": _gini(bins["non_events"], bins["events"], bins["woe"]),
        "bins": encoding.n_bins,
        "missing_share": counts[lacking].sum() / counts.sum(),
        "remark": remark,
    }


def _undeclared_codes(scope: Scope, factor: Factor, encoding: Supervised) -> list[float]:
    """Return the numbers such as -9999 that were put in a bin with amounts."""
    if encoding.edges is None:
        return []
    values = scope.numbers(factor.expression)
    return [c for c in likely_codes(values[np.isfinite(values)]) if c not in encoding.special]


def _correlations(prepared: Prepared, encodings: dict[str, Supervised]) -> Array:
    """Return those between the rows' weights of evidence."""
    recipe = prepared.recipe
    means = [np.average(each.scores[0], weights=each.weights) for each in encodings.values()]

    def of_rows(rows: Table) -> Array:
        scope, values = Scope(rows), np.empty((len(encodings), len(rows)))
        for place, (name, encoding) in enumerate(encodings.items()):
            factor = recipe.filled(recipe.factors[name], encoding.fills)
            codes = category_codes(encoding, factor, scope)
            values[place] = encoding.columns(codes)[0] - means[place]
        if (weights := row_weights(recipe, scope)) is not None:
            values *= np.sqrt(weights)
        return values @ values.T

    n_rows = max(_CELLS_AT_ONCE // len(encodings), 1024)
    products = prepared.batches.sum(lambda batch: sum(map(of_rows, batch.slices(n_rows))))
    sizes = np.sqrt(np.diagonal(products))
    return np.clip(products / sizes / sizes[:, None], -1, 1)


def screen_rows(prepared: Prepared, given: Settings) -> pd.DataFrame:
    """Return a row for each factor, the strongest first. `given` are the user's own settings."""
    recipe = prepared.recipe
    outcome = learn_outcome(recipe, prepared.batches)[0]
    if len(outcome.classes) != 2:
        raise InputError(
            f"an information value needs an outcome of two classes, and {outcome.name!r} has "
            f"{len(outcome.classes) or 'none'}. Derive one, as in `bad: grade == 'G'`.",
            FORMULA,
        )
    if not recipe.factors:
        raise InputError("there is no candidate. List some, or write `y ~ .` for all.", FORMULA)
    learner = Learner(recipe, prepared.batches, outcome.classes, partial(outcome.codes, recipe))

    def learned(factor: Factor) -> Any:
        chosen = given.encodings.get(factor.expression.column or factor.name)
        if chosen and chosen.categorical:
            factor = replace(factor, categorical=True)
        try:
            return learner.learn(factor)
        except InputError as error:  # such as an identifier, which is no reason to stop
            return error

    found, rows = learner.each(learned), {}
    first_rows = Scope(next(prepared.batches[0].slices(_ROWS_FOR_CODES)))
    for name, each in found.items():
        if isinstance(each, Supervised):
            factor = recipe.factors[name]
            special = recipe.encoding_of(factor).special or []
            rows[name] = _figures(each, special, _undeclared_codes(first_rows, factor, each))
        else:
            rows[name] = {"remark": each.message}
    varying = {
        n: e for n, e in found.items() if isinstance(e, Supervised) and rows[n]["iv"] > 1e-12
    }
    if len(varying) > 1:
        names, correlations = list(varying), _correlations(prepared, varying)
        nearest = (np.abs(correlations) - 2 * np.eye(len(names))).argmax(axis=1)
        for place, twin in enumerate(nearest):
            rows[names[place]] |= {"twin": names[twin], "correlation": correlations[place, twin]}
    table = pd.DataFrame([{"variable": name, **row} for name, row in rows.items()], columns=COLUMNS)
    table = table.astype({"bins": "Int64", "twin": "string"})
    return table.sort_values("iv", ascending=False, kind="stable", ignore_index=True)
