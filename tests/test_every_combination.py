"""Every loss with every offset and solver, against the textbook model of the same problem."""

import cvxpy as cp
import numpy as np
import pytest

from convexreg import Problem, kernels, losses, offsets
from convexreg.errors import InputError
from tests.samples import (
    CONIC,
    FORMULAS,
    LOSSES,
    gaussian_gram,
    least_objective,
    name_of,
    risk,
    sample_for,
)

ROWS, LAM = 24, 0.05
SEMINORM = np.diag([0.0, 2.0, 0.5])


def waves(X):
    return np.column_stack([np.ones(len(X)), np.sin(X[:, 0]), np.cos(X[:, 1])])


# The declaration, its basis and its penalty. Column 2 holds groups.
OFFSETS = {
    "none": (None, lambda X: np.zeros((len(X), 0)), lambda d: 0),
    "b": (offsets.Constant(), lambda X: waves(X)[:, :1], lambda d: 0),
    "b squared": (offsets.Constant("square"), lambda X: waves(X)[:, :1], cp.sum_squares),
    "b linear": (offsets.Constant("linear"), lambda X: waves(X)[:, :1], cp.sum),
    "line": (offsets.Polynomial(1, columns=0), lambda X: X[:, :1] ** [0, 1], lambda d: 0),
    "groups": (offsets.Groups(2), lambda X: 1.0 * (X[:, 2:] == [0, 1, 2]), lambda d: 0),
    "seminorm": (
        offsets.Basis(waves, penalty=SEMINORM),
        waves,
        lambda d: cp.quad_form(d, SEMINORM),
    ),
}
KERNELS = {
    "full rank": (
        kernels.Gaussian(0.5).on([0, 1]),
        lambda X: gaussian_gram(X[:, :2], X[:, :2], 0.5),
    ),
    "singular": (kernels.Linear().on([0, 1]), lambda X: X[:, :2] @ X[:, :2].T),
}


def solvers_for(loss):
    quadratic = loss != losses.Logistic()
    closed = ["closed_form"] * (loss == losses.Square())
    return ["native", *closed, *(name for name in CONIC if quadratic or name != "osqp")]


@pytest.mark.parametrize("kernel_name", KERNELS)
@pytest.mark.parametrize("offset_name", OFFSETS)
@pytest.mark.parametrize("loss", LOSSES, ids=name_of)
def test_every_solver_certifies_the_true_minimum(loss, offset_name, kernel_name):
    (offset, basis_of, penalty), (kernel, gram_of) = OFFSETS[offset_name], KERNELS[kernel_name]
    X, y = sample_for(loss, ROWS)
    X = np.column_stack([X, np.arange(ROWS) % 3])
    weights = np.random.default_rng(2).uniform(0.5, 2, ROWS)
    K, basis = gram_of(X), basis_of(X)
    least = least_objective(loss, y, K, LAM, basis if basis.size else None, penalty, weights)
    problem = Problem(X, y, loss=loss, kernel=kernel, offset=offset, lam=LAM, sample_weight=weights)
    first = problem.solve()
    for solver in solvers_for(loss):
        solution = problem.solve(solver)
        certificate, c, d = solution.certificate, solution.coef, solution.offset_coef
        assert certificate.optimal and certificate.rigorous, solver
        assert solution.solver == solver
        u = K @ c + basis @ d
        objective = risk(loss, y, cp.Constant(u), weights) + LAM * (c @ K @ c + penalty(d))
        assert solution.objective == pytest.approx(objective.value, rel=1e-9, abs=1e-12), solver
        assert solution.objective == pytest.approx(least, rel=1e-7, abs=1e-9), solver
        np.testing.assert_allclose(solution.predict(X), u, atol=1e-9)
        np.testing.assert_allclose(u, first.predict(X), atol=1e-5, err_msg=solver)


@pytest.mark.parametrize("loss", LOSSES, ids=name_of)
def test_solution_meets_theorem_16_by_finite_differences(loss):
    X, y = sample_for(loss)
    X, y = np.vstack([X, X[:5]]), None if y is None else np.append(y, y[:5])
    linear = loss == losses.OneClass()
    offset = offsets.Constant("linear" if linear else None)
    problem = Problem(X, y, loss=loss, kernel=kernels.Gaussian(0.5), offset=offset, lam=LAM)
    for solver in ("auto", "clarabel"):
        solution, step = problem.solve(solver), 1e-5
        a, u = solution.subgradients, solution.predict(X)
        below, here, above = (
            FORMULAS[loss](y, cp.Constant(u + k * step)).value for k in (-1, 0, 1)
        )
        assert ((here - below) / step - 1e-6 <= a).all() and (
            a <= (above - here) / step + 1e-6
        ).all()
        np.testing.assert_allclose(solution.coef, -a / (2 * LAM * len(X)), atol=1e-9)
        assert solution.coef.sum() == pytest.approx(linear / 2, abs=1e-10)
        np.testing.assert_array_equal(solution.support, np.flatnonzero(solution.coef))
        flat = (below == 0) & (above == 0)
        assert not solution.coef[flat].any()


@pytest.mark.parametrize(
    ("loss", "solver", "words"),
    [(losses.Hinge(), "closed_form", "square loss"), (losses.Logistic(), "osqp", "cones")],
)
def test_solver_that_does_not_apply_says_why(loss, solver, words):
    with pytest.raises(InputError, match=words):
        Problem(*sample_for(loss), loss=loss, kernel=kernels.Linear(), lam=LAM).solve(solver)


def test_closed_form_is_the_bordered_linear_system():
    X, y = sample_for(losses.Square())
    weights, basis = np.random.default_rng(0).uniform(0.5, 2, len(X)), waves(X)
    ridge = gaussian_gram(X, X, 0.5) + np.diag(LAM * weights.sum() / weights)
    system = np.block([[ridge, basis], [basis.T, -SEMINORM]])
    expected = np.linalg.solve(system, np.append(y, np.zeros(3)))
    solution = Problem(
        X,
        y,
        loss=losses.Square(),
        kernel=kernels.Gaussian(0.5),
        offset=OFFSETS["seminorm"][0],
        lam=LAM,
        sample_weight=weights,
    ).solve()
    assert solution.solver == "closed_form"
    np.testing.assert_allclose(np.append(solution.coef, solution.offset_coef), expected, atol=1e-10)


@pytest.mark.parametrize(
    "loss", [losses.Square(), losses.Huber(0.5), losses.Logistic()], ids=name_of
)
@pytest.mark.parametrize("solver", ["auto", "clarabel"])
def test_several_targets_are_separate_fits_whose_objectives_add(loss, solver):
    X, y = sample_for(loss)
    Y = np.column_stack([y, y[::-1], np.roll(y, 7)])
    options = {"loss": loss, "kernel": kernels.Gaussian(0.5), "lam": LAM}
    joint, singles = (
        Problem(X, Y, **options).solve(solver),
        [Problem(X, y, **options).solve() for y in Y.T],
    )
    assert joint.coef.shape == Y.shape and joint.offset_coef.shape == (1, 3)
    assert joint.objective == pytest.approx(sum(single.objective for single in singles))
    np.testing.assert_allclose(
        joint.predict(X).T, [single.predict(X) for single in singles], atol=1e-7
    )
