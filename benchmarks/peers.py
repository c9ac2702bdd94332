"""Other libraries' fits of the same raw input. Each returns a function that gives its log-likelihood.

A peer's time includes the scaling or encoding that it needs, and no standard errors.
"""

import importlib.util
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse
from timing import at_most, timed

CLOSE = 0.01
LONGEST = 20.0
_WAKING = 1.0  # more for a library's first call
IMPORTS = {
    "scikit-learn": "sklearn.linear_model",
    "intelex": "sklearnex.linear_model",
    "glum": "glum",
    "statsmodels": "statsmodels.api",
}
TOLERANCES = (1e-2, 1e-3, 3e-4, 1e-4, 3e-5, 1e-5, 3e-6, 1e-6, 1e-7, 1e-8)


def standardised(X):
    """Scale in the cheapest way that NumPy has: moments from a sample, and one new array."""
    sample = X[:: max(1, len(X) // 20_000)]
    scaled = X - sample.mean(axis=0)
    scaled /= sample.std(axis=0)
    return scaled


def design(work):
    if sparse.issparse(work.X):
        return work.X
    if not work.factors:
        return standardised(work.X)
    numbers = standardised(work.X.drop(columns=list(work.factors)).to_numpy(float))
    dummies = []
    for name in work.factors:
        codes, n_rows = work.X[name].astype("category").cat.codes.to_numpy(), len(numbers)
        dummies.append(sparse.csr_array((np.ones(n_rows), codes, np.arange(n_rows + 1)))[:, 1:])
    return sparse.hstack([sparse.csr_array(numbers), *dummies], format="csr")


def _log_likelihood(eta, y):
    scores = np.column_stack([np.zeros(len(y)), eta]) if eta.ndim == 1 else eta
    return float((scores[np.arange(len(y)), y] - np.logaddexp.reduce(scores, axis=1)).sum())


def scikit_learn(module, solver, work, tolerance):
    estimator = importlib.import_module(f"{module}.linear_model").LogisticRegression
    X = design(work)
    # Intel's version falls back to scikit-learn's own code when there is no penalty at all.
    no_penalty = 1e12 if module == "sklearnex" else np.inf
    model = estimator(C=no_penalty, solver=solver, tol=tolerance, max_iter=2000).fit(X, work.y)
    return lambda: _log_likelihood(model.decision_function(X.astype(float)), work.y)


def glum(work, tolerance):
    from glum import GeneralizedLinearRegressor

    X = work.X
    if work.factors:
        X = X.astype(dict.fromkeys(work.factors, "category"))
    model = GeneralizedLinearRegressor(
        family="binomial", alpha=0, drop_first=True, gradient_tol=tolerance
    ).fit(X, work.y)
    return lambda: _log_likelihood(np.asarray(model.linear_predictor(X), float), work.y)


def statsmodels(work, tolerance):
    import statsmodels.api as sm

    X = work.X
    if work.factors:
        X = pd.get_dummies(X, drop_first=True, dtype=float).to_numpy()
    X = np.column_stack([np.ones(len(X)), X])
    family = sm.Logit if work.n_classes == 2 else sm.MNLogit
    result = family(work.y, X, check_rank=False).fit(method="newton", tol=tolerance, disp=False)
    return lambda: float(result.llf)


def peers_for(work):
    """Return the peers that can fit `work` in this machine's memory."""
    peers = {
        f"scikit-learn {solver}": partial(scikit_learn, "sklearn", solver)
        for solver in ("newton-cholesky", "newton-cg", "lbfgs")
    }
    if work.n_classes == 2:
        peers["glum"] = glum
    if importlib.util.find_spec("sklearnex") and not work.factors and not sparse.issparse(work.X):
        for solver in ("newton-cg", "lbfgs"):
            peers[f"intelex {solver}"] = partial(scikit_learn, "sklearnex", solver)
    width = work.X.shape[1] + sum(work.X[name].nunique() for name in work.factors)
    if not sparse.issparse(work.X) and len(work.y) * width < 2e8:
        peers["statsmodels"] = statsmodels
    return peers


class Tuned(NamedTuple):
    name: str
    tolerance: float | None
    """The loosest that comes within CLOSE of the best log-likelihood; None if time ran out first."""
    seconds: float


def _tuned(name, peer, work, best, limit):
    for tolerance in TOLERANCES:
        try:
            with at_most(limit + _WAKING * (tolerance == TOLERANCES[0])):
                seconds, log_likelihood = timed(partial(peer, work, tolerance))
        except TimeoutError:
            return Tuned(name, None, limit)
        except (np.linalg.LinAlgError, ValueError):
            break
        if log_likelihood() > best - CLOSE:
            if seconds < 10:  # that may have been its first call, or met fresh pages
                seconds = min(seconds, timed(partial(peer, work, tolerance))[0])
            return Tuned(name, tolerance, seconds)
    return Tuned(name, None, np.inf)


def tuned_peers(work, best):
    """Tune each peer, given the best log-likelihood. One that is well behind another is stopped."""
    found, limit = [], LONGEST
    peers = peers_for(work)
    # The likely winner goes first, which shortens the wait for the others.
    for name in sorted(
        peers, key=lambda name: name != ("glum" if work.factors else "intelex lbfgs")
    ):
        importlib.import_module(IMPORTS[name.split()[0]])
        found.append(_tuned(name, peers[name], work, best, limit))
        if found[-1].tolerance:
            limit = min(limit, 0.3 + 2 * found[-1].seconds)
    return found
