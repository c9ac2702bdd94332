"""A problem: observations packed on their devices, with well-conditioned coordinates."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from jaxlogit import hosts
from jaxlogit.arrays import Array
from jaxlogit.core.basis import Basis
from jaxlogit.core.devices import place
from jaxlogit.core.kernels import compile_ahead, power_sums
from jaxlogit.core.objective import NegativeLogLikelihood
from jaxlogit.core.packing import PackedChunk, stored_positions
from jaxlogit.core.rows import Rows
from jaxlogit.design.matrix import Observations
from jaxlogit.estimation.aliasing import ColumnAnalysis, examine_columns, scale_columns
from jaxlogit.estimation.loading import Loaded, load_rows
from jaxlogit.estimation.subsample import sampling_rates
from jaxlogit.likelihoods.family import Family


@dataclass(frozen=True, eq=False)
class Totals:
    """What one look at the outcome and the weights has told of the fitted rows."""

    batch_rows: Sequence[int]
    weight: float
    class_weights: Array
    """In the likelihood's order of classes. Under trials, the non-events and the events."""
    class_rows: Array | None
    """The rows of each class, where `y` is a class's number."""

    n_rows: int = field(init=False)
    """Those of all processes, as the weights are. `batch_rows` are this process's."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "n_rows", hosts.summed(sum(self.batch_rows)))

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
    independence: float = 1.0
    gram: Array | None = None
    one_sided: Array | None = None
    """These three are as in `ColumnAnalysis`."""
    multiplicity: Array | None = None
    """Further weights on the rows, as a bootstrap draw or a fold gives them."""
    shrunk: bool = False

    @property
    def family(self) -> Family:
        return self.basis.family

    @cached_property
    def free(self) -> Array:
        """The entries of the solver's vector that are estimated."""
        used = self.used.copy()
        used[:, list(self.aliased)] = False
        return np.flatnonzero(np.append(used, np.ones(self.family.n_ancillary, bool)))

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

    @property
    def class_covariance(self) -> Array:
        """A row's information about the classes' predictors, where it has the classes' shares."""
        weights = self.totals.class_weights
        shares = (weights / weights.sum())[not self.family.likelihood.symmetric :]
        return np.diag(shares) - np.outer(shares, shares)

    @property
    def is_collinear(self) -> bool:
        """Some of the user's columns may be nearly dependent, if only on the constant."""
        basis, dense = self.basis, self.basis.dense_positions
        remoteness = np.abs(basis.centre[dense] / basis.scale[dense]).max(initial=1.0)
        return bool(len(basis.replaced) or self.independence < 1e-5 * remoteness**2)

    def objective(self, free: Array, held: Array) -> NegativeLogLikelihood:
        return NegativeLogLikelihood(self.rows, self.basis, free, held, self.unit)

    def restricted(self, used: Array) -> "Problem":
        """Return the problem of a model with fewer columns, on the same packed rows."""
        basis = self.basis
        loaded = Loaded(self.rows, self.sample, basis.centre[basis.dense_positions])
        columns = _examined(
            loaded, self.family, used, basis.dense_positions, self.totals.weight, self.shrunk
        )
        return replace(self, used=used, **columns._asdict())

    def reweighted(self, multiplicity: Array) -> "Problem":
        """Return this problem with each row counted `multiplicity` times, the data in place."""

        def change(piece: PackedChunk) -> dict[str, Any]:
            weights = np.asarray(piece.chunk.weights)[: len(piece.cut.rows)]
            return {"weights": piece.padded(weights * multiplicity[piece.index])}

        whole = multiplicity if self.multiplicity is None else multiplicity * self.multiplicity
        return replace(self, rows=self.rows.changed(change), sample=None, multiplicity=whole)

    def column_moments(self) -> tuple[Array, Array]:
        """Return the weighted mean and the population variance of each of the user's columns."""
        basis = self.basis
        sums, squares, _ = power_sums(self.rows, basis.frame, basis.kernel_width)
        means, squares = (values[: basis.width] / sums[0] for values in (sums, squares))
        return means + basis.centre, np.maximum(squares - means**2, 0.0)


def build_problem(
    batches: Sequence[Observations],
    totals: Totals,
    family: Family,
    used: Array,
    *,
    device: str = "auto",
    store: Callable[[], Any] = list,
    shrunk: bool = False,
    examine: bool = True,
) -> Problem:
    """Pack `batches` and examine their columns.

    `store` makes the sequence that holds the packed rows. `shrunk` says that penalties or bounds
    act on the user's columns, so that none may be replaced. Without `examine` no Gram matrix is
    formed, so that no aliased column is found, and no sample is drawn.
    """
    first = batches[0]
    design, rates = first.design, None
    positions = stored_positions(design)
    cells = family.n_predictors * (len(design.dense_positions) + 8 * len(design.slots))
    placement = place(device, totals.n_rows * cells**2, design.dense)
    if examine and first.groups is None:
        rates = sampling_rates(totals.n_rows, totals.class_rows, design.width)
    loaded = load_rows(batches, first, totals.batch_rows, placement, rates, store())
    if loaded.sample is not None and placement.on_cpu:  # a GPU times its kernels as it compiles
        basis = _centred(family, used, positions, loaded.centres)
        compile_ahead(loaded.rows, family, basis.frame, basis.arguments(np.zeros(basis.size)))
    if examine:
        columns = _examined(loaded, family, used, positions, totals.weight, shrunk)
    else:
        columns = scale_columns(loaded.rows, _centred(family, used, positions, loaded.centres))
    return Problem(
        batches, totals, loaded.rows, loaded.sample, used=used, shrunk=shrunk, **columns._asdict()
    )


def _centred(family: Family, used: Array, positions: Array, centres: Array) -> Basis:
    # Centring moves a share of each slope into the intercept, so there has to be one.
    possible = bool(used[:, 0].all() or family.cutpoints or family.likelihood.relative)
    return Basis.centred(family, used.shape[1], positions, centres * possible)


def _examined(
    loaded: Loaded,
    family: Family,
    used: Array,
    positions: Array,
    weight: float,
    shrunk: bool = False,
) -> ColumnAnalysis:
    masks = used[:1].copy() if family.likelihood.per_class else used.copy()
    masks[0, 0] |= family.cutpoints is not None
    basis = _centred(family, used, positions, loaded.centres)
    sets = [np.flatnonzero(mask) for mask in masks]
    return examine_columns(loaded.rows, loaded.sample, basis, sets, weight, repair=not shrunk)
