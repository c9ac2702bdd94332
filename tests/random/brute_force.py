"""Rows, R's fits to them, and likelihoods that are summed over a fine grid with no adaptation."""

import json
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import log_expit, logsumexp

_STORED = json.loads((Path(__file__).parents[1] / "reference" / "random_effects.json").read_text())
ROWS, FITS = pd.DataFrame(_STORED["rows"]), _STORED["fits"]


def grid(dimensions, count):
    """Return even points for standard normal variables, (dimensions, points), and log weights."""
    points = np.array(list(product(np.linspace(-5.5, 5.5, count), repeat=dimensions))).T
    log_weights = -0.5 * (points**2).sum(axis=0)
    return points, log_weights - logsumexp(log_weights)


def by_group(values, groups):
    return pd.DataFrame(values).groupby(np.asarray(groups)).sum().to_numpy()


def bernoulli(y, eta):
    return log_expit((2 * np.asarray(y)[:, None] - 1) * eta)


def root(first, second, correlation):
    return np.array([[first, 0], [second * correlation, second * np.sqrt(1 - correlation**2)]])


def check_maximum(model, log_likelihood, within=0.02, value=0.02):
    """Check the value, that Newton's step is `within` standard errors, and the standard errors."""
    table = model.coefficients
    at, scales, h = table.estimate.to_numpy(), table.std_error.to_numpy(), 0.02
    steps, centre = h * np.diag(scales), log_likelihood(at)
    assert abs(centre - model.log_likelihood) < value
    up, down = (np.array([log_likelihood(at + sign * step) for step in steps]) for sign in (1, -1))
    hessian = np.diag(up + down - 2 * centre)
    for a, b in zip(*np.triu_indices(len(at), 1), strict=True):
        both = sum(log_likelihood(at + sign * (steps[a] + steps[b])) for sign in (1, -1))
        hessian[a, b] = hessian[b, a] = (both - 2 * centre - hessian[a, a] - hessian[b, b]) / 2
    covariance = np.linalg.inv(-hessian / h**2)
    np.testing.assert_allclose(covariance @ (up - down) / (2 * h), 0, atol=within)
    np.testing.assert_allclose(np.sqrt(covariance.diagonal()), 1, atol=within)


def choices(n_people, n_choices, tastes, seed=0):
    """Return choices among three alternatives. `tastes` gives the people's coefficients."""
    random = np.random.default_rng(seed)
    coefficients = tastes(random, n_people)
    people = np.arange(n_people).repeat(3 * n_choices)
    X = random.normal(size=(len(people), coefficients.shape[1]))
    utility = ((X * coefficients[people]).sum(axis=1) + random.gumbel(size=len(X))).reshape(-1, 3)
    chosen = (utility == utility.max(axis=1, keepdims=True)).ravel().astype(int)
    sets, modes = np.divmod(np.arange(len(X)), 3)
    frame = pd.DataFrame(X).add_prefix("x").assign(y=chosen, person=people, set=sets)
    return frame.assign(mode=np.array(["bus", "car", "rail"])[modes])


def of_choices(frame, coefficients):
    """Return each person's log-likelihood at each column of `coefficients`."""
    X = frame.filter(regex=r"^x\d").to_numpy()
    utility = (X @ coefficients).reshape(-1, 3, coefficients.shape[1])
    chosen = utility.reshape(len(X), -1)[frame.y == 1] - logsumexp(utility, axis=1)
    return by_group(chosen, frame.person[frame.y == 1])
