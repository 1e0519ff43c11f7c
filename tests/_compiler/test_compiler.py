"""Compiled programs against plain CVXPY, against ``Problem``, and at the edge of what compiles."""

import cvxpy as cp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

from convexreg import Function, Problem, Program, kernels, losses, memory_budget
from convexreg._compiler import atoms, compiler
from convexreg._compiler.affine import Affine
from convexreg._compiler.maxima import along_one_direction
from convexreg._routing import driver
from convexreg.errors import ConvergenceWarning, InfeasibleError, InputError, TooLargeError
from tests._compiler import separable

RNG = np.random.default_rng(0)
X = RNG.normal(size=(30, 2))
Y = X[:, 0] + np.sin(2 * X[:, 1]) + 0.2 * RNG.normal(size=30)
LABELS = np.sign(Y)
KERNEL = kernels.Gaussian(0.7)


def solved(cost, constraints=(), solver="auto"):
    return Program(cp.Minimize(cost), constraints).solve(solver)


@pytest.mark.parametrize("first", range(0, 40, 10))
def test_random_programs_agree_with_plain_cvxpy(first):
    verdicts = [separable.check(seed) for seed in range(first, first + 10)]
    assert verdicts.count("certified") >= 8, verdicts


def test_constraints_have_no_multipliers_where_a_slack_norm_bound_allows_a_perfect_fit():
    assert separable.check(11935) == "certified"


def test_a_cost_whose_terms_cancel_to_zero_is_not_refused():
    assert "not compiled" not in separable.check(11796)


def test_variables_that_are_only_noise_break_no_constraint_between_them():
    drawn = separable.Draw(20254, separable.Ours, ties=True)
    assert Program(drawn.objective, drawn.constraints).solve("native").certificate.optimal


def test_the_referee_catches_a_wrong_rule(monkeypatch):
    monkeypatch.setattr(atoms.HuberTerm, "steepest_slope", lambda self: float(self.atom.M.value))
    monkeypatch.setattr("convexreg.program.compiled._SAME_COST", np.inf)
    monkeypatch.setattr(separable, "TERMS", [lambda draw: cp.sum(cp.huber(9 * draw.affine()))])
    assert "certified" not in [separable.check(seed) for seed in range(3)]


def test_a_compiled_cost_that_differs_from_the_users_is_refused(monkeypatch):
    monkeypatch.setattr(atoms.HuberTerm, "steepest_slope", lambda self: float(self.atom.M.value))
    f = Function(KERNEL)
    cost = cp.mean(cp.huber(f(X) - Y, 0.1)) + 0.1 * f.norm_squared
    with pytest.raises(InputError, match="compiled cost differs"):
        solved(cost, solver="native")
    right = Problem(X, Y, loss=losses.Huber(0.1), kernel=KERNEL, lam=0.1).solve()
    result = solved(cost)
    assert result.solver == "clarabel" and result.objective == pytest.approx(right.objective)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.lists(st.tuples(st.integers(-3, 3), st.integers(-3, 3)), min_size=2, max_size=5))
def test_a_maximum_of_lines_is_its_sum_of_hinges(lines):
    pieces = [
        Affine(sparse.csr_array([[1.0 * m, -2.0 * m]]), np.array([1.0 * k])) for m, k in lines
    ]
    rows, constant = along_one_direction(pieces, np.ones(1))
    for x in np.random.default_rng(0).normal(size=(9, 2)) * 3:
        u = rows.argument(x)
        total = rows.weight @ np.maximum(rows.lower * u, rows.upper * u) + constant
        assert total == pytest.approx(max(piece(x)[0] for piece in pieces), abs=1e-12)


