"""A witness is checked in each entry's own units, and scaling changes no program."""

import cvxpy as cp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from convexreg._cones.compiled import CompiledProblem
from convexreg._cones.scaling import Units
from convexreg._cones.witnesses import conic


def compiled(cost, *constraints):
    return CompiledProblem(cp.Problem(cp.Minimize(cost), list(constraints)), "CLARABEL")


def every_cone():
    x, S = cp.Variable(4), cp.Variable((3, 3), PSD=True)
    cost = cp.sum_squares(x - 1) + cp.exp(x[0]) + cp.norm(x) + cp.trace(S) + cp.inv_pos(x[3])
    cost += cp.power(x[1], 1.5, approx=False) - cp.geo_mean(x[1:], approx=False)
    return compiled(cost, S[0, 1:] == x[:2], cp.sum(x) <= 2)


EVERY_CONE = every_cone()
LEAST = EVERY_CONE.problem.solve("CLARABEL", tol_gap_abs=1e-10, tol_gap_rel=1e-10, tol_feas=1e-10)
REPLY = next(EVERY_CONE.attempts(1e-10, np.inf))


def bound(x, z):
    return REPLY.scaled.units.objective * conic.dual_point(REPLY.scaled.program, x, z).bound


def test_solvers_dual_point_gives_a_tight_bound():
    assert bound(REPLY.x, REPLY.z) == pytest.approx(LEAST, rel=1e-8)


@settings(max_examples=20, deadline=None, derandomize=True)
@given(st.integers(-9, 0), st.integers(0, 1000))
def test_no_dual_point_gives_a_false_bound(power, seed):
    noise = 10.0**power * np.random.default_rng(seed).normal(size=len(REPLY.z))
    with np.errstate(all="ignore"):
        assert bound(REPLY.x, REPLY.z * (1 + noise)) <= LEAST + 1e-9


@settings(max_examples=10, deadline=None, derandomize=True)
@given(st.integers(0, 1000))
def test_any_units_keep_a_point_inside_the_cones_and_keep_its_cost(seed):
    original, x = EVERY_CONE.program, REPLY.scaled.original_primal(REPLY.x)
    sizes = 10 ** np.random.default_rng(seed).uniform(-2, 2, len(x))
    scaled = EVERY_CONE._scaled(original, Units(sizes, 7.0))
    program, x = scaled.program, x / scaled.units.variables
    slack = program.b - program.A @ x
    np.testing.assert_allclose(program.cones.moved_inside(slack), slack, atol=1e-5)
    assert scaled.units.objective * program.objective(x) == pytest.approx(LEAST)


def test_variable_with_a_tiny_cost_and_a_huge_range_is_not_overlooked():
    v = cp.Variable()
    program = compiled(1e-20 * v, v >= -1e20).program
    assert conic.dual_point(program, np.zeros(1), np.zeros(1)).bound == -np.inf
    assert conic.dual_point(program, np.zeros(1), np.array([3e-20])).bound == pytest.approx(-1)


@pytest.mark.parametrize(("slope", "infeasible"), [(0.0, True), (1e-15, False)])
def test_ray_must_vanish_on_every_variable(slope, infeasible):
    x = cp.Variable(2)
    program = compiled(0, x[0] >= 1, x[0] <= slope * x[1]).program
    assert conic.proves_infeasible(program, np.ones(2)) == infeasible


@pytest.mark.parametrize(("slope", "unbounded"), [(0.0, True), (1e-15, False)])
def test_direction_must_keep_every_constraint(slope, unbounded):
    x = cp.Variable(2)
    program = compiled(-x[0], slope * x[0] + x[1] <= 1, x[1] >= 0).program
    assert conic.proves_unbounded(program, np.array([1.0, 0.0])) == unbounded
