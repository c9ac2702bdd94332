"""The optax optimisers that can be named, and their options."""

import numpy as np
import optax
import pytest
from scipy.special import logit

from jaxlogit.settings import SolverSettings
from jaxlogit.solvers.descent import descend
from jaxlogit.solvers.optimisers import make_optimiser, offered_optimisers
from jaxlogit.solvers.result import Status
from jaxlogit.solvers.scaling import Scaling
from tests.solvers.objectives import Plain, binomials, regulariser

EVENTS, TRIALS = np.array([3000, 12_000, 900]), np.array([10_000, 15_000, 5000])


def descended(optimiser):
    objective, none = Plain(binomials(EVENTS, TRIALS)), regulariser(3)
    options = {"name": "optax", "weight": TRIALS.sum(), "decrement_tolerance": 1e-4}
    return descend(objective, np.zeros(3), Scaling(TRIALS / 4, none), none, optimiser, **options)


def named(method, **options):
    return make_optimiser(method, SolverSettings(method=method, options=options).options)


@pytest.mark.filterwarnings("ignore:.*optimistic_adam.*is deprecated")
@pytest.mark.parametrize("name", offered_optimisers())
def test_each_offered_optimiser_reaches_the_optimum(name):
    result = descended(named(name))
    assert result.status == Status.CONVERGED
    np.testing.assert_allclose(result.theta, logit(EVENTS / TRIALS), atol=1e-3)


@pytest.mark.parametrize(("word", "truth"), [("no", False), ("yes", True)])
def test_a_truth_value_reaches_optax(word, truth):
    expected = descended(optax.sgd(0.5, momentum=0.9, nesterov=truth))
    assert descended(named("sgd", momentum="0.9", nesterov=word)).trace == expected.trace


def test_schedules_can_be_joined():
    parts = [{"schedule": "constant", "value": value} for value in ("0.1", "0.5")]
    rate = {"schedule": "join_schedules", "schedules": parts, "boundaries": ["3"]}
    expected = optax.join_schedules([optax.constant_schedule(v) for v in (0.1, 0.5)], [3])
    assert descended(named("sgd", learning_rate=rate)).trace == descended(optax.sgd(expected)).trace