NEAR_MISSES = {
    "a length that is not squared": lambda u, v, t: cp.norm(u - Y),
    "another power": lambda u, v, t: cp.sum(cp.power(cp.abs(u - Y), 3)),
    "a maximum of squares": lambda u, v, t: cp.max(cp.square(u - Y)),
    "a sum inside a hinge": lambda u, v, t: cp.sum(cp.pos(cp.abs(u - Y) + cp.abs(v) - 0.1)),
    "three unrelated pieces": lambda u, v, t: cp.sum(cp.maximum(u - Y, v, 0)),
    "a square above a floor": lambda u, v, t: cp.sum(cp.square(cp.maximum(u - Y, 1))),
    "a square of overlapping pieces": lambda u, v, t: cp.sum_squares(cp.pos(cp.abs(u - Y) + 1)),
    "a level for each row": lambda u, v, t: cp.sum(cp.pos(cp.abs(u - Y) - v)) + cp.sum_squares(v),
    "a curved argument": lambda u, v, t: cp.sum(cp.logistic(cp.abs(u - Y))),
    "a square of a sum of sizes": lambda u, v, t: cp.square(cp.norm1(u - Y)),
    "a variable divisor": lambda u, v, t: cp.quad_over_lin(u - Y, t) + t,
}


@pytest.mark.parametrize("name", NEAR_MISSES)
def test_near_misses_take_the_general_route(name):
    f = Function(KERNEL)
    cost = NEAR_MISSES[name](f(X), f.derivative(X, 0), cp.Variable()) + f.norm_squared
    with pytest.raises(InputError, match="'native' does not apply"):
        solved(cost, solver="native")
    assert not solved(cost).certificate.rigorous


@pytest.mark.parametrize(
    ("norms", "reason"),
    [
        (lambda f, g: (f.norm_squared + g.norm, []), "beside another"),
        (lambda f, g: (f.norm_squared + g.norm_squared, [f.norm <= 1, g.norm <= 1]), "beside"),
        (lambda f, g: (f.norm_squared + cp.pos(g.norm - 1), []), "g.norm is neither"),
        (lambda f, g: (f.norm_squared + 0 * g.norm_squared, []), "g.norm_squared is no term"),
        (lambda f, g: (f.norm_squared + g.norm_squared, [cp.norm(f(X), 3) <= 1]), "Pnorm"),
    ],
)
def test_what_keeps_a_program_from_compiling_is_named(norms, reason):
    f, g = Function(KERNEL), Function(KERNEL, name="g")
    penalty, constraints = norms(f, g)
    with pytest.raises(InputError, match=reason):
        solved(cp.sum_squares(f(X) + g(X**2) - Y) + penalty, constraints, "native")


def test_too_large_an_error_names_the_term_that_did_not_compile():
    f, rows = Function(KERNEL), RNG.normal(size=(1500, 5))
    with memory_budget(0.02), pytest.raises(TooLargeError, match="log_sum_exp"):
        solved(cp.log_sum_exp(f(rows)) - f(rows[:1])[0] + f.norm_squared)


@pytest.mark.parametrize(
    ("loss", "y"),
    [
        (losses.Hinge(), LABELS),
        (losses.EpsilonInsensitive(0.2), Y),
        (losses.Pinball(0.9), Y),
        (losses.Logistic(), LABELS),
        (losses.Poisson(), np.round(1e5 * np.exp(Y))),
        (losses.Gamma(), np.exp(Y)),
        (losses.Square(), Y),
    ],
)
def test_a_built_in_loss_compiles_to_the_problems_own_rows(loss, y):
    f, solution = Function(KERNEL), Problem(X, y, loss=loss, kernel=KERNEL, lam=0.01).solve()
    program = Program(cp.Minimize(cp.mean(loss(y, f(X))) + 0.01 * f.norm_squared))
    result = program.solve()
    form = program._routes.compiled.compiler.compile().form
    assert form.kernel == KERNEL and form.rows == len(X)
    assert result.solver == solution.solver and result.certificate.rigorous
    assert result.objective == pytest.approx(solution.objective, rel=1e-8)
    difference = result[f].coef - solution.coef
    reach = result.certificate.error_bound + solution.certificate.error_bound
    assert difference @ KERNEL(X) @ difference <= reach**2 < np.inf


