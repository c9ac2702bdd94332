"""The products of one block of a design matrix: X B, X'V, X'WX and the diagonal of X A X'.

Rows run along the last axis of every array, which is the layout that vectorises.
"""

from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import pairwise
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

_UNCHECKED: dict[str, Any] = {"mode": "promise_in_bounds", "wrap_negative_indices": False}
_CELLS_IN_COPIES = 2**22


class DesignShape(NamedTuple):
    """The sizes of a design's parts, which fix the shapes of its sums."""

    width: int
    n_dense: int
    """Dense columns, with the constant."""
    n_slots: int
    diagonal_block: range
    """Columns that never meet each other, and so need no rows in the table of pairs."""

    def product_shapes(self, n_vectors: int) -> dict[str, tuple[int, ...]]:
        shapes: dict[str, tuple[int, ...]] = {"dense": (n_vectors, self.n_dense)}
        return shapes | ({"coded": (self.width, n_vectors)} if self.n_slots else {})

    def gram_shapes(self, n_weights: int, by_pairs: bool) -> dict[str, tuple[int, ...]]:
        shapes: dict[str, tuple[int, ...]] = (
            {"pairs": (self.n_dense * (self.n_dense + 1) // 2, n_weights)}
            if by_pairs
            else {"dense": (n_weights, self.n_dense, self.n_dense)}
        )
        if self.n_slots:
            shapes["cross"] = (self.width, n_weights * self.n_dense)
        if self.n_slots > 1:
            shapes["coded"] = ((self.width - len(self.diagonal_block)) * self.width, n_weights)
        if self.n_slots:
            shapes["diagonal"] = (self.width, n_weights)
        return shapes


@dataclass(frozen=True)
class Block:
    """Some rows of a design: the constant and `varying` at `positions`, and an entry a slot."""

    varying: Array
    positions: Array
    index: Array | None
    values: Array | None
    on_cpu: bool = True
    row_major: bool = False
    """How `varying` lay in memory."""
    by_pairs: bool = False
    """So many quadratic forms are wanted that they should share the products of columns."""

    @property
    def dense(self) -> Array:
        """The constant and the varying columns. Joining them is a copy, which most products avoid."""
        return jnp.concatenate([jnp.ones((1, self.varying.shape[1])), self.varying])

    def power(self, exponent: int) -> "Block":
        values = None if self.values is None else self.values**exponent
        return replace(self, varying=self.varying**exponent, values=values)

    def _by_slot(self, vectors: Array) -> Array:
        """Return each entry times its row of `vectors`, of shape (slots, rows, k)."""
        assert self.index is not None
        if self.values is None:
            return jnp.broadcast_to(vectors.T, (*self.index.shape, len(vectors)))
        return self.values[:, :, None] * vectors.T

    def _scatter(self, total: Array, updates: Array, cells: Array | None = None) -> Array:
        """Add `updates`, of shape (slots, rows, k), at `cells`: by default, the entries' columns."""
        cells = self.index if cells is None else cells
        assert cells is not None
        if self.on_cpu:
            return total.at[cells].add(updates, **_UNCHECKED)
        # A GPU's threads queue at a common cell, so rows take turns at copies of the total, and
        # neighbouring threads take different slots.
        copies = int(np.clip(_CELLS_IN_COPIES // total.size, 1, 128))
        turn = jnp.arange(cells.shape[1], dtype=jnp.int32)[:, None] % copies
        parts = jnp.zeros((copies, *total.shape)).at[turn, cells.T]
        return total + parts.add(updates.swapaxes(0, 1), **_UNCHECKED).sum(0)

    def _is_vector(self, rows: Array) -> bool:
        """Say whether to multiply by a vector, with the columns in their stored order.

        For all but a few columns, jaxlib 0.12 on a CPU takes twice as long any other way.
        """
        return self.on_cpu and len(rows) == 1 and len(self.varying) > 16

    def times(self, coefficients: Array) -> Array:
        """Return X B, of shape (k, rows), for B of shape (width, k)."""
        slopes = coefficients[self.positions[1:]]
        single = self.row_major and self._is_vector(slopes.T)
        product = (self.varying.T @ slopes[:, 0])[None] if single else slopes.T @ self.varying
        product += coefficients[:1].T
        if self.index is None:
            return product
        picked = coefficients.at[0].set(0.0).at[self.index].get(**_UNCHECKED)
        return (
            product + (picked if self.values is None else picked * self.values[..., None]).sum(0).T
        )

    def _dense_product(self, vectors: Array) -> Array:
        x = self.varying
        if self._is_vector(vectors):
            product = (vectors[0] @ x.T if self.row_major else x @ vectors[0])[None]
        else:
            product = vectors @ x.T
        return jnp.hstack([vectors.sum(1, keepdims=True), product])

    def add_product(self, total: dict[str, Array], vectors: Array) -> dict[str, Array]:
        """Add X'V to `total`, for V of shape (k, rows)."""
        result = {"dense": total["dense"] + self._dense_product(vectors)}
        if self.index is not None:
            result["coded"] = self._scatter(total["coded"], self._by_slot(vectors))
        return result

    def _pairs(self, dtype: Any) -> Array:
        """Return the product of each pair of dense columns, as `pair_numbers` lists them."""
        x, (first, second) = self.dense.astype(dtype), np.triu_indices(len(self.positions))
        return x.at[first].get(**_UNCHECKED) * x.at[second].get(**_UNCHECKED)

    def _add_panels(self, total: Array, w: Array, panel: int) -> Array:
        """XLA has no symmetric product, so panels of columns skip most of the other half."""
        x = self.varying.astype(w.dtype)
        edges = np.linspace(0, len(x), min(len(x), max(1, round(len(x) / panel))) + 1).astype(int)
        for start, stop in pairwise(edges):
            if self.on_cpu:
                weighted = (w[:, None] * x[start:stop]).reshape(-1, x.shape[1])
            else:  # the same, laid out by rows
                weighted = (w.T[:, :, None] * x.T[:, None, start:stop]).reshape(x.shape[1], -1).T
            part = (weighted @ x[start:].T).reshape(len(w), stop - start, -1)
            total = total.at[:, 1 + start : 1 + stop, 1 + start :].add(part.astype(total.dtype))
        return total

    def add_gram(
        self,
        total: dict[str, Array],
        weights: Array,
        dtype: Any,
        panel: int | None,
        diagonal_block: range,
    ) -> dict[str, Array]:
        """Add the upper triangle of X'WX for each row of `weights`, with dense products in `dtype`.

        With no `panel`, the products of the varying columns with each other are left out.
        """
        x = self.varying
        if "pairs" in total:
            result = {"pairs": total["pairs"] + self._pairs(dtype) @ weights.astype(dtype).T}
        else:
            dense = total["dense"].at[:, 0].add(self._dense_product(weights))
            if panel:
                dense = self._add_panels(dense, weights.astype(dtype), panel)
            result = {"dense": dense}
        if self.index is None:
            return result
        weighted = (weights[:, None] * self.dense).reshape(-1, x.shape[1])
        result["cross"] = self._scatter(total["cross"], self._by_slot(weighted))
        entries = self._by_slot(weights)
        if self.values is None:  # an indicator is its own square, so `cross` has the diagonal
            result["diagonal"] = result["cross"][:, :: 1 + len(x)]
        else:
            result["diagonal"] = self._scatter(total["diagonal"], entries * self.values[..., None])
        if len(self.index) > 1:
            result["coded"] = self._add_slot_pairs(
                total["coded"], weights, len(total["cross"]), diagonal_block
            )
        return result

    def _add_slot_pairs(
        self, total: Array, weights: Array, width: int, diagonal_block: range
    ) -> Array:
        """Add each pair of slots once, by pairing every slot with the next, the next but one..."""
        index, values = self.index, self.values
        assert index is not None
        n_slots, entries = len(index), self._by_slot(weights)
        twice = jax.tree.map(lambda array: jnp.concatenate([array, array]), (index, values))

        def add(shift: Any, total: Array, count: int = n_slots) -> Array:
            other, factor = jax.tree.map(
                lambda a: jax.lax.dynamic_slice_in_dim(a, shift, count), twice
            )
            pairs = entries[:count] if factor is None else entries[:count] * factor[..., None]
            row = index[:count]
            if diagonal_block:
                inside = (row >= diagonal_block.start) & (row < diagonal_block.stop)
                row, other = jnp.where(inside, other, row), jnp.where(inside, row, other)
                row = jnp.where(row >= diagonal_block.stop, row - len(diagonal_block), row)
            return self._scatter(total, pairs, row * width + other)

        total = jax.lax.fori_loop(1, (n_slots + 1) // 2, add, total)
        return total if n_slots % 2 else add(n_slots // 2, total, n_slots // 2)

    def quadratic(self, matrices: Array) -> Array:
        """Return x'Ax, of shape (k, rows), for symmetric matrices of shape (k, width, width)."""
        x = self.dense
        against_dense = matrices[:, :, self.positions]
        if self.by_pairs:
            first, second = np.triu_indices(len(x))
            upper = against_dense[:, self.positions[first], second] * (2 - (first == second))
            result = upper @ self._pairs(x.dtype)
        else:
            result = ((against_dense[:, self.positions] @ x) * x).sum(1)
        if self.index is None:
            return result
        present = self.index > 0
        values = present if self.values is None else present * self.values
        cross = against_dense.at[:, self.index].get(**_UNCHECKED)
        coded = matrices.at[:, self.index[:, None], self.index].get(**_UNCHECKED)
        result += 2 * ((cross * x.T).sum(-1) * values).sum(1)
        return result + (coded * values[:, None] * values).sum((1, 2))

    def add_by_cluster(self, total: Array, clusters: Array, vectors: Array) -> Array:
        """Add each row's x v' to its cluster in `total`, of shape (clusters, width, k).

        Rows of clusters past the end of `total` are left out.
        """
        dense = self.dense[:, :, None] * vectors.T
        total = total.at[clusters, self.positions[:, None]].add(dense, mode="drop")
        if self.index is None:
            return total
        entries = self._by_slot(vectors) * (self.index > 0)[..., None]
        return total.at[clusters, self.index].add(entries, mode="drop")


@lru_cache(maxsize=8)
def pair_numbers(size: int) -> np.ndarray:
    """Return the place of each cell of a symmetric matrix in a list of its upper triangle."""
    (first, second), numbers = np.triu_indices(size), np.empty((size, size), int)
    numbers[first, second] = numbers[second, first] = range(len(first))
    return numbers


def finish_product(total: dict[str, np.ndarray], positions: np.ndarray, width: int) -> np.ndarray:
    """Return X'V, of shape (..., k, width), from the sums of `add_product`."""
    dense = total["dense"]
    product = total["coded"].mT.copy() if "coded" in total else np.zeros((*dense.shape[:-1], width))
    product[..., positions] = dense
    return product


def finish_gram(
    total: dict[str, np.ndarray], positions: np.ndarray, shape: DesignShape
) -> np.ndarray:
    """Return each X'WX, of shape (..., k, width, width), from the sums of `add_gram`."""
    width, n_dense, diagonal_block = shape.width, shape.n_dense, shape.diagonal_block
    columns = np.arange(n_dense)
    if "pairs" in total:
        dense = total["pairs"].mT.take(pair_numbers(n_dense), axis=-1)
    else:
        dense = np.where(columns[:, None] <= columns, total["dense"], total["dense"].mT)
    if "cross" not in total and n_dense == width and (positions == columns).all():
        return dense
    leading = dense.shape[:-2]
    gram = np.zeros((*leading, width, width))
    if "coded" in total:
        before, after = np.split(
            total["coded"].mT.reshape(*leading, -1, width), [diagonal_block.start], -2
        )
        for part, place in (
            (before, slice(diagonal_block.start)),
            (after, slice(diagonal_block.stop, None)),
        ):
            gram[..., place, :] += part
            gram[..., place] += part.mT
    if "cross" in total:
        gram[..., np.arange(width), np.arange(width)] += total["diagonal"].mT
        cross = total["cross"].mT.reshape(*leading, n_dense, width)
        gram[..., positions] = cross.mT
        gram[..., positions, :] = cross
    gram[..., positions[:, None], positions] = dense
    return gram
