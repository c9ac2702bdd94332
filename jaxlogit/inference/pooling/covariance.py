"""The total covariance of pooled estimates, which gives each quantity its own degrees of freedom."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from jaxlogit.arrays import Array
from jaxlogit.inference.covariance.matrix import Covariance
from jaxlogit.inference.pooling.rules import Variances, joint_df
from jaxlogit.inference.wald import HypothesisTest

D1 = "pooled Wald F (D1)"


@dataclass(frozen=True, eq=False, kw_only=True)
class PooledCovariance(Covariance):
    """`matrix` is the total covariance, and `df` the fewest degrees of freedom of any parameter."""

    within: Covariance
    """The mean of the copies' covariances, with the degrees of freedom of the complete data."""
    between_root: Array
    """A square root of the part that comes from the differences between the copies."""

    def _variances(self, within: Array, deviations: Array) -> Variances:
        assert self.within.df is not None
        between = (deviations**2).sum(axis=1)
        return Variances(within, between, deviations.shape[1], self.within.df)

    @property
    def parameter_variances(self) -> Variances:
        return self._variances(self.within.matrix.diagonal(), self.between_root)

    def df_of(self, gradients: Array) -> Array:
        within = ((gradients @ self.within.root) ** 2).sum(axis=1)
        return self._variances(within, gradients @ self.between_root).df

    def parameter_columns(self, indices: Array) -> dict[str, Array]:
        variances = self.parameter_variances
        varies = self.matrix.diagonal() > 0
        columns = {"df": variances.df, "fmi": variances.missing_information}
        return {name: np.where(varies, column, np.nan)[indices] for name, column in columns.items()}

    def wald_test(self, functions: Array, values: Array) -> HypothesisTest:
        """Make the D1 test of Li, Raghunathan and Rubin (1991).

        A few copies cannot show a whole matrix of variances between them, so it takes that to be in
        proportion to the one within them.
        """
        count, complete = len(values), self.within.wald_test(functions, values)
        if complete.reason:
            return HypothesisTest.impossible(D1, count, complete.reason)
        assert self.within.df is not None
        deviations = self.within.standardized(functions, functions @ self.between_root)
        increase = float((deviations**2).sum() / count)
        df = joint_df(increase, count, self.between_root.shape[1], self.within.df)
        return HypothesisTest.of_f(D1, count, complete.statistic / (1 + increase), df)


def pooled_covariance(
    vectors: Sequence[Array], covariances: Sequence[Covariance], complete_df: float
) -> PooledCovariance:
    """Pool each copy's whole vector of parameters and its covariance."""
    count = len(vectors)
    deviations = (np.array(vectors) - np.mean(vectors, axis=0)).T
    between_root = deviations * np.sqrt((1 + 1 / count) / (count - 1))
    mean = sum((each.matrix for each in covariances[1:]), covariances[0].matrix) / count
    exact_within = exact_total = unmeasured = None
    if any(each.exact_root for each in covariances):
        root = _narrowed(np.hstack([each.root for each in covariances]) / np.sqrt(count))
        exact_within = partial(np.asarray, root)
        exact_total = partial(np.asarray, np.hstack([root, between_root]))
    if directions := [each.unmeasured for each in covariances if each.unmeasured is not None]:
        unmeasured = _narrowed(np.hstack(directions) / np.sqrt(count))
    df = Variances(mean.diagonal(), (between_root**2).sum(axis=1), count, complete_df).df
    return PooledCovariance(
        mean + between_root @ between_root.T,
        exact_total,
        float(np.min(df, initial=complete_df, where=(mean.diagonal() > 0) & (df > 0))),
        unmeasured,
        within=Covariance(mean, exact_within, complete_df, unmeasured),
        between_root=between_root,
    )


def _narrowed(root: Array) -> Array:
    """Return a root of the same matrix, with no more columns than rows."""
    return np.asarray(np.linalg.qr(root.T, mode="r")).T
