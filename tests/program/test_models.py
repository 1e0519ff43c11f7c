"""Programs against the same models on explicit features, which share no code with the package."""

from itertools import product
from math import factorial

import cvxpy as cp
import numpy as np
import pytest
from numpy.polynomial import Polynomial
from numpy.polynomial.legendre import leggauss
from scipy.interpolate import CubicSpline

from convexreg import Function, Program, kernels, offsets

GAMMA, ROWS = 0.5, 30
RNG = np.random.default_rng(0)
X, NEW = RNG.uniform(-1, 1, (2, ROWS, 2))
SCORE = np.sin(2 * X[:, 0]) + X[:, 1] ** 2 + 0.2 * RNG.normal(size=ROWS)


class Explicit:
    """Σ w·φ(x) + b, where the φ are the terms of the Gaussian kernel's Taylor series."""

    def __init__(self, width=2, intercept=True):
        self.powers = np.array([p for p in product(range(19), repeat=width) if sum(p) < 19])
        self.w, self.b = cp.Variable(len(self.powers)), cp.Variable() if intercept else 0
        self.norm, self.norm_squared = cp.norm(self.w), cp.sum_squares(self.w)

    def features(self, points, column=0, order=0):
        result = 1.0
        for j, x in enumerate(np.reshape(points, (len(points), -1)).T):
            table = []
            for k in range(19):
                p = Polynomial.basis(k) * np.sqrt((2 * GAMMA) ** k / factorial(k))
                for _ in range(order * (j == column)):
                    p = p.deriv() - Polynomial([0, 2 * GAMMA]) * p
                table.append(p(x) * np.exp(-GAMMA * x**2))
            result = result * np.array(table)[self.powers[:, j]].T
        return result

    def __call__(self, points):
        return self.features(points) @ self.w + self.b

    def derivative(self, points, column, order=1):
        return self.features(points, column, order) @ self.w

    def integral(self, low, high):
        (t, w), half = leggauss(25), np.subtract(high, low) / 2
        nodes = np.array(list(product(t, repeat=len(half)))) * half + half + low
        weights = np.prod(list(product(w, repeat=len(half))), axis=1) * half.prod()
        return weights @ self(nodes)


def crammer_singer(make):
    classes = np.eye(3)[np.digitize(SCORE, [-0.2, 0.7])]
    functions = [make(intercept=False) for _ in range(3)]
    scores = cp.vstack([f(X) for f in functions]).T
    losses = cp.max(scores + 1 - classes, axis=1) - cp.sum(cp.multiply(classes, scores), axis=1)
    return functions, cp.mean(losses) + 0.003 * sum(f.norm_squared for f in functions), []


def ranking(make):
    f, (better, worse) = make(intercept=False), np.nonzero(SCORE[:, None] > SCORE + 0.8)
    return [f], cp.mean(cp.pos(1 - f(X[better]) + f(X[worse]))) + 0.003 * f.norm_squared, []


def cox(make):
    f, events = make(intercept=False), range(0, ROWS - 1, 2)
    risk = f(X[np.argsort(-SCORE)])  # In the order of the times.
    partial = sum(cp.log_sum_exp(risk[i:]) - risk[i] for i in events)
    return [f], partial / ROWS + 0.01 * f.norm_squared, []


def laplacian_svm(make):
    f, labels = make(), np.sign(SCORE[:10] - 0.3)
    i, j = np.nonzero(np.triu(((X[:, None] - X) ** 2).sum(axis=2) < 0.3, 1))
    hinge, u = cp.mean(cp.pos(1 - cp.multiply(labels, f(X[:10])))), f(X)
    return [f], hinge + 0.003 * f.norm_squared + 0.002 * cp.sum_squares(u[i] - u[j]), []


def hermite(make):
    f = make()
    conditions = [
        f(X[:3]) == SCORE[:3],
        f.derivative(X[:2], 0) == [1, -1],
        f.derivative(X[2:3], 1, order=2) == 0.5,
        f.integral([-1, -0.5], [0.5, 1]) == 1,
    ]
    return [f], f.norm_squared, conditions


