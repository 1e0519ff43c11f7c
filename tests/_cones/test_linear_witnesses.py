"""Verdicts on existence and feasibility, against hand cases and exact arithmetic."""

from fractions import Fraction

import cvxpy as cp
import numpy as np
import pytest

from convexreg import Problem, kernels, losses, networks, offsets
from convexreg._cones.witnesses.linear import Recession, farkas_ray, is_ray
from convexreg.constraints import At, Bounded, Concave, Convex, Decreasing, Increasing
from convexreg.errors import InfeasibleError, NoMinimizerError

RNG = np.random.default_rng(0)
X = RNG.random(40)
Y = 2 + np.sin(6 * X) + 0.1 * RNG.normal(size=40)


def logistic(x, y):
    return networks.logistic(x, y, kernel=kernels.Gaussian(1), lam=1, offset=offsets.Polynomial(1))


def exact_margins(x, y, direction):
    rows = np.column_stack([np.ones(len(y)), x]) * np.array(y)[:, None]
    exact = np.vectorize(Fraction)
    return exact(rows) @ exact(direction)


@pytest.mark.parametrize("far", [9.0, 99999999.0, 1e15, 1e30])
@pytest.mark.parametrize("unit", [1e-9, 1.0, 1e9])
def test_no_verdict_turns_on_one_far_row(far, unit):
    x = unit * np.array([1, 3, 5, 7, far])
    verdict = logistic(x, [-1, -1, 1, 1, 1]).existence()
    assert verdict.exists is False
    assert min(exact_margins(x, [-1, -1, 1, 1, 1], verdict.direction)) > 0
    with pytest.raises(NoMinimizerError):
        logistic(x, [-1, -1, 1, 1, 1]).solve()
    assert logistic(x, [-1, 1, -1, 1, 1]).existence().exists is True
    assert logistic(x, [-1, -1, 1, 1, -1]).existence().exists is True


@pytest.mark.parametrize("distance", [1e-3, 1e-8, 1e-11, 1e-14])
def test_a_narrow_overlap_is_no_separation(distance):
    x = [0, 1, 1 + distance, 2]
    assert logistic(x, [-1, -1, 1, 1]).existence().exists is False
    overlapping = logistic(x, [-1, 1, -1, 1]).existence().exists
    assert overlapping is True or (overlapping is None and distance < 1e-8)


def test_classes_that_tie_on_a_slanted_line_are_separated():
    grid = np.array([(a, b) for a in range(7) for b in range(11)] * 2, float)
    score = 3 * grid[:, 0] + grid[:, 1] - 13
    y = np.where(score == 0, np.repeat([-1, 1], 77), np.sign(score))
    verdict = logistic(grid, y).existence()
    assert verdict.exists is False
    np.testing.assert_allclose(verdict.direction, np.array([-13, 3, 1]) / 13)


def test_the_checkers_refuse_what_is_no_witness():
    rows, zeros = np.array([[1.0, 1.0], [-1.0, -1.0 + 1e-15], [0.0, -1.0]]), np.zeros(3)
    cone = Recession(rows, zeros - np.inf, zeros, np.zeros(2))
    assert cone.checked(np.array([1.0, -1.0])) is None
    open_ = Recession(rows[:2], zeros[:2] - np.inf, zeros[:2], np.zeros(2))
    assert open_.checked(np.array([-1.0, 1.0])).moves[1] > 0
    assert not open_.is_interior(np.array([-1.0, -1.0]))
    # x + y ≤ 0 and x + (1 − 1e-15)·y ≥ 1 are both met, far away.
    assert not is_ray(rows[:2], np.array([0.0, -1.0]), np.ones(2))
    assert is_ray(np.array([[1.0, 1.0], [-3.0, -3.0]]), np.array([0.0, -1.0]), np.array([1, 0.33]))


@pytest.mark.parametrize("seed", range(10))
def test_rescaled_systems_keep_their_verdict(seed):
    rng = np.random.default_rng(seed)
    matrix, weights = rng.normal(size=(12, 4)), rng.random(12)
    matrix[-1] = -weights[:-1] @ matrix[:-1] / weights[-1]
    rows, columns = 10.0 ** rng.integers(-9, 10, 12), 10.0 ** rng.integers(-9, 10, 4)
    scaled, centre = rows[:, None] * matrix * columns, matrix @ rng.normal(size=4)
    assert farkas_ray(scaled, rows * (centre + 1e-3))[0] is None
    assert farkas_ray(scaled, rows * (centre - 1e-3))[0] is not None


