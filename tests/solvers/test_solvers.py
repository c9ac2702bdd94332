"""The solvers on objectives whose optima are known."""

import numpy as np
import optax
import pytest
from scipy.special import logit

from jaxlogit.core.job import Order
from jaxlogit.solvers.continuation import follow
from jaxlogit.solvers.curvature import BorderedCurvature, DenseCurvature
from jaxlogit.solvers.descent import descend
from jaxlogit.solvers.lbfgs import lbfgs
from jaxlogit.solvers.lockstep import in_lockstep, points_of
from jaxlogit.solvers.loop import HessianPolicy, iterate, run
from jaxlogit.solvers.moves import whole_step
from jaxlogit.solvers.newton import newton
from jaxlogit.solvers.proximal import ProximalStepper
from jaxlogit.solvers.result import Status
from jaxlogit.solvers.steps import SmoothStepper
from tests.solvers.objectives import (
    Plain,
    barrier,
    binomials,
    positive_definite,
    quadratic,
    regulariser,
    rosenbrock,
    unscaled,
)

HESSIAN, OPTIMUM = positive_definite(5), np.array([2.0, -1.5, 0.3, -0.1, 0.9])
CURVATURES = np.array([1.0, 2.0, 0.5, 4.0, 1.5])


def solve(method, function, start, limits=None, **keywords):
    start = np.asarray(start, float)
    if "newton" in method:
        objective = Plain(function, hessian_cost=5.0 if "costly" in method else 0.0)
        return newton(objective, start, stepper=limits and ProximalStepper(limits), **keywords)
    arguments = (Plain(function), start, unscaled(len(start)), limits or regulariser(len(start)))
    if method == "lbfgs":
        return lbfgs(*arguments, **keywords)
    options = {"name": "sgd", "weight": 1.0, "decrement_tolerance": 1e-13}
    return descend(*arguments, optax.sgd(0.05), **options, **keywords)


SEARCHING = ["newton", "costly newton", "lbfgs"]
each_method = pytest.mark.parametrize("method", [*SEARCHING, "sgd"])
each_searching_method = pytest.mark.parametrize("method", SEARCHING)


def assert_reaches(result, optimum):
    assert result.status == Status.CONVERGED
    np.testing.assert_allclose(result.theta, optimum, atol=1e-6)


def soft_thresholded(l1, l2=0.0):
    return np.sign(OPTIMUM) * np.maximum(CURVATURES * np.abs(OPTIMUM) - l1, 0) / (CURVATURES + l2)


@each_method
def test_a_quadratic(method):
    result = solve(method, quadratic(HESSIAN, OPTIMUM), np.zeros(5))
    assert_reaches(result, OPTIMUM)
    assert result.point.value == pytest.approx(0, abs=1e-10)


@each_searching_method
@pytest.mark.parametrize("start", [[-1.2, 1.0], [0.0, 1.0]], ids=["classic", "indefinite"])
def test_rosenbrock(method, start):
    keywords = {"optimum_exists": True} if "newton" in method else {}
    assert_reaches(solve(method, rosenbrock, start, **keywords), [1, 1])


@each_method
@pytest.mark.parametrize("l2", [0.0, 0.7])
def test_a_lasso_soft_thresholds(method, l2):
    function = quadratic(np.diag(CURVATURES), OPTIMUM)
    result = solve(method, function, np.ones(5), regulariser(5, l1=0.5, l2=l2))
    assert_reaches(result, soft_thresholded(0.5, l2))
    assert (result.theta[2:4] == 0).all()


@each_method
def test_bounds_clip(method):
    function = quadratic(np.diag(CURVATURES), OPTIMUM)
    result = solve(method, function, np.zeros(5), regulariser(5, lower=-1, upper=0.5))
    assert_reaches(result, OPTIMUM.clip(-1, 0.5))


@each_searching_method
def test_a_count_with_no_failures_diverges(method):
    result = solve(method, binomials([3, 10], [10, 10]), np.zeros(2))
    assert result.status == Status.DIVERGING
    assert result.step[1] > 20 * abs(result.step[0])


@each_method
def test_an_undefined_start(method):
    result = solve(method, barrier, [-1.0])
    assert (result.status, result.theta.tolist(), result.trace) == (Status.UNDEFINED, [-1.0], [])


@pytest.mark.parametrize("method", ["newton", "lbfgs"])
def test_a_step_out_of_the_domain_is_shortened(method):
    assert_reaches(solve(method, barrier, [5.0]), [1])


@each_method
def test_the_limit_counts_steps(method):
    result = solve(method, rosenbrock, [-1.2, 1.0], max_iterations=2)
    assert (result.status, len(result.trace)) == (Status.OUT_OF_ITERATIONS, 3)


@each_searching_method
def test_no_step_downhill_is_a_stall(method):
    def cliff(theta):
        return np.inf if theta.any() else 0.0, np.ones(1), np.eye(1)

    assert solve(method, cliff, [0.0]).status == Status.STALLED