def density(make):
    f, grid = make(width=1, intercept=False), np.linspace(-1, 1, 21)
    likelihood = cp.mean(cp.log(f(np.abs(X[:, 0]) - 0.05)))
    return [f], 0.01 * f.norm_squared - likelihood, [f(grid) >= 0, f.integral([-1], [1]) == 1]


def privileged_information(make):
    """SVM+: the slacks are a second function, of inputs that only training has."""
    f, slack = make(), make(width=1)
    xi = slack(np.tanh(np.abs(SCORE)))
    cost = cp.mean(xi) + 0.01 * f.norm_squared + 0.01 * slack.norm_squared
    return [f, slack], cost, [cp.multiply(np.sign(SCORE), f(X)) >= 1 - xi, xi >= 0]


def score_matching(make):
    """The log density f − ‖x‖²/2 of a kernel exponential family, known by derivatives alone."""
    f = make(intercept=False)
    each = (
        cp.square(f.derivative(X, j) - X[:, j]) / 2 + f.derivative(X, j, order=2) for j in (0, 1)
    )
    return [f], cp.mean(sum(each)) + 0.1 * f.norm_squared, []


def optimal_transport(make):
    """The dual of entropic transport, with a potential for each of two samples."""
    f, g, source, target = make(), make(intercept=False), X[:8], NEW[:9]
    u, v, distances = f(source), g(target), ((source[:, None] - target) ** 2).sum(axis=2)
    plan = cp.exp(u[:, None] + v[None, :] - distances)
    cost = cp.mean(plan) - cp.mean(u) - cp.mean(v) + 0.01 * (f.norm_squared + g.norm_squared)
    return [f, g], cost, []


def unsquared_and_bounded_norms(make):
    f, g = make(), make(intercept=False)
    return [f, g], cp.mean(cp.abs(f(X) + g(X**2) - SCORE)) + 0.03 * f.norm, [g.norm <= 0.4]


def ours(width=2, intercept=True):
    return Function(kernels.Gaussian(GAMMA), offset=offsets.Constant() if intercept else None)