def test_calling_a_loss_checks_its_targets():
    f = Function(KERNEL)
    with pytest.raises(InputError, match="labels -1 and"):
        losses.Hinge()(Y > 0, f(X))
    with pytest.raises(InputError, match="outputs=2"):
        losses.Pinball([0.1, 0.9])(Y, f(X))
    assert losses.Square()(Y[:, None], f(X)).shape == (30,)


def test_slacks_get_their_values_and_their_constraints_dual_values():
    f, slack, C = Function(KERNEL), cp.Variable(30), 2.0
    margins, signs = cp.multiply(LABELS, f(X)) >= 1 - slack, slack >= 0
    result = solved(f.norm_squared / 2 + C * cp.sum(slack), [margins, signs], "native")
    svm = Problem(X, LABELS, loss=losses.Hinge(), kernel=KERNEL, lam=1 / (60 * C)).solve()
    np.testing.assert_allclose(slack.value, np.maximum(1 - LABELS * svm.predict(X), 0), atol=1e-9)
    np.testing.assert_allclose(margins.dual_value, LABELS * svm.coef, atol=1e-8)
    np.testing.assert_allclose(signs.dual_value, C - LABELS * svm.coef, atol=1e-8)
    np.testing.assert_allclose(result[f].subgradients, -svm.coef, atol=1e-8)


def test_a_slack_with_no_floor_is_eliminated():
    f, t = Function(KERNEL), cp.Variable(30)
    above, below = f(X) - Y <= t, -t <= f(X) - Y
    program = Program(cp.Minimize(cp.mean(t) + 0.01 * f.norm_squared), [above, below])
    result = program.solve("native")
    right = Problem(X, Y, loss=losses.Absolute(), kernel=KERNEL, lam=0.01).solve()
    assert not program._routes.compiled.compiler.compile().standard.variables.size
    np.testing.assert_allclose(t.value, np.abs(right.predict(X) - Y), atol=1e-8)
    np.testing.assert_allclose(above.dual_value + below.dual_value, 1 / 30)
    np.testing.assert_allclose(below.dual_value - above.dual_value, 0.02 * right.coef, atol=1e-9)
    assert result.certificate.optimal


def test_the_largest_error_compiles_in_the_cost_and_in_a_constraint():
    f = Function(KERNEL)
    largest = cp.norm_inf(f(X) - Y)
    penalized = solved(largest + 0.01 * f.norm_squared, solver="native")
    band = largest <= float(largest.value)
    bounded = solved(f.norm_squared, [band], "native")
    assert penalized.certificate.optimal and bounded.certificate.optimal
    np.testing.assert_allclose(bounded[f].predict(X), penalized[f].predict(X), atol=1e-7)
    assert band.dual_value == pytest.approx(100)


def test_too_many_maxima_are_named():
    f = Function(KERNEL, outputs=3)
    cost = cp.sum(cp.max(cp.abs(f(np.arange(301.0)) - 1), axis=1)) + f.norm_squared
    with pytest.raises(InputError, match="most of them in max"):
        solved(cost, solver="native")


def test_an_outlier_for_each_row_is_hubers_loss():
    x, f, outliers = np.linspace(0, 3, 400), Function(KERNEL), cp.Variable(400)
    y = np.sin(x) + np.random.default_rng(1).standard_t(2, 400)
    cost = cp.sum_squares(y - f(x) - outliers) + 3 * cp.norm1(outliers) + f.norm_squared
    result = solved(cost, solver="native")
    errors = y - result[f].predict(x)
    beyond = errors - errors.clip(-1.5, 1.5)
    np.testing.assert_allclose(outliers.value, beyond, atol=1e-10)
    assert (outliers.value[beyond == 0] == 0).all() and result.certificate.optimal
    right = solved(cp.sum(cp.huber(y - f(x), 1.5)) + f.norm_squared)
    assert result.objective == pytest.approx(right.objective, rel=1e-10)