def test_a_flat_direction_is_not_an_optimum():
    result = solve("newton", quadratic(np.ones((2, 2)), np.ones(2)), np.zeros(2))
    assert (result.status, result.singular) == (Status.DIVERGING, True)


def test_newton_without_parameters():
    result = newton(Plain(lambda theta: (3.0, theta, np.eye(0))), np.zeros(0))
    assert (result.status, result.point.value) == (Status.CONVERGED, 3.0)


def test_newton_takes_one_step_on_a_quadratic_and_one_pass_to_confirm_it():
    objective = Plain(quadratic(HESSIAN, OPTIMUM))
    newton(objective, np.zeros(5))
    assert objective.orders == [Order.EXACT, Order.EXACT]


@pytest.mark.parametrize("form", [np.asarray, DenseCurvature])
def test_a_costly_hessian_is_computed_only_to_confirm_the_optimum(form):
    objective = Plain(binomials([30, 60], [100, 100]), hessian_cost=20.0)
    result = newton(objective, np.zeros(2), hessian=form(25 * np.eye(2)))
    assert_reaches(result, logit([0.3, 0.6]))
    assert objective.orders[-1] == Order.EXACT
    assert set(objective.orders[:-1]) == {Order.GRADIENT}


@pytest.mark.parametrize(
    ("overflowing", "status"), [(Order.ROUGH, Status.CONVERGED), (Order.EXACT, Status.UNDEFINED)]
)
def test_a_hessian_that_overflows_is_computed_exactly(overflowing, status):
    class Overflowing(Plain):
        def __call__(self, theta, order):
            point = super().__call__(theta, order)
            return point._replace(hessian=HESSIAN * np.inf) if order <= overflowing else point

    objective = Overflowing(quadratic(HESSIAN, OPTIMUM), hessian_cost=5.0)
    assert newton(objective, np.zeros(5)).status == status
    assert objective.orders[0] == Order.ROUGH
    assert set(objective.orders[1:]) == {Order.EXACT}


def test_linear_constraints_hold():
    stepper = SmoothStepper(np.ones((1, 5)))
    result = newton(Plain(quadratic(np.eye(5), OPTIMUM)), np.zeros(5), stepper=stepper)
    assert_reaches(result, OPTIMUM - OPTIMUM.mean())


@pytest.mark.parametrize("stepper", [SmoothStepper(), ProximalStepper(regulariser(5, lower=-9))])
def test_an_objective_may_give_its_hessian_in_blocks(stepper):
    curvature = BorderedCurvature(HESSIAN[:2, :2], HESSIAN[:2, 2:], np.full(3, 30.0))
    dense = quadratic(curvature.to_dense(), OPTIMUM)
    objective = Plain(lambda theta: (*dense(theta)[:2], curvature))
    assert_reaches(newton(objective, np.zeros(5), stepper=stepper), OPTIMUM)


@pytest.mark.parametrize("cost", [0.0, 5.0])
def test_a_path_of_soft_thresholds_takes_a_pass_for_each_strength(cost):
    objective = Plain(quadratic(np.diag(CURVATURES), OPTIMUM), hessian_cost=cost)
    strengths = np.geomspace(2.5, 0.01, 12)
    stages = [regulariser(5, l1=strength) for strength in strengths]
    path = list(follow(objective, np.zeros(5), stages, 1e-10, convex=True))
    np.testing.assert_allclose(path, [soft_thresholded(s) for s in strengths], atol=1e-8)
    assert len(objective.orders) <= 1 + len(strengths)


def test_a_path_ends_at_a_stage_without_an_optimum():
    objective = Plain(lambda theta: (-theta.sum() if theta < 1 else np.inf, -np.ones(1), np.eye(1)))
    stages = [regulariser(1, l1=2.0), regulariser(1, l1=0.5), regulariser(1, l1=2.0)]
    assert np.array(list(follow(objective, np.zeros(1), stages, 1e-10, True))).tolist() == [[0]]


def test_loops_in_lockstep_share_passes_and_find_what_they_find_alone():
    class EveryHessian(HessianPolicy):
        order = Order.EXACT

        def update(self, stepper, point):
            stepper.reset(point.hessian)
            return True

    def search(start):
        def stop(proposal, previous):
            return Status.CONVERGED if proposal.size < 1e-9 else None

        return iterate(np.array([start]), SmoothStepper(), stop, EveryHessian(), whole_step, 50)

    def evaluate(thetas):
        pass_sizes.append(len(thetas))
        return [Plain(barrier)(theta, Order.EXACT) for theta in thetas]

    starts, pass_sizes, objective = [0.1, 1.0, 5.0, 1.5, -1.0], [], Plain(barrier)
    alone = [run(search(start), objective) for start in starts]
    together = in_lockstep((points_of(search(start)) for start in starts), evaluate, 3)
    assert [(r.status, r.trace) for r in together] == [(r.status, r.trace) for r in alone]
    assert [r.status == Status.CONVERGED for r in together] == [True, True, False, True, False]
    assert (max(pass_sizes), sum(pass_sizes)) == (3, len(objective.orders))
    assert len(pass_sizes) == len(alone[0].trace)