@pytest.mark.parametrize(
    "model",
    [
        crammer_singer,
        ranking,
        cox,
        laplacian_svm,
        hermite,
        density,
        unsquared_and_bounded_norms,
        privileged_information,
        score_matching,
        optimal_transport,
    ],
)
@pytest.mark.parametrize("solver", ["auto", "clarabel"])
def test_model_agrees_with_explicit_features(model, solver):
    functions, cost, conditions = model(ours)
    result = Program(cp.Minimize(cost), conditions).solve(solver)
    twins, twin_cost, twin_conditions = model(Explicit)
    accuracy = {"tol_gap_abs": 1e-9, "tol_gap_rel": 1e-9, "tol_feas": 1e-9}
    least = cp.Problem(cp.Minimize(twin_cost), twin_conditions).solve("CLARABEL", **accuracy)

    assert result.certificate.optimal
    assert result.objective == pytest.approx(least, rel=1e-7) == cost.value
    for f, twin in zip(functions, twins, strict=True):
        new = NEW[:, : twin.powers.shape[1]]
        np.testing.assert_allclose(result[f].predict(new), twin(new).value, atol=1e-3)
        assert result[f].norm == pytest.approx(twin.norm.value, rel=1e-3)
    for condition, twin in zip(conditions, twin_conditions, strict=True):
        np.testing.assert_allclose(condition.dual_value, twin.dual_value, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize(
    ("kernel", "points", "error"),
    [(kernels.Gaussian(8.0), 12, 1e-3), (kernels.Matern(3.5, 0.5), 60, 1e-4)],
)
def test_boundary_value_problem_has_its_exact_solution(kernel, points, error):
    """u″ + u′ − 2u = −2x on [0, 1], whose solutions are x + ½ plus multiples of eˣ and e⁻²ˣ."""

    def exact(x):
        return x + 0.5 + np.exp(x) - np.exp(-2 * x)

    u, x, grid = Function(kernel, name="u"), np.linspace(0, 1, points), np.linspace(0, 1, 101)
    equation = u.derivative(x, 0, order=2) + u.derivative(x, 0) - 2 * u(x) == -2 * x
    ends = [u(0) == exact(0), u(1) == exact(1)]
    result = Program(cp.Minimize(u.norm_squared), [equation, *ends]).solve(tol=1e-6)
    assert result.certificate.optimal
    np.testing.assert_allclose(result[u].predict(grid), exact(grid), atol=error)


def test_collocation_on_a_thousand_points_is_certified_despite_large_coefficients():
    gamma, lam = 12.5, 1e-6
    grid = np.dstack(np.meshgrid(*[np.linspace(0, 1, 32)] * 2)).reshape(-1, 2)
    on_edge = ((grid == 0) | (grid == 1)).any(axis=1)
    inside, edge = grid[~on_edge], grid[on_edge]
    source = -128 * np.pi**2 * np.sin(4 * np.pi * inside).prod(axis=1)
    u = Function(kernels.Gaussian(gamma), offset=None)
    errors = cp.hstack([u.laplacian(inside) - source, u(edge)])
    result = Program(cp.Minimize(cp.sum_squares(errors) + lam * u.norm_squared)).solve(tol=1e-7)
    assert result.certificate.optimal and "primal may be off" in result.certificate.note

    points, n = np.vstack([inside, edge]), len(inside)
    t = gamma * ((points[:, None] - points) ** 2).sum(axis=2)
    factors = np.ones(t.shape)
    factors[:n] = 4 * gamma * (t[:n] - 1)
    factors[:, :n] = 4 * gamma * (t[:, :n] - 1)
    factors[:n, :n] = 16 * gamma**2 * (t**2 - 4 * t + 2)[:n, :n]
    targets = np.append(source, np.zeros(len(edge)))
    coef = np.linalg.solve(factors * np.exp(-t) + lam * np.eye(len(t)), targets)
    assert result.objective == pytest.approx(lam * coef @ targets, rel=1e-7)


def test_least_curvature_through_points_and_slopes_is_the_clamped_spline():
    x, f = np.sort(X[:8, 0]), Function(kernels.Spline(), offset=offsets.Polynomial(1))
    conditions = [f(x) == SCORE[:8], f.derivative(x[[0, -1]], 0) == [1, 2]]
    result = Program(cp.Minimize(f.norm_squared), conditions).solve(tol=1e-6)
    grid, spline = np.linspace(x[0], x[-1], 50), CubicSpline(x, SCORE[:8], bc_type=((1, 1), (1, 2)))
    np.testing.assert_allclose(result[f].predict(grid), spline(grid), atol=1e-6)


@pytest.mark.parametrize(
    ("kernel", "offset", "width"),
    [
        (kernels.Spline(), offsets.Polynomial(1), 1),
        (kernels.Spline(), offsets.Polynomial(1), 2),
        (kernels.Gaussian(3.0) + kernels.Linear().on(0), offsets.Polynomial(2), 2),
        (kernels.Polynomial(5, coef0=1), offsets.Kernel(kernels.Linear()), 1),
    ],
)
def test_function_known_by_its_integrals_alone_has_them(kernel, offset, width):
    low = np.array(list(product([0.0, 0.5, 1.0], repeat=width)))
    f, totals = Function(kernel, offset=offset), SCORE[: len(low)]
    result = Program(cp.Minimize(f.norm_squared), [f.integral(low, low + 0.5) == totals]).solve()
    t, w = leggauss(20)
    nodes = (np.array(list(product(t, repeat=width))) + 1) / 4
    weights = np.prod(list(product(w / 4, repeat=width)), axis=1)
    found = [weights @ result[f].predict(corner + nodes) for corner in low]
    np.testing.assert_allclose(found, totals, atol=1e-7)
