"""The design matrix on the host: dense columns and category codes, never dummies."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from jaxlogit.arrays import Array
from jaxlogit.plain_data import plain_data


@plain_data
@dataclass(frozen=True, eq=False)
class Slot:
    """One entry in each row: a term's indicators, times `values` where it has a numeric factor."""

    index: Array
    """The entry's column. 0 means that the row has no entry, as for a reference level."""
    values: Array | None = None

    def __getitem__(self, rows: Any) -> "Slot":
        return Slot(self.index[rows], None if self.values is None else self.values[rows])


@plain_data
@dataclass(frozen=True, eq=False)
class Design:
    """A matrix whose column 0 is the constant, whether or not the model has an intercept."""

    n_rows: int
    width: int
    dense: Any
    """A list of columns, or a matrix of NumPy, JAX or scipy.sparse, which is never copied whole."""
    dense_positions: Array
    slots: Sequence[Slot] = ()
    diagonal_block: range = range(0)
    """The columns of the widest slot, if it is wide. No row has two of them."""

    def take(self, rows: Any) -> "Design":
        """Return the rows in a slice or an array of positions."""
        n_rows = len(range(self.n_rows)[rows]) if isinstance(rows, slice) else len(rows)
        dense = [c[rows] for c in self.dense] if isinstance(self.dense, list) else self.dense[rows]
        return replace(self, n_rows=n_rows, dense=dense, slots=[s[rows] for s in self.slots])

    def times(self, coefficients: Array) -> Array:
        """Return X B, of shape (rows, k), for coefficients of shape (width, k)."""
        product = np.empty((self.n_rows, coefficients.shape[1]))
        slopes = coefficients[self.dense_positions]
        entries = np.vstack([np.zeros_like(coefficients[:1]), coefficients[1:]])
        for rows in self._blocks():
            part = self.take(rows)
            product[rows] = part._dense_matrix() @ slopes
            for slot in part.slots:
                picked = entries.take(slot.index, axis=0)
                product[rows] += picked if slot.values is None else picked * slot.values[:, None]
        product += coefficients[0]
        return product

    def transposed_times(self, vectors: Array) -> Array:
        """Return X'V, of shape (width, k), for vectors of shape (rows, k)."""
        product = np.zeros((self.width, vectors.shape[1]))
        for rows in self._blocks():
            product[self.dense_positions] += self.take(rows)._dense_matrix().T @ vectors[rows]
        for slot in self.slots:
            scaled = vectors if slot.values is None else vectors * slot.values[:, None]
            for k, vector in enumerate(scaled.T):
                product[:, k] += np.bincount(slot.index, vector, self.width)
        product[0] = vectors.sum(axis=0)
        return product

    def to_array(self) -> Array:
        """Return the whole matrix, for a few rows."""
        matrix, dense = np.zeros((self.n_rows, self.width)), self._dense_matrix()
        matrix[:, self.dense_positions] = dense.toarray() if hasattr(dense, "tocsr") else dense
        for slot in self.slots:
            matrix[np.arange(self.n_rows), slot.index] = 1.0 if slot.values is None else slot.values
        matrix[:, 0] = 1.0
        return matrix

    def _blocks(self) -> list[slice]:
        size = max(1024, 2**17 // max(len(self.dense_positions), 1))
        return [slice(start, start + size) for start in range(0, self.n_rows, size)]

    def _dense_matrix(self) -> Any:
        if isinstance(self.dense, list):
            return np.array(self.dense, np.float64).reshape(len(self.dense), self.n_rows).T
        return self.dense if hasattr(self.dense, "tocsr") else np.asarray(self.dense)


@plain_data
@dataclass(frozen=True, eq=False)
class Observations:
    """Everything that a likelihood sees of some rows."""

    design: Design
    y: Array
    weights: Array | None = None
    offset: Array | None = None
    columns: Mapping[str, Array] = field(default_factory=dict)
    clusters: Array | None = None
    groups: Array | None = None

    def __len__(self) -> int:
        return self.design.n_rows

    def take(self, rows: Any) -> "Observations":
        optional = ("weights", "offset", "clusters", "groups")
        return replace(
            self,
            design=self.design.take(rows),
            y=self.y[rows],
            columns={name: column[rows] for name, column in self.columns.items()},
            **{n: value[rows] for n in optional if (value := getattr(self, n)) is not None},
        )


def concatenate(parts: Sequence[Observations]) -> Observations:
    """Return the rows of all parts together."""
    first = parts[0]
    if len(parts) == 1:
        return first

    def join(arrays: Sequence[Any]) -> Any:
        if arrays[0] is None:
            return None
        if hasattr(arrays[0], "tocsr"):
            from scipy import sparse

            return sparse.vstack(arrays, format="csr")
        return arrays[0].__array_namespace__().concatenate(arrays)

    denses = [part.design.dense for part in parts]
    design = replace(
        first.design,
        n_rows=sum(map(len, parts)),
        dense=list(map(join, zip(*denses, strict=True)))
        if isinstance(denses[0], list)
        else join(denses),
        slots=[
            Slot(join([slot.index for slot in slots]), join([slot.values for slot in slots]))
            for slots in zip(*(part.design.slots for part in parts), strict=True)
        ],
    )
    return Observations(
        design,
        columns={name: join([part.columns[name] for part in parts]) for name in first.columns},
        **{
            name: join([getattr(part, name) for part in parts])
            for name in ("y", "weights", "offset", "clusters", "groups")
        },
    )
