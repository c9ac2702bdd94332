"""Additive interaction: whether two exposures together add more risk than the sum of each alone."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import product
from typing import Any

import numpy as np

from jaxlogit.arrays import Array
from jaxlogit.design.encoder import FormulaEncoder
from jaxlogit.errors import InputError
from jaxlogit.inference.effects.averages import Averages, Slice
from jaxlogit.inference.effects.by_and_at import AT, Held, holding, values_to_hold, with_values
from jaxlogit.inference.effects.tables import Effects, logarithms, stacked
from jaxlogit.inference.effects.variables import FormulaVariable, Variable
from jaxlogit.records import ResultTable
from jaxlogit.tables.evaluate import Scope
from jaxlogit.tables.expressions import Expression

_WALD_ENDINGS = ("", "_std_error", "_p_value", "_low", "_high")
_RATIO_ENDINGS = ("", "_low", "_high")


def _measures(logs: Averages) -> dict[str, Averages]:
    """Return RERI, the attributable proportion, and the logarithm of the synergy index.

    `logs` are three log ratios against neither exposure: of the first, of the second and of both.
    """
    with np.errstate(all="ignore"):
        first, second, both = ratios = np.exp(logs.values)
        d_first, d_second, d_both = ratios[..., None] * logs.gradients
        reri, d_reri = both - first - second + 1, d_both - d_first - d_second
        proportion = reri / both
        d_proportion = (d_reri - proportion[:, None] * d_both) / both[:, None]
        joint, separate = both - 1, first + second - 2
        # The index is a ratio of excess risks, and has no meaning where an exposure protects.
        synergy = np.where((joint > 0) & (separate > 0), np.log(joint / separate), np.nan)
        d_synergy = d_both / joint[:, None] - (d_first + d_second) / separate[:, None]
    pairs = {
        "reri": (reri, d_reri),
        "attributable": (proportion, d_proportion),
        "synergy": (synergy, d_synergy),
    }
    columns, undetermined = np.abs(logs.columns).sum(axis=0)[None], logs.not_estimable.max()[None]
    return {n: Averages(v[None], g[None], columns, undetermined) for n, (v, g) in pairs.items()}


def _figures(effects: Effects, pair: Sequence[Variable], logs: Averages) -> dict[str, Array]:
    """Return the columns of one pair of levels, each with an item for each class."""
    figures, measures = dict[str, Array](), _measures(logs)
    limits = effects.ratio_columns(pair, logs)[:3]
    for place, name in enumerate(("ratio_first", "ratio_second", "ratio_both")):
        figures |= {
            name + end: column[place] for end, column in zip(_RATIO_ENDINGS, limits, strict=True)
        }
    for name in ("reri", "attributable"):
        columns = effects.tested(pair, measures[name]).values()
        figures |= {
            name + end: column[0] for end, column in zip(_WALD_ENDINGS, columns, strict=True)
        }
    limits = effects.ratio_columns(pair, measures["synergy"])[:3]
    return figures | {
        "synergy" + e: column[0] for e, column in zip(_RATIO_ENDINGS, limits, strict=True)
    }


def _log_risks(
    effects: Effects, first: list[Held], second: list[Held]
) -> tuple[list[str], Averages]:
    """Return the classes, and the log adjusted risk in each cell, `first` varying fastest."""
    job = partial(Slice.risks, variable=first[0].variable, values=[held.value for held in first])
    by_level = []
    for held in second:
        (risks,) = with_values(effects, [held]).average([job])
        moved = _design_row(effects, [held])
        moved[~np.isin(range(len(moved)), held.variable.positions)] = 0.0
        by_level.append(risks._replace(columns=np.abs(risks.columns) + np.abs(moved)))
    cells = Averages(*map(np.concatenate, zip(*by_level, strict=True)))
    return effects.shown_classes, logarithms(cells)


def _design_row(effects: Effects, values: Sequence[Held]) -> Array:
    """Return the design of the first row, with some of its variables set."""
    row = holding(next(effects.batches[0].slices(1)), values)
    return effects.training.encoder.design(Scope(row)).transposed_times(np.ones((1, 1)))[:, 0]


def _depends_only_on(expression: Expression, names: set[str]) -> bool:
    return all(
        name in names
        or (name in expression.derived and _depends_only_on(expression.derived[name], names))
        for name in expression.names
    )


def _has_one_odds_ratio(effects: Effects, pair: Sequence[Variable], held: set[str]) -> bool:
    """Say whether the pair's odds ratios are the same in all rows: no third variable changes them."""
    encoder = effects.training.encoder
    columns = effects.scorer.layout.column[effects.estimates.indices]
    moved = np.isin(columns, np.concatenate([variable.positions for variable in pair]))
    if not (moved.any() and effects.estimates.has_odds_ratio[moved].all()):
        return False
    if not isinstance(encoder, FormulaEncoder):
        return True
    own = {factor for v in pair if isinstance(v, FormulaVariable) for factor in v.factors}
    terms = [term for term in encoder.terms if not own.isdisjoint(term.factors)]
    expressions = (encoder.recipe.factors[name].expression for t in terms for name in t.factors)
    return all(_depends_only_on(e, held) for e in expressions)


