"""Finds the units that belong to latent classes, and the columns that predict which."""

from dataclasses import dataclass, replace

import numpy as np

from jaxlogit.arrays import Array
from jaxlogit.design.encoder import Encoder, FormulaEncoder
from jaxlogit.design.groups.factors import GroupingFactor
from jaxlogit.design.recipe import Recipe
from jaxlogit.errors import InputError
from jaxlogit.estimation.random.grouping import one_for_each_group
from jaxlogit.estimation.segments.fit import Units
from jaxlogit.settings.random_effects import MEMBERSHIP
from jaxlogit.tables.batches import Batches
from jaxlogit.tables.evaluate import Scope
from jaxlogit.tables.table import Table
from jaxlogit.training.groups import in_whole_groups
from jaxlogit.training.random.checks import require_whole_sets
from jaxlogit.training.row_values import row_weights

_FORMULA = "model.segments.formula"
_DEPENDENT = 1e-7


@dataclass(frozen=True, eq=False)
class SegmentUnits:
    factor: GroupingFactor | None
    """None where each row is a unit."""
    units: Units


def _covariates(
    encoder: FormulaEncoder, batches: Batches[Table], codes: Array, name: str
) -> tuple[Array, Array]:
    terms = [term for term in encoder.terms if term.predictor == MEMBERSHIP]
    columns = np.array(
        [0] * encoder.intercepts[MEMBERSHIP] + [p for t in terms for p in t.positions], int
    )
    if not len(columns):
        raise InputError("this needs an intercept or a term. Use `~ 1`.", _FORMULA)
    own = encoder.only({factor for term in terms for factor in term.factors})
    picking = np.equal.outer(np.arange(len(encoder.names)), columns) * 1.0
    covariates = np.empty((codes.max() + 1, len(columns)))
    for batch, first in zip(batches, batches.first_rows, strict=True):
        values, units = (
            own.training_design(Scope(batch)).times(picking),
            codes[first : first + len(batch)],
        )
        covariates[units] = values
        if (differs := covariates[units] != values).any():
            row, column = np.argwhere(differs)[0].tolist()
            raise InputError(
                f"{batch.locate(row)}: {encoder.names[columns[column]]!r} varies within a level of "
                f"{name!r}, which belongs to one segment as a whole. Use terms that describe it.",
                _FORMULA,
            )
    left = np.abs(np.diagonal(np.linalg.qr(covariates, mode="r")))
    left = np.pad(left, (0, len(columns) - len(left)))
    if (aliased := left <= _DEPENDENT * np.linalg.norm(covariates, axis=0)).any():
        raise InputError(
            f"{encoder.names[columns[aliased.argmax()]]!r} is constant, or a combination of the terms "
            "before it. Remove it.",
            _FORMULA,
        )
    return covariates, columns


def learn_segment_units(
    recipe: Recipe, batches: Batches[Table], encoder: Encoder
) -> tuple[Batches[Table], SegmentUnits]:
    """Return the rows in batches that cut no unit, and the units."""
    model, factor = recipe.settings.model, None
    assert model.segments is not None
    if not isinstance(encoder, FormulaEncoder):
        raise InputError("segments need named columns. Use `fit` with a formula.", "model.segments")
    if by := next(iter(recipe.groupings), recipe.roles.get("group")):
        factor = GroupingFactor.of(by.column or by.text, [by], batches)
        batches = in_whole_groups(batches, factor.codes)
        codes = np.concatenate(batches.collect(factor.codes))
        if "group" in recipe.roles:
            batches.collect(
                lambda batch: require_whole_sets(recipe, batch, factor.name, factor.codes(batch))
            )
    else:
        codes = np.arange(batches.n_rows)
    name, count = factor.name if factor else "row", int(codes.max()) + 1
    if count < 2 * model.segments.count:
        raise InputError(
            f"{name!r} has {count} levels, which are too few for {model.segments.count} segments. Name "
            "another column.",
            "model.segments",
        )
    units = Units(name, codes, *_covariates(encoder, batches, codes, name), None, model.segments)
    # Within a level of `by`, a frequency repeats a row. Any other weight is the whole unit's.
    if model.weights and (model.sampled or not recipe.groupings):
        weights = np.concatenate(batches.collect(lambda batch: row_weights(recipe, Scope(batch))))
        scale = weights.mean() if model.sampled else 1.0
        units = replace(
            units, weights=one_for_each_group(codes, count, weights, "weights", name) / scale
        )
    return batches, SegmentUnits(factor, units)
