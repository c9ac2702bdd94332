"""A problem: observations packed on their devices, with well-conditioned coordinates."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from jaxlogit.arrays import Array
from jaxlogit.core.basis import Basis
from jaxlogit.core.devices import place
from jaxlogit.core.kernels import compile_ahead, power_sums
from jaxlogit.core.objective import NegativeLogLikelihood
from jaxlogit.core.packing.packer import PackedChunk, stored_positions
from jaxlogit.core.rows import Rows
from jaxlogit.design.matrix import Observations
from jaxlogit.estimation.aliasing import ColumnAnalysis, Dependence, examine_columns, scale_columns
from jaxlogit.estimation.loading import Loaded, load_rows
from jaxlogit.estimation.scores import cluster_totals
from jaxlogit.estimation.subsample import sampling_rates
from jaxlogit.likelihoods.family import Family
from jaxlogit.likelihoods.layout import ParameterLayout, layout_of
from jaxlogit.solvers.proximal import ProximalStepper, Regulariser
from jaxlogit.solvers.steps import Stepper
from jaxlogit.tables.batches import Batches


@dataclass(frozen=True, eq=False)
class Totals:
    """What one look at the outcome and the weights has told of the fitted rows."""

    n_rows: int
    weight: float
    class_weights: Array
    """In the likelihood's order of classes. Under trials, the non-events and the events."""
    class_rows: Array | None
    """The rows of each class, where `y` is a class's number."""

    @property
    def class_shares(self) -> Array:
        return self.class_weights / self.class_weights.sum()


@dataclass(frozen=True, eq=False)
class Problem:
    """All that a solver and the inference after it need.

    This one has no penalty and no bounds. `ConstrainedProblem` overrides what those change.
    """

    batches: Batches[Observations]
    totals: Totals
    rows: Rows
    sample: Rows | None
    basis: Basis
    used: Array
    """Whether each predictor has each column: (predictors, width)."""
    aliased: dict[int, Dependence]
    squares: Array
    """Each column's weighted sum of squares in the basis, which a sample may have estimated."""
    independence: float = 1.0
    gram: Array | None = None
    one_sided: Array | None = None
    """These three are as in `ColumnAnalysis`."""
    multiplicity: Array | None = None
    """Further weights on the rows, as a bootstrap draw or a fold gives them."""
    shrunk: bool = False
    matrix_free: bool = False
    """No Hessian may be formed."""
    starting_values: Array | None = None
    """The user's, as a whole vector on the user's columns, with NaN where none is given."""

    @property
    def family(self) -> Family:
        return self.basis.family

    @property
    def layout(self) -> ParameterLayout:
        return self.basis.layout

    @cached_property
    def free(self) -> Array:
        """The entries of the solver's vector that are estimated."""
        used = self.used.copy()
        used[:, list(self.aliased)] = False
        return np.flatnonzero(self.layout.join(used, True))

    @cached_property
    def start(self) -> Array:
        """The vector with no slopes, and intercepts that suit the classes' shares."""
        z, k = self.family.start(self.totals.class_shares), self.family.n_predictors
        theta = self.layout.join(0.0, z[k:])
        self.layout.coefficients(theta)[:, 0] = z[:k] * self.used[:, 0]
        return theta

    @cached_property
    def given_start(self) -> Array | None:
        """`start` with the user's starting values in it, if there are any."""
        if self.starting_values is None:
            return None
        given = np.zeros(self.layout.size, bool)
        given[self.free] = ~np.isnan(self.starting_values[self.free])
        theta = self.basis.from_user(np.where(given, self.starting_values, self.start))
        # An intercept that is not given stays right for a typical row, whatever the slopes are.
        kept = ~given & ~self.layout.is_slope
        if given[self.layout.is_cutpoint].any():
            kept &= ~self.layout.is_cutpoint
        return np.where(kept, self.start, theta)

    @property
    def n_absorbed(self) -> int:
        """The effects that are estimated beside the `free` parameters, and have no entries."""
        return 0

    @property
    def is_convex(self) -> bool:
        """Whether the objective is convex, so that no start can lead to a merely local optimum."""
        return self.family.concave

    @property
    def start_fits_null_model(self) -> bool:
        """Whether `start` is already the best that intercepts alone can do."""
        return self.is_convex and not self.rows.has_offset and self.multiplicity is None

    @cached_property
    def limits(self) -> tuple[Array, Array]:
        """The least and the greatest value of each parameter, on the user's columns."""
        return np.full(self.layout.size, -np.inf), np.full(self.layout.size, np.inf)

    @cached_property
    def regulariser(self) -> Regulariser:
        """The penalty and the bounds on a solver's whole vector."""
        return Regulariser.none(self.layout.size)

    @property
    def moving(self) -> Array:
        """The free parameters that a solver moves."""
        return self.free

    @property
    def penalisable(self) -> Array:
        """Marks the parameters that the penalty acts on, at any strength."""
        return np.zeros(self.layout.size, bool)

    @property
    def penalty_ensures_optimum(self) -> bool:
        """Whether a convex objective has a penalty on every slope, so that none can be infinite."""
        penalised, slopes = self.regulariser.penalised, self.free[self.layout.is_slope[self.free]]
        return bool(self.is_convex and penalised.any() and penalised[slopes].all())

    def feasible(self, theta: Array) -> Array:
        """Return a copy of a solver's whole vector, brought within the bounds."""
        return np.clip(theta, self.regulariser.lower, self.regulariser.upper)

    def tidied(self, estimates: Array, infinite: Array | None = None) -> Array:
        """Return estimates on the user's columns in the form in which they are reported."""
        return estimates

    def proximal_stepper(self, free: Array) -> ProximalStepper:
        return ProximalStepper(self.regulariser.take(free), self.is_convex)

    def stepper(self, free: Array) -> Stepper | None:
        """Return the stepper that Newton's method needs here, or None if the plain one will do."""
        regulariser = self.regulariser.take(free)
        constrained = (regulariser.nonsmooth | regulariser.penalised).any()
        return self.proximal_stepper(free) if constrained else None

    @property
    def has_constant(self) -> bool:
        """Whether every predictor has an intercept, or something in its place."""
        return bool(self.layout.with_constant(self.used)[:, 0].all())

    @property
    def unit(self) -> float:
        return self.totals.weight / self.totals.n_rows

    @property
    def is_collinear(self) -> bool:
        """Some of the user's columns may be nearly dependent, if only on the constant."""
        basis, dense = self.basis, self.basis.dense_positions
        remoteness = np.abs(basis.centre[dense] / basis.scale[dense]).max(initial=1.0)
        return bool(len(basis.replaced) or self.independence < 1e-5 * remoteness**2)

    def objective(self, free: Array, held: Array) -> NegativeLogLikelihood:
        return NegativeLogLikelihood(self.rows, self.basis, free, held, self.unit)

    def cluster_scores(
        self, free: Array, theta: Array, clusters: Array | None, count: int
    ) -> Iterator[Array]:
        """Yield the total scores of clusters 0 to `count` - 1 in order, a block of them at a time.

        A block is of shape (clusters, free), in the solver's coordinates, at the whole vector `theta`.
        Scores include the weights, and totals cover all processes. `clusters` numbers this process's
        rows, and None stands for the observations' own `clusters`.
        """
        return cluster_totals(self.objective(free, theta), theta[free], clusters, count)

    @property
    def has_plain_scores(self) -> bool:
        """Whether the kernels' terms for a row are the model's own, so that leverage can use them.

        They are not in a subclass that scores its clusters in another way.
        """
        return type(self).cluster_scores is Problem.cluster_scores

    def restricted(self, used: Array) -> "Problem":
        """Return the problem of a model with fewer columns, on the same packed rows."""
        basis = self.basis
        loaded = Loaded(self.rows, self.sample, basis.centre[basis.dense_positions])
        columns = _examined(
            loaded, self.family, used, basis.dense_positions, self.totals.weight, self.shrunk
        )
        return replace(self, used=used, **columns._asdict())

    def reweighted(self, multiplicity: Array) -> Self:
        """Return this problem with each row counted `multiplicity` times, the data in place."""

        def change(packed: PackedChunk) -> dict[str, Any]:
            weights = np.asarray(packed.chunk.weights)[: len(packed.cut.rows)]
            return {"weights": packed.padded(weights * multiplicity[packed.index])}

        whole = multiplicity if self.multiplicity is None else multiplicity * self.multiplicity
        return replace(self, rows=self.rows.changed(change), sample=None, multiplicity=whole)

    def column_moments(self) -> tuple[Array, Array]:
        """Return the weighted mean and the population variance of each of the user's columns."""
        basis = self.basis
        sums, squares, _ = power_sums(self.rows, basis.transform, basis.kernel_width)
        means, squares = (values[: basis.width] / sums[0] for values in (sums, squares))
        return means + basis.centre, np.maximum(squares - means**2, 0.0)