def _log_odds(
    effects: Effects, first: list[Held], second: list[Held]
) -> tuple[list[str], Averages]:
    """Return the classes that have odds ratios, and each cell's log odds ratio against the first."""
    scorer, estimates, layout = effects.scorer, effects.estimates, effects.scorer.layout
    rows = np.array([_design_row(effects, [a, b]) for b, a in product(second, first)])
    rows -= rows[0]
    owners, columns = np.array(estimates.classes), layout.column[estimates.indices]
    moved = estimates.has_odds_ratio & rows[:, columns].any(axis=0)
    # Under partial proportional odds, the common coefficients count at every cutpoint.
    classes = list(dict.fromkeys(owners[moved & (owners != "")].tolist())) or [""]
    gradients = np.zeros((len(rows), len(classes), layout.size))
    for place, name in enumerate(classes):
        own = moved & np.isin(owners, [name, ""])
        gradients[:, place, estimates.indices[own]] = rows[:, columns[own]]
    infinite = estimates.status == "separated"
    infinite |= (estimates.status == "aliased") & (scorer.null_space is None)
    flat = gradients.reshape(-1, layout.size)
    lacking = estimates.uses(flat, infinite)
    if scorer.null_space:
        lacking |= ~scorer.null_space.determines_contrasts(layout, flat)
    undetermined = lacking.reshape(len(rows), -1).any(axis=1).astype(int)
    return classes, Averages(gradients @ scorer.estimates, gradients, rows, undetermined)


def _scales(
    effects: Effects, first: list[Held], second: list[Held], held: set[str]
) -> Iterator[tuple[str, list[str], Averages]]:
    has_odds = _has_one_odds_ratio(effects, [first[0].variable, second[0].variable], held)
    # A symmetric multinomial has no baseline class, and each segment has odds ratios of its own.
    has_odds &= not (effects.scorer.layout.is_shift.any() or effects.scorer.family.segments)
    try:
        effects.scorer.family.require_row_probabilities("adjusted risks")
    except InputError:
        if not has_odds:
            raise
    else:
        yield "risk ratio", *_log_risks(effects, first, second)
    if has_odds:
        yield "odds ratio", *_log_odds(effects, first, second)


@np.errstate(invalid="ignore")  # the logarithm of a separated risk is infinite
def additive_interaction(
    effects: Effects, first: str, second: str, at: Mapping[str, Any]
) -> ResultTable:
    """Return the measures for each pair of levels against both references, on each scale."""
    if first == second:
        raise InputError(f"name two different variables, not {first!r} twice.")
    ours, theirs = (values_to_hold(effects, name, at.get(name)) for name in (first, second))
    others = [values_to_hold(effects, n, v) for n, v in at.items() if n not in (first, second)]
    if min(len(ours), len(theirs)) < 2 or any(len(values) > 1 for values in others):
        raise InputError(
            f"give {first!r} and {second!r} at least two values each, the reference first, and any "
            "other variable one.",
            AT,
        )
    effects, tables = with_values(effects, [values[0] for values in others]), []
    pair = ours[0].variable, theirs[0].variable
    for scale, classes, cells in _scales(effects, ours, theirs, {first, second, *at}):
        against = cells.against(0)._replace(
            columns=np.abs(cells.columns) + np.abs(cells.columns[0])
        )
        for j, i in product(range(1, len(theirs)), range(1, len(ours))):
            corners = [i, j * len(ours), j * len(ours) + i]
            figures = _figures(effects, pair, Averages(*(part[corners] for part in against)))
            labels = {
                "first": f"{first} = {ours[i].label}",
                "second": f"{second} = {theirs[j].label}",
            }
            labels |= {
                "against": f"{first} = {ours[0].label}, {second} = {theirs[0].label}",
                "scale": scale,
            }
            tables.append(
                {"class": classes}
                | {name: [text] * len(classes) for name, text in labels.items()}
                | {name: column.tolist() for name, column in figures.items()}
            )
    return stacked(tables)


def asked_interactions(
    effects: Effects, by: Sequence[str], at: Mapping[str, Any]
) -> list[ResultTable]:
    """Return a table for each category in `by` or `at` with each one that it interacts with."""
    categories = {
        name: variable
        for name, variable in effects.variables.items()
        if isinstance(variable, FormulaVariable) and not variable.is_factor
        if variable.levels and len(variable.levels.values) > 1
    }
    pairs: dict[frozenset[str], tuple[str, str]] = {}
    for second, first in product([name for name in (*by, *at) if name in categories], categories):
        if (
            first != second
            and np.isin(categories[first].positions, categories[second].positions).any()
        ):
            pairs.setdefault(frozenset([first, second]), (first, second))
    return [additive_interaction(effects, *pair, {}) for pair in pairs.values()]