@pytest.mark.parametrize("as_matrix", [False, True])
def test_squares_on_all_pairs_have_a_closed_form_that_ignores_the_intercept(as_matrix):
    f, (first, second) = Function(KERNEL), np.triu_indices(30, 1)
    errors, laplacian = f(X) - Y, 30 * np.eye(30) - 1
    pairs = (
        cp.quad_form(errors, laplacian)
        if as_matrix
        else cp.sum_squares(errors[first] - errors[second])
    )
    result = solved(pairs + f.norm_squared)
    coef = np.linalg.solve(laplacian @ KERNEL(X) + np.eye(30), laplacian @ Y)
    assert (result.solver, result.certificate.optimal) == ("closed_form", True)
    np.testing.assert_allclose(result[f].coef, coef, atol=1e-9)


def test_combinations_count_as_one_site_each():
    dates, flows = np.linspace(0, 20, 4000), sparse.block_diag([np.ones((1, 200))] * 20, "csr")
    f, prices = Function(kernels.Laplacian(0.1), offset=None), RNG.normal(size=20)
    with memory_budget(0.05):
        result = solved(f.norm_squared, [flows @ f(dates) == prices])
    assert (result.solver, result.certificate.optimal) == ("closed_form", True)
    np.testing.assert_allclose(flows @ result[f].predict(dates), prices, atol=1e-8)


def test_a_singular_system_ends_at_once_as_not_proved():
    x, f = np.linspace(0, 1, 1100), Function(kernels.Gaussian(3.0))
    with pytest.warns(ConvergenceWarning, match="breaks"):
        result = solved(f.norm_squared, [f(x) == np.abs(x - 0.5)])
    assert (result.solver, result.certificate.optimal) == ("closed_form", False)


def test_a_contradiction_comes_before_an_escape():
    f = Function(KERNEL)
    cycle = [f(X[:1]) >= f(X[1:2]) + 1, f(X[1:2]) >= f(X[2:3]), f(X[2:3]) >= f(X[:1])]
    with pytest.raises(InfeasibleError):
        solved(f.norm_squared + cp.Variable(), cycle, "native")


def test_a_new_parameter_value_starts_from_the_last_answer_and_its_gram_matrix(monkeypatch):
    f, lam = Function(KERNEL), cp.Parameter(nonneg=True, value=0.1)
    cost = cp.mean(cp.pos(1 - cp.diff(f(X[np.argsort(Y)])))) + lam * f.norm_squared
    program, starts, solve = Program(cp.Minimize(cost)), [], driver.solve
    program.solve()
    lam.value = 0.01
    fresh = Program(cp.Minimize(cost)).solve()
    monkeypatch.setattr(driver, "solve", lambda *given: starts.append(given[3]) or solve(*given))
    monkeypatch.setattr(compiler, "Reader", None)
    monkeypatch.setattr("convexreg._compiler.grams.CombinedKernel", None)
    assert program.solve().objective == pytest.approx(fresh.objective, rel=1e-10)
    assert starts[0] is not None


@pytest.mark.parametrize("loss", [losses.Square(), losses.Pinball(0.3)])
def test_independent_outputs_are_solved_one_by_one(loss, monkeypatch):
    f, targets, sizes, solve = (
        Function(KERNEL, outputs=3),
        Y[:, None] * [1, -2, 5],
        [],
        driver.solve,
    )
    right = Problem(X, targets, loss=loss, kernel=KERNEL, lam=0.02).solve()
    monkeypatch.setattr(
        driver, "solve", lambda *given: sizes.append(given[0].rows) or solve(*given)
    )
    result = solved(cp.sum(loss(targets, f(X))) / 30 + 0.02 * f.norm_squared)
    assert result.certificate.optimal and sizes == [30, 30, 30]
    np.testing.assert_allclose(result[f].predict(X), right.predict(X), atol=1e-7)


def test_a_bound_on_the_norm_that_is_slack_has_the_multiplier_zero():
    f, shift = Function(KERNEL, offset=None), cp.Variable()
    bound = f.norm <= 2
    cost = cp.sum_squares(cp.pos(f(X) - shift - Y)) + cp.square(f(X[:1])[0]) + 3.5
    result = Program(cp.Minimize(cost), [bound]).solve("native")
    assert result.certificate.optimal and f.norm.value < 1.9
    assert bound.dual_value == 0
