"""A problem: observations packed on their devices, with well-conditioned coordinates."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from jaxlogit.core.basis import Basis
from jaxlogit.core.devices import Placement, in_threads, n_cores, place
from jaxlogit.core.objective import NegativeLogLikelihood
from jaxlogit.core.packing import Packer, Piece, stored_positions
from jaxlogit.core.rows import Rows
from jaxlogit.likelihoods.family import Family
from jaxlogit.stats.aliasing import examine_columns
from jaxlogit.stats.sampling import draw_sample, sampling_rates
from jaxlogit.tables.design import Design, Observations, concatenate
from jaxlogit.tables.table import Array

_ROWS_FOR_A_CENTRE = 127


@dataclass(frozen=True, eq=False)
class Totals:
    """What one look at the outcome and the weights has told of the fitted rows."""

    batch_rows: Sequence[int]
    weight: float
    class_weights: Array
    """In the likelihood's order of classes. Under trials, the non-events and the events."""
    class_rows: Array | None
    """The rows of each class, where `y` is a class's number."""

    @property
    def n_rows(self) -> int:
        return sum(self.batch_rows)

    @cached_property
    def first_rows(self) -> list[int]:
        return np.cumsum([0, *self.batch_rows[:-1]]).tolist()


@dataclass(frozen=True, eq=False)
class Problem:
    """All that a solver and the inference after it need."""

    batches: Sequence[Observations]
    totals: Totals
    rows: Rows
    sample: Rows | None
    basis: Basis
    used: Array
    """Whether each predictor has each column: (predictors, width)."""
    aliased: dict[int, Array]
    squares: Array
    """Each column's weighted sum of squares in the basis, which a sample may have estimated."""
    multiplicity: Array | None = None
    """Further weights on the rows, as a bootstrap draw or a fold gives them."""

    @property
    def family(self) -> Family:
        return self.basis.family

    @cached_property
    def free(self) -> Array:
        """The entries of the solver's vector that are estimated."""
        used = self.used.copy()
        used[:, list(self.aliased)] = False
        return np.flatnonzero(np.append(used, np.ones(self.family.n_extras, bool)))

    @cached_property
    def start(self) -> Array:
        """The vector with no slopes, and intercepts that suit the classes' shares."""
        weights, k = self.totals.class_weights, self.family.n_predictors
        z = self.family.start(weights / weights.sum())
        theta = np.zeros(self.basis.size)
        theta[: self.basis.n_coefficients : self.basis.width] = z[:k] * self.used[:, 0]
        theta[self.basis.n_coefficients :] = z[k:]
        return theta

    @property
    def unit(self) -> float:
        return self.totals.weight / self.totals.n_rows

    def objective(self, free: Array, held: Array) -> NegativeLogLikelihood:
        return NegativeLogLikelihood(self.rows, self.basis, free, held, self.unit)

    def restricted(self, used: Array) -> "Problem":
        """Return the problem of a model with fewer columns, on the same packed rows."""
        basis = self.basis
        centres = basis.centre[basis.dense_positions]
        return _examined(self, centres, basis.dense_positions, used, shrunk=False)

    def reweighted(self, multiplicity: Array) -> "Problem":
        """Return this problem with each row counted `multiplicity` times, the data in place."""

        def change(piece: Piece) -> dict[str, Any]:
            weights = np.asarray(piece.chunk.weights)[: len(piece.cut.rows)]
            return {"weights": piece.padded(weights * multiplicity[piece.positions])}

        return replace(self, rows=self.rows.changed(change), sample=None, multiplicity=multiplicity)