def constrained(rules, y=Y, **changes):
    options = {"loss": losses.Square(), "kernel": kernels.Gaussian(10), "lam": 1e-3} | changes
    return Problem(X, y, constraints=rules, **options)


def pair(first, second):
    return At([first, second], lambda v: [v[0] <= 0, v[1] >= 1])


BOUNDED_NORM = {"lam": None, "max_norm": 1.0}
CONTRADICTIONS = {
    "small beside the targets": ([At([0.5], lambda v: [v >= 0.51, v <= 0.5])], {"y": 1e8 * Y}),
    "equalities": ([At([0.5], lambda v: [v == 0.51, v == 0.5])], {"y": 1e8 * Y}),
    "beside slack bounds": (
        [At([0.5], lambda v: [v >= 0.51, v <= 0.5, v <= 1e12, v >= -1e12])],
        {},
    ),
    "at a large level": ([At([0.5], lambda v: [v >= 1e9 + 0.01, v <= 1e9])], {"y": 1e9 + Y}),
    "a point and a bound": ([Bounded(upper=1), At([0.337], lambda v: [v >= 2])], {}),
    "a fall in a rising curve": ([Increasing(0), pair(0.61, 0.33)], {}),
    "a slope and bounds": ([Increasing(0, by=1), Bounded(0, 0.5)], {}),
    "two slopes": ([Increasing(0, over=(0, 0.6), by=1), Decreasing(0, over=(0.59, 1))], {}),
    "two curvatures": ([Convex(0, by=1), Concave(0)], {}),
    "a curved line": ([Convex(0, by=1)], {"kernel": kernels.Linear()}),
    "a bent line": (
        [At([0.0, 1.0, 2.0], lambda v: [v[0] <= 0, v[1] >= 1, v[2] <= 0])],
        {"kernel": kernels.Linear()},
    ),
    "two balls": ([At([0.2, 0.8], lambda v: [cp.norm(v) <= 1, cp.norm(v - 2) <= 1])], {}),
    "too steep for the norm": ([pair(0.5, 0.51)], BOUNDED_NORM),
}


@pytest.mark.parametrize("name", CONTRADICTIONS)
def test_a_contradiction_is_proved(name):
    rules, changes = CONTRADICTIONS[name]
    assert constrained(rules, **changes).existence().exists is False


@pytest.mark.parametrize("name", list(CONTRADICTIONS)[:4])
def test_no_scale_lets_a_contradiction_pass(name):
    rules, changes = CONTRADICTIONS[name]
    with pytest.raises(InfeasibleError):
        constrained(rules, **changes).solve()


@pytest.mark.parametrize(
    ("rules", "changes"),
    [
        ([pair(0.5, 0.5 + 1e-9)], {}),
        ([At(np.linspace(0, 1, 60), lambda v: [v == np.arange(60) % 2])], {}),
        ([Increasing(0), pair(0.33, 0.61)], {}),
        ([Increasing(0, by=1), Bounded(0, 1)], {}),
        ([At([0.2, 0.8], lambda v: [cp.norm(v) <= 1.5, cp.norm(v - 2) <= 1.5])], {}),
        ([pair(0.2, 0.8)], BOUNDED_NORM),
    ],
)
def test_what_only_float64_cannot_reach_is_not_infeasible(rules, changes):
    assert constrained(rules, **changes).existence().exists is not False


def test_rows_that_are_only_close_do_not_rule_out_an_exact_fit():
    problem = networks.rls([0, 1e-9, 1], [0, 1, 0], kernel=kernels.Gaussian(1), lam=0)
    assert problem.existence().exists is not False


def test_a_far_target_does_not_hide_that_equal_rows_clash():
    problem = networks.rls([0, 0, 1, 2], [0, 1, 1e12, 2], kernel=kernels.Gaussian(1), lam=0)
    assert problem.existence().exists is False


@pytest.mark.filterwarnings("ignore::convexreg.errors.ConvergenceWarning")
@pytest.mark.parametrize("far", [1e6, 1e8, 1e11])
def test_a_far_idle_row_does_not_turn_uniqueness(far):
    def unique(x, y, far):
        options = {"kernel": kernels.Gaussian(1), "lam": 1, "offset": offsets.Polynomial(1)}
        return networks.svm([*x, far], [*y, 1], **options).solve().uniqueness().unique

    for seed in (0, 6, 14, 20):
        rng = np.random.default_rng(seed)
        x = rng.integers(0, 6, rng.integers(4, 9)) * 1.0
        y = np.where(x + 1.5 * rng.normal(size=len(x)) > 2.5, 1, -1)
        assert unique(x, y, far) in (unique(x, y, 1e3), None)
