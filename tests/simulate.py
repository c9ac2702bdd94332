"""Seeded data for the engine's tests, and a plain fit to check it against."""

import numpy as np
import pandas as pd


def arrays(n_rows, n_columns=4, n_classes=2, seed=0, intercept=-0.3):
    random = np.random.default_rng(seed)
    X = random.normal(size=(n_rows, n_columns)) + random.normal(size=(n_rows, 1)) / 2
    eta = intercept + X @ random.normal(size=(n_columns, n_classes - 1)) / np.sqrt(n_columns)
    scores = np.column_stack([np.zeros(n_rows), eta]) + random.gumbel(size=(n_rows, n_classes))
    return X, scores.argmax(axis=1)


def frame(n_rows, n_classes=2, seed=0):
    X, y = arrays(n_rows, 3, n_classes, seed)
    random = np.random.default_rng(seed + 1)
    return pd.DataFrame(
        {
            "y": y,
            **dict(zip("xzv", X.T, strict=True)),
            "g": random.choice(list("abcd"), n_rows),
            "h": random.choice(list("pqr"), n_rows),
            "k": random.choice(list("uw"), n_rows),
            "w": random.integers(1, 4, n_rows),
            "site": random.integers(0, 25, n_rows),
        }
    )


def textbook_fit(X, y, intercept=True):
    """Return estimates, errors and the log-likelihood, by Newton's method on the textbook formulas."""
    X = np.asarray(X, float)
    X = np.column_stack([np.ones(len(X)), X]) if intercept else X
    k = int(y.max())
    observed, beta = np.eye(k + 1)[y], np.zeros((k, X.shape[1]))

    def log_probabilities(beta):
        scores = np.column_stack([np.zeros(len(X)), X @ beta.T])
        return scores - np.logaddexp.reduce(scores, axis=1, keepdims=True)

    for _ in range(60):
        log_p = log_probabilities(beta)
        p = np.exp(log_p[:, 1:])
        information = np.block(
            [[X.T * (p[:, a] * ((a == b) - p[:, b])) @ X for b in range(k)] for a in range(k)]
        )
        step = np.linalg.solve(information, ((observed[:, 1:] - p).T @ X).ravel())
        while (observed * (log_probabilities(beta + step.reshape(k, -1)) - log_p)).sum() < -1e-6:
            step /= 2
        beta += step.reshape(k, -1)
        if np.abs(step).max() < 1e-11:
            errors = np.sqrt(np.linalg.inv(information).diagonal())
            return beta.ravel(), errors, (observed * log_p).sum()
    raise AssertionError("the textbook fit did not converge")


def assert_same_fit(model, expected, tolerance=1e-6):
    """Estimates agree to `tolerance` of an error, and errors to `tolerance` of themselves."""
    if not isinstance(expected, tuple):
        table = expected.coefficients
        expected = (
            table["estimate"].to_numpy(),
            table["std_error"].to_numpy(),
            expected.log_likelihood,
        )
    estimates, errors, log_likelihood = expected
    table, finite = model.coefficients, np.isfinite(errors)
    np.testing.assert_array_equal(table["estimate"][~finite], estimates[~finite])
    assert (
        np.abs(table["estimate"][finite] - estimates[finite]) <= tolerance * errors[finite]
    ).all()
    np.testing.assert_allclose(table["std_error"], errors, rtol=tolerance)
    np.testing.assert_allclose(model.log_likelihood, log_likelihood, rtol=1e-10, atol=1e-9)
