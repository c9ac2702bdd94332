"""The unit of a likelihood: the rows that make one independent term of its sum."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxlogit.arrays import Array
from jaxlogit.errors import InputError
from jaxlogit.likelihoods.record import Likelihood

# Information that is this small a part of the rows' weight is rounding.
_ROUNDING = 1e-13


def varies_within(groups: Array, values: Array) -> Array:
    """Return, for each row, whether `values` differ within its group. Groups count from 0."""
    one = np.empty(groups.max(initial=-1) + 1, values.dtype)
    one[groups] = values
    return (np.bincount(groups, values != one[groups]) > 0)[groups]


def has_event(groups: Array, y: Array) -> Array:
    """Return, for each row, whether its group has an event. Groups count from 0."""
    return (np.bincount(groups, y == 1) > 0)[groups]


@dataclass(frozen=True)
class Unit:
    """What all units share. Unless one says otherwise, each row stands alone."""

    likelihood: Likelihood

    @property
    def unused_keys(self) -> tuple[str, tuple[str, ...]]:
        """Why some keys under `model` do not apply to this unit, and those keys."""
        raise NotImplementedError

    def require_column(self, group: str | None) -> None:
        """Ask for `model.group`, if rows must be told which unit they belong to."""

    def require_row_probabilities(self, wanted: str, key: str | None = None) -> None:
        """Refuse a result that needs the probabilities of a row on its own, if it has none."""

    def require_row_leverage(self, wanted: str, key: str | None = None) -> None:
        """Refuse a result that needs each row's own term of the likelihood, if it has none."""

    def informative(self, groups: Array, y: Array) -> Array:
        """Return the rows whose unit tells a fit something."""
        return np.ones(len(y), bool)

    def identified_part(self, values: Array, groups: Array | None) -> Array:
        """Return the part of the rows' predictors that the likelihood depends on."""
        return values

    def identified_columns(self, columns: Any, group_size: int) -> Any:
        """Likewise for a kernel's dense columns, in which each group has `group_size` rows."""
        return columns

    def has_information(self, information: Array, weight: Array | float) -> Array:
        """Return the columns whose information is more than what rounding leaves."""
        return np.ones(len(information), bool)

    def why_constant(self, is_zero: bool) -> str:
        """Say what is wrong with a column that is aliased on its own."""
        return f"is {'zero' if is_zero else 'constant'} in all fitted rows"


class Row(Unit):
    """Each row is independent of the others."""

    unused_keys = (" (it is for `likelihood: conditional`)", ("group",))


class Group(Unit):
    """Rows share something unobserved, which the likelihood of their group integrates out."""

    unused_keys = (" (it is for single rows of two classes)", ("trials",))

    def require_column(self, group: str | None) -> None:
        if group is None:
            raise InputError(
                f"the {self.likelihood.name} likelihood needs the column that identifies a group, "
                "such as a matched set or a choice situation. Add `group: COLUMN`.",
                "model.group",
            )

    def require_row_leverage(self, wanted: str, key: str | None = None) -> None:
        raise InputError(
            f"the rows of a {self.likelihood.name} model share their group's likelihood, so none "
            f"has the residual or the leverage that {wanted}",
            key,
        )


class MatchedSet(Group):
    """Rows compete for the events of their group, so only their differences matter."""

    def require_row_probabilities(self, wanted: str, key: str | None = None) -> None:
        raise InputError(
            f"a {self.likelihood.name} model gives a row no probability apart from its group, so "
            f"it has no {wanted}. Read its coefficients, or for a choice among alternatives its "
            "shares and elasticities.",
            key,
        )

    def informative(self, groups: Array, y: Array) -> Array:
        return varies_within(groups, y)  # given its total, a group of one outcome is certain

    def identified_part(self, values: Array, groups: Array | None) -> Array:
        _, first, place = np.unique(np.asarray(groups), return_index=True, return_inverse=True)
        return values - values[first][place]

    def identified_columns(self, columns: Any, group_size: int) -> Any:
        members = columns.reshape(len(columns), columns.shape[1] // group_size, group_size)
        return (members - members[:, :, :1]).reshape(columns.shape)

    def has_information(self, information: Array, weight: Array | float) -> Array:
        # Levels are not subtracted as dense columns are, so a constant one cancels only nearly.
        return information > _ROUNDING * weight

    def why_constant(self, is_zero: bool) -> str:
        return "does not vary within any group"


def unit_of(likelihood: Likelihood) -> Unit:
    if likelihood.relative:
        return MatchedSet(likelihood)
    return Group(likelihood) if likelihood.grouped else Row(likelihood)