def build_problem(
    batches: Sequence[Observations],
    totals: Totals,
    family: Family,
    used: Array,
    *,
    device: str = "auto",
    store: Callable[[], Any] = list,
    shrunk: bool = False,
) -> Problem:
    """Pack `batches` and examine their columns.

    `store` makes the sequence that holds the packed rows. `shrunk` says that penalties or bounds
    act on the user's columns, so that none may be replaced.
    """
    first = batches[0]
    design = first.design
    work = (
        totals.n_rows
        * (family.n_predictors * (len(design.dense_positions) + 8 * len(design.slots))) ** 2
    )
    placement = place(device, work, design.dense)
    packer = Packer.suited_to(placement, design, totals.n_rows)
    rates = (
        None
        if first.groups is not None
        else sampling_rates(totals.n_rows, totals.class_rows, design.width)
    )
    pieces, samples = _pack(packer, batches, first, totals.first_rows, rates, store())
    sample = None
    if samples:
        first = concatenate(samples)
        sample = _rows(
            _pack(packer, [first], first, [0], None, [])[0], placement, first, len(first)
        )
    positions = stored_positions(design)
    problem = Problem(
        batches,
        totals,
        _rows(pieces, placement, first, totals.n_rows),
        sample,
        Basis.centred(family, design.width, positions, np.zeros(len(positions))),
        used,
        {},
        np.zeros(0),
    )
    return _examined(problem, _medians(first.design), positions, used, shrunk)


def _rows(pieces: Sequence[Piece], placement: Placement, like: Observations, n_rows: int) -> Rows:
    matrix = like.design.dense
    n_slots = len(like.design.slots)
    if hasattr(matrix, "tocsr"):
        n_slots = max(2, round(matrix.nnz / matrix.shape[0]))
    return Rows(pieces, placement, n_rows, n_slots, like.offset is not None)


def _pack(
    packer: Packer,
    batches: Sequence[Observations],
    first: Observations,
    first_rows: Sequence[int],
    rates: Array | None,
    pieces: Any,
) -> tuple[Sequence[Piece], list[Observations]]:
    """Return the packed rows and a sample of each batch. A few batches are in hand at a time."""
    devices, samples = packer.placement.devices, []
    room = packer.placement.room() if isinstance(pieces, list) else 0.0
    numbers = range(len(batches))
    together = n_cores() if isinstance(pieces, list) else 1
    for start in numbers[::together]:
        some = numbers[start : start + together]
        loaded = in_threads(lambda number: batches[number] if number else first, some)
        jobs: list[Callable[[], Any]] = []
        for number, batch in zip(some, loaded, strict=True):
            for cut in packer.cuts(batch):
                room -= packer.bytes_for(batch)
                device = devices[(len(pieces) + len(jobs)) % len(devices)] if room > 0 else None
                jobs.append(lambda a=(batch, cut, first_rows[number], device): packer.piece(*a))  # type: ignore[misc]
        draws = [] if rates is None else list(zip(loaded, [rates] * len(some), some, strict=True))
        done = in_threads(lambda job: job(), [*(lambda a=a: draw_sample(*a) for a in draws), *jobs])
        samples += done[: len(draws)]
        pieces.extend(done[len(draws) :])
    return pieces, samples


def _medians(design: Design) -> Array:
    """Return a middling value of each stored column. Unlike a mean, no outlier can drag it."""
    if not len(stored_positions(design)):
        return np.zeros(0)
    dense = design.take(slice(None, None, max(1, design.n_rows // _ROWS_FOR_A_CENTRE))).dense
    columns = np.array(dense if isinstance(dense, list) else np.asarray(dense).T, np.float64)
    middle = columns.shape[1] // 2
    return np.partition(columns, middle, axis=1)[:, middle]


def _examined(
    problem: Problem, centres: Array, positions: Array, used: Array, shrunk: bool
) -> Problem:
    family = problem.family
    absorbed = family.cutpoints is not None
    # Centring moves a share of each slope into the intercept, so there has to be one.
    if not (used[:, 0].all() or absorbed or family.likelihood.relative):
        centres = np.zeros_like(centres)
    masks = used[:1] if family.likelihood.per_class else used
    sets = [np.flatnonzero(np.r_[mask[0] | absorbed, mask[1:]]) for mask in masks]
    basis, aliased, squares = examine_columns(
        problem.rows,
        problem.sample,
        Basis.centred(family, used.shape[1], positions, centres),
        sets,
        problem.totals.weight,
        repair=not shrunk,
    )
    return replace(problem, basis=basis, used=used, aliased=aliased, squares=squares)