def build_problem(
    batches: Batches[Observations],
    totals: Totals,
    family: Family,
    used: Array,
    *,
    device: str = "auto",
    shrunk: bool = False,
    examine: bool = True,
) -> Problem:
    """Pack `batches` and examine their columns.

    `shrunk` says that penalties or bounds act on the user's columns, so that none may be replaced.
    Without `examine` no Gram matrix is formed, no aliased column is found, and no sample is drawn.
    """
    first = batches[0]
    design, rates = first.design, None
    positions = stored_positions(design)
    cells = family.n_predictors * (len(design.dense_positions) + 8 * len(design.slots))
    placement = place(device, totals.n_rows * cells**2, design.dense)
    if examine and first.groups is None:
        rates = sampling_rates(totals.n_rows, totals.class_rows, design.width)
    loaded = load_rows(batches, first, placement, family.n_predictors, rates)
    if loaded.sample is not None and placement.on_cpu:  # a GPU times its kernels as it compiles
        basis = _centred(family, used, positions, loaded.centres)
        compile_ahead(loaded.rows, family, basis.transform, basis.arguments(np.zeros(basis.size)))
    if examine:
        columns = _examined(loaded, family, used, positions, totals.weight, shrunk)
    else:
        columns = scale_columns(loaded.rows, _centred(family, used, positions, loaded.centres))
    return Problem(
        batches, totals, loaded.rows, loaded.sample, used=used, shrunk=shrunk, **columns._asdict()
    )


def _centred(family: Family, used: Array, positions: Array, centres: Array) -> Basis:
    # Centring moves a share of each slope into the intercept, so there has to be one.
    possible = layout_of(family, used.shape[1]).with_constant(used)[:, 0].all()
    centres = centres if possible else np.zeros_like(centres)
    return Basis.centred(family, used.shape[1], positions, centres)


def _examined(
    loaded: Loaded,
    family: Family,
    used: Array,
    positions: Array,
    weight: float,
    shrunk: bool = False,
) -> ColumnAnalysis:
    basis = _centred(family, used, positions, loaded.centres)
    sets = basis.layout.column_sets(used)
    return examine_columns(loaded.rows, loaded.sample, basis, sets, weight, repair=not shrunk)
