"""Saves and restores the fits of a pooled model's copies, from which contrasts and tests are pooled."""

from dataclasses import replace
from functools import partial

import numpy as np

from jaxlogit.inference.covariance.matrix import Covariance
from jaxlogit.inference.pooling.results import pooled_estimates
from jaxlogit.inference.result import FitResult
from jaxlogit.model.saved.parts.imputation import Copy


def saved_copies(result: FitResult) -> list[Copy] | None:
    return [_saved(copy) for copy in result.copies] or None


def _saved(copy: FitResult) -> Copy:
    triangle = root = unmeasured = None
    if covariance := copy.estimates.covariance:
        triangle = covariance.matrix[np.tril_indices(len(covariance.matrix))]
        root = covariance.root.ravel() if covariance.exact_root else None
        unmeasured = None if covariance.unmeasured is None else covariance.unmeasured.ravel()
    vector, df = copy.scorer.estimates, copy.estimates.df
    return Copy(vector=vector, covariance=triangle, root=root, unmeasured=unmeasured, df=df)


def with_copies(result: FitResult, saved: list[Copy] | None) -> FitResult:
    """Return a restored result with its copies, and with the covariance that they pool to."""
    if saved is None:
        return result
    if len(saved) < 2:
        raise ValueError("it has fewer than two imputations")
    copies = tuple(_restored(result, copy) for copy in saved)
    estimates = replace(result.estimates, covariance=pooled_estimates(copies).covariance)
    return replace(result, estimates=estimates, copies=copies)


def _restored(pooled: FitResult, saved: Copy) -> FitResult:
    size, estimates, covariance = len(pooled.scorer.estimates), pooled.estimates, None
    if saved.vector.shape != (size,) or (saved.covariance is None) != (
        estimates.covariance is None
    ):
        raise ValueError("an imputation does not match its coefficients")
    if saved.covariance is not None:
        matrix, (rows, columns) = np.zeros((size, size)), np.tril_indices(size)
        matrix[rows, columns] = matrix[columns, rows] = saved.covariance
        root = None if saved.root is None else partial(np.asarray, saved.root.reshape(size, -1))
        unmeasured = None if saved.unmeasured is None else saved.unmeasured.reshape(size, -1)
        covariance = Covariance(matrix, root, saved.df, unmeasured)
    is_finite = np.isfinite(estimates.values)
    values = np.where(is_finite, saved.vector[estimates.indices], estimates.values)
    return FitResult(
        replace(pooled.scorer, estimates=saved.vector),
        replace(estimates, values=values, covariance=covariance),
        pooled.statistics,
        notes=(),
    )
