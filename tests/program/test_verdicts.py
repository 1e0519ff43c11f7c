"""Programs that tempt a false verdict: odd units, a solver's wrong word, a near miss."""

import pickle
import subprocess
import sys
import warnings

import cvxpy as cp
import numpy as np
import pytest
from scipy import optimize

from convexreg import Function, Problem, Program, kernels, losses, memory_budget, networks, offsets
from convexreg._cones.compiled import CompiledProblem, Reply
from convexreg.constraints import At
from convexreg.errors import (
    ConvergenceWarning,
    ConvexRegError,
    InfeasibleError,
    InputError,
    NoMinimizerError,
    TooLargeError,
)

RNG = np.random.default_rng(0)
X = np.sort(RNG.random(40))
Y = 2 + np.sin(6 * X) + 0.1 * RNG.normal(size=40)
KERNEL, LAM = kernels.Gaussian(10.0), 0.1
F = Function(KERNEL)
RIDGE = cp.sum_squares(F(X) - Y) + LAM * F.norm_squared
# Ridge regression leaves the cost r'·SMOOTHED·r on the targets r, the intercept included.
_INVERSE = LAM * np.linalg.inv(KERNEL(X[:, None]) + LAM * np.eye(40))
SMOOTHED = _INVERSE - np.outer(_INVERSE.sum(0), _INVERSE.sum(0)) / _INVERSE.sum()
LEAST = Y @ SMOOTHED @ Y


@pytest.fixture(params=["auto", "clarabel"])
def solver(request):
    return request.param


def optimum(cost, constraints=(), solver="clarabel"):
    result = Program(cp.Minimize(cost), constraints).solve(solver)
    assert result.certificate.optimal
    return result.objective


def test_entries_of_a_variable_may_have_unlike_units(solver):
    seconds, concentration = 1.7e9 + 1e7 * RNG.random(40), 1e-3 * RNG.random(40)
    Z, y, w = np.column_stack([seconds, concentration]), Y + 300 * concentration, cp.Variable(2)
    y = y + 1e-8 * (seconds - 1.7e9)
    found = optimum(cp.sum_squares(F(X) + Z @ w - y) + LAM * F.norm_squared, [w >= 0], solver)
    root = np.linalg.cholesky(SMOOTHED + 1e-15 * np.eye(40)).T
    residual = optimize.nnls(root @ ((Z - Z.mean(0)) / Z.std(0)), root @ y)[1]
    assert found == pytest.approx(residual**2, rel=1e-7)


def test_entries_of_a_constraint_may_have_unlike_units(solver):
    def least(century):
        f, middle = Function(kernels.Gaussian(10 / century**2)), century / 2
        cost = cp.sum_squares(f(century * X) - Y) + LAM * f.norm_squared
        return optimum(cost, [cp.hstack([f(middle), f.derivative(middle, 0)]) >= 0], solver)

    assert least(3.15e9) == pytest.approx(least(1.0), rel=1e-7)
    assert least(1.0) > 2 * LEAST


def test_huge_targets_do_not_excuse_a_small_contradiction(solver):
    v, cost = cp.Variable(), cp.sum_squares(F(X) - 1e8 * Y) + LAM * F.norm_squared
    with pytest.raises(InfeasibleError):
        Program(cp.Minimize(cost), [v >= 0.51, v <= 0.5]).solve(solver)


def test_large_constant_does_not_excuse_a_missed_target(solver):
    f = Function(kernels.Laplacian(3.0))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        result = Program(cp.Minimize(f.norm_squared), [f(X) == Y + 1.7e12]).solve(solver)
    assert not result.certificate.optimal or np.abs(result[f].predict(X) - 1.7e12 - Y).max() < 0.01


@pytest.mark.parametrize("unit", [1e-7, 1e5, 1e9])
def test_squares_under_a_bound_are_solved_in_any_units(unit):
    t, squares = cp.Variable(), cp.sum_squares(F(X) - unit * Y)
    assert optimum(t + LAM * F.norm_squared, [squares <= t]) == pytest.approx(unit**2 * LEAST)
    ridge = Problem(X, Y, loss=losses.Square(), kernel=KERNEL, lam=LAM / 40).solve()
    limit = unit**2 * ((ridge.predict(X) - Y) ** 2).sum()
    assert optimum(F.norm, [squares <= limit]) == pytest.approx(unit * ridge.norm)


def test_infeasible_comes_before_unbounded(solver):
    with pytest.raises(InfeasibleError):
        Program(cp.Minimize(RIDGE + cp.Variable()), [F(0.5) >= 1, F(0.5) <= 0]).solve(solver)


def test_what_only_a_huge_function_can_do_is_not_called_infeasible():
    """The Gram factor has lost the directions that interpolate this noise."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        try:
            result = Program(cp.Minimize(F.norm_squared), [F(X) == Y]).solve("clarabel")
            assert not result.certificate.optimal
        except ConvexRegError as error:
            assert "undecided" in str(error)


def test_what_no_function_of_the_space_can_do_is_infeasible():
    line = Function(kernels.Polynomial(2))
    with pytest.raises(InfeasibleError):
        Program(cp.Minimize(line.norm_squared), [line(X) == Y]).solve("clarabel")
    with pytest.raises(InfeasibleError):
        Program(cp.Minimize(RIDGE), [F.norm <= 1, F(0.0) - F(1.0) >= 1.5]).solve("clarabel")


@pytest.mark.parametrize("status", ["infeasible", "unbounded", "numerical failure"])
def test_false_word_of_clarabel_is_not_believed_and_scs_takes_over(monkeypatch, status):
    solve = CompiledProblem._solve
    program = Program(cp.Minimize(RIDGE + cp.norm(F(X[:3]))), [F(X) >= 1.5])

    def lying(self, scaled, *settings, **options):
        reply = solve(self, scaled, *settings, **options)
        if self.solver != "CLARABEL" or self.problem is not program._routes.general.primal.problem:
            return reply
        return Reply(status, scaled, reply.x + (np.nan if "failure" in status else 0), reply.z)

    monkeypatch.setattr(CompiledProblem, "_solve", lying)
    result = program.solve()
    assert result.certificate.optimal and result.solver == "scs"
    with pytest.raises(ConvexRegError, match="undecided"):
        program.solve("clarabel")


def test_classes_that_a_line_separates_but_for_ties_have_no_minimizer(solver):
    x, labels = np.array([-2.0, -1, 0, 0, 1, 2]), np.repeat([-1, 1], 3)
    problem = networks.logistic(x, labels, kernel=KERNEL, lam=0.1, offset=offsets.Polynomial(1))
    with pytest.raises(NoMinimizerError):
        problem.to_program().solve(solver)


def test_one_far_row_decides_no_verdict():
    def solve(labels):
        f = Function(KERNEL, offset=offsets.Polynomial(1))
        margins = cp.multiply(labels, f([1.0, 3, 5, 7, 99999999]))
        return Program(cp.Minimize(cp.sum(cp.logistic(-margins)) + f.norm_squared)).solve(
            "clarabel"
        )

    with pytest.raises(NoMinimizerError):
        solve([-1, -1, 1, 1, 1])
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        assert solve([-1, 1, -1, 1, 1]).objective > 1


@pytest.mark.parametrize(
    "term",
    [
        lambda v: cp.inv_pos(v[0]),
        lambda v: -cp.log(v[0]),
        lambda v: -cp.sqrt(v[0]),
        lambda v: cp.log_sum_exp(v) - v[0],
        lambda v: cp.exp(v[0] + F(0.5)),
    ],
)
def test_infimum_that_is_not_attained_is_no_minimum(term):
    with pytest.raises(NoMinimizerError):
        optimum(RIDGE + term(cp.Variable(2)))


def test_free_direction_counts_only_while_the_cost_falls_along_it():
    v, t = cp.Variable(), cp.Variable()
    assert optimum(RIDGE + cp.pos(cp.exp(v) - 1)) == pytest.approx(LEAST)
    assert optimum(RIDGE + cp.pos(v), [cp.exp(v) <= 5]) == pytest.approx(LEAST)
    assert optimum(RIDGE + cp.log_sum_exp(cp.hstack([v, v])) - v) == pytest.approx(
        LEAST + np.log(2)
    )
    assert optimum(RIDGE + cp.norm(cp.hstack([v, t])) - v) == pytest.approx(LEAST)
    for cone in cp.exp(v) <= t, cp.quad_over_lin(F(0.5), v) <= t, cp.bmat([[t, 1], [1, v]]) >> 0:
        with pytest.warns(ConvergenceWarning, match="may be no minimizer"):
            result = Program(cp.Minimize(RIDGE + t), [cone]).solve("clarabel")
        assert not result.certificate.optimal


def test_rows_of_a_semidefinite_matrix_may_have_unlike_units():
    v = cp.Variable()
    matrix = cp.bmat([[1e12, 0, 0], [0, v, 1e-6], [0, 1e-6, 1e-12]])
    assert optimum(RIDGE + v, [matrix >> 0]) == pytest.approx(LEAST + 1)


def test_program_of_constants_alone():
    assert optimum(cp.Constant(3.0)) == 3
    with pytest.raises(InfeasibleError):
        optimum(cp.Constant(3.0), [cp.Constant(1.0) <= 0])


def test_slack_bounds_and_large_counts_are_certified(solver):
    assert optimum(RIDGE, [F(X) <= 1e12, F(X) >= -1e12], solver) == pytest.approx(LEAST)
    counts, u = np.round(5e4 * Y), F(X)
    found = optimum(cp.sum(cp.exp(u) - cp.multiply(counts, u)) + 40 * F.norm_squared, [], solver)
    exact = Problem(X, counts, loss=losses.Poisson(), kernel=KERNEL, lam=1.0).solve().objective
    assert found == pytest.approx(40 * exact + (counts - counts * np.log(counts)).sum(), rel=1e-8)


def test_tiny_optimum_is_preferred_to_zero(solver):
    f = Function(kernels.Gaussian(3.0), offset=None)
    program = Program(cp.Maximize(f(0.5)), [f(np.linspace(0, 1, 8)) == 0, f.norm <= 1])
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        assert program.solve(solver).objective == pytest.approx(4.716093e-5, rel=1e-5)


def test_cones_are_measured_by_their_own_formulas():
    u, t, ones = F(X[:4]), cp.Variable(4), np.ones(4)
    pairs = [
        (cp.ExpCone(u, ones, t), cp.exp(u)),
        (cp.PowCone3D(t, ones, u, 0.5), cp.square(u)),
        (cp.PowConeND(cp.vstack([t, ones]), u, np.full((2, 4), 0.5)), cp.square(u)),
        (cp.constraints.RSOC(t, ones / 2, u[None, :]), cp.square(u)),
    ]
    for cone, atom in pairs:
        assert optimum(RIDGE + cp.sum(t), [cone]) == pytest.approx(optimum(RIDGE + cp.sum(atom)))


def test_domain_of_a_power_binds_only_where_cvxpy_imposes_it():
    u = F(X[::4]) - 2
    bound = optimum(RIDGE + cp.sum(cp.power(u, 1.5)))
    assert bound == pytest.approx(optimum(RIDGE + cp.sum(cp.power(cp.abs(u), 1.5)), [u >= 0]))
    free = optimum(RIDGE + cp.sum(cp.power(u, 6, approx=False)))
    assert free == pytest.approx(optimum(RIDGE + cp.sum(cp.power(cp.square(u), 3))))


def test_unusual_variables_and_atoms_are_solved(solver):
    diagonal, empty = cp.Variable((2, 2), diag=True), cp.Variable(0)
    assert optimum(RIDGE + cp.sum_squares(diagonal - 1), [], solver) == pytest.approx(LEAST + 2)
    assert optimum(RIDGE + cp.sum(empty), [empty >= 0], solver) == pytest.approx(LEAST)
    capped = optimum(RIDGE + cp.transforms.indicator([F(X) <= 2.5]), [], solver)
    assert capped == pytest.approx(optimum(RIDGE, [F(X) <= 2.5]))
    u, s = cp.Variable(), cp.Variable(nonneg=True)
    found = optimum(RIDGE + cp.perspective(cp.square(u), s) + s, [u == F(0.5)], solver)
    assert found == pytest.approx(optimum(RIDGE + 2 * cp.abs(F(0.5))))


@pytest.mark.parametrize(
    ("cost", "constraints", "message"),
    [
        (lambda: RIDGE, lambda: [cp.FiniteSet(F(0.5), [1, 2])], "FiniteSet is not convex"),
        (lambda: cp.perspective(cp.square(F(0.5)), cp.Variable(nonneg=True)), list, r"u == f\("),
        (lambda: cp.sum_squares(F(X) - Y[:, None]), list, r"\(40,\) and \(40, 1\).*\[None, :\]"),
        (lambda: RIDGE, lambda: [F(X) >= Y[:, None]], r"\(40,\) and \(40, 1\)"),
    ],
)
def test_what_cvxpy_would_misread_is_refused(cost, constraints, message):
    with pytest.raises(InputError, match=message):
        Program(cp.Minimize(cost()), constraints())


def test_slack_constraint_changes_no_default(solver):
    f = Function(kernels.Gaussian(), offset=offsets.Polynomial(1))
    cost = cp.sum_squares(f(X) - Y) + LAM * f.norm_squared
    assert optimum(cost, [f([10, 20]) <= 1e3], solver) == pytest.approx(optimum(cost))


def test_failed_solve_leaves_no_old_values(solver):
    v, low = cp.Variable(), cp.Parameter(value=0.0)
    program = Program(cp.Minimize(RIDGE + v), [v >= low, v <= 1])
    program.solve(solver)
    low.value = 2.0
    with pytest.raises(InfeasibleError):
        program.solve(solver)
    assert v.value is None and RIDGE.value is None and program.constraints[0].dual_value is None


def test_pickled_program_is_solved_in_a_fresh_process():
    script = """
import pickle, sys
import cvxpy as cp
program = pickle.load(sys.stdin.buffer)
assert cp.Variable().id > program.variables()[0].id
print(program.solve("clarabel").objective)
"""
    v = cp.Variable()
    program = Program(cp.Minimize(RIDGE + cp.abs(v - 1)), [v <= 0])
    program.solve("clarabel")
    done = subprocess.run(
        [sys.executable, "-c", script], input=pickle.dumps(program), capture_output=True
    )
    assert float(done.stdout) == pytest.approx(LEAST + 1), done.stderr


def test_memory_of_all_the_factors_is_counted_together():
    f = Function(kernels.Hull([kernels.Laplacian(1.0 + n) for n in range(20)]))
    rows = np.linspace(0, 1, 150)
    program = Program(cp.Minimize(cp.max(f(rows) - rows) + f.norm))
    with memory_budget(0.01), pytest.raises(TooLargeError, match="entries of Gram factors"):
        program.solve("clarabel")


def test_many_scalar_calls_are_solved_as_one_call_is():
    points = np.linspace(0, 1, 250)
    calls = cp.hstack([F(point) for point in points.tolist()])
    one, many = (optimum(cp.norm1(u - points) + F.norm) for u in (F(points), calls))
    assert many == pytest.approx(one, rel=2e-8)


def test_program_that_cannot_start_in_time_is_refused(monkeypatch):
    monkeypatch.setattr(CompiledProblem, "__init__", None)
    f, rows = Function(kernels.Laplacian()), np.linspace(0, 1, 3000)
    with pytest.raises(TooLargeError, match="time_limit leaves"):
        Program(cp.Minimize(cp.norm1(f(rows) - rows) + f.norm)).solve("clarabel", time_limit=2)


@pytest.mark.parametrize("solver", ["auto", "clarabel"])
def test_a_contradiction_between_large_numbers_is_not_excused(solver):
    time, date = cp.Variable(), 1.7e12
    for clash in [time >= date + 1, time <= date], [time == date + 1, 2 * time == 2 * date]:
        with pytest.raises(InfeasibleError):
            Program(cp.Minimize(RIDGE), clash).solve(solver)
    agreeing = [time >= date + 0.1, 3 * time <= 3 * date + 0.3]
    assert Program(cp.Minimize(RIDGE), agreeing).solve(solver).certificate.optimal


def test_huge_targets_excuse_no_contradiction_with_zero(solver):
    cost = cp.sum_squares(F(X) - 1e8 * Y) + LAM * F.norm_squared
    for clash in [F(0.5) >= 0.01, F(0.5) <= 0], [cp.diff(F(X[:3])) >= 0.01, F(X[0]) == F(X[2])]:
        with pytest.raises(InfeasibleError):
            Program(cp.Minimize(cost), clash).solve(solver)
    clash = [At([0.5], lambda v: [v >= 0.01]), At([0.5], lambda v: [v <= 0])]
    with pytest.raises(InfeasibleError):
        networks.ls_svm(X, 1e8 * Y, kernel=KERNEL, lam=1e-3, constraints=clash).solve(solver)


def test_constants_that_differ_by_rounding_are_no_contradiction(solver):
    rounded = optimum(RIDGE, [F(0.5) == 0, F(0.5) == np.sin(np.pi)], solver)
    assert rounded == pytest.approx(optimum(RIDGE, [F(0.5) == 0], solver), rel=1e-7)


@pytest.mark.parametrize("sentinel", [1e20, 1e300, np.inf])
def test_sentinels_for_no_bound_keep_the_native_solver(sentinel):
    cost = cp.norm1(F(X) - Y) + LAM * F.norm_squared
    limits = [F(X[:3]) <= [sentinel, 1, sentinel], F(X) >= -sentinel]
    assert optimum(cost, limits, "native") == pytest.approx(optimum(cost, [F(X[1]) <= 1]), rel=1e-7)


def test_a_far_bound_may_still_bind():
    v = cp.Variable()
    assert optimum(RIDGE - v / 1e12, [v <= 1e12], "native") == pytest.approx(LEAST - 1, rel=1e-7)


def test_a_cost_with_no_bound_is_not_blamed_on_the_solver():
    v, t = cp.Variable(), cp.Variable()
    with pytest.warns(ConvergenceWarning, match="may be no minimizer"):
        Program(cp.Minimize(RIDGE + v), [cp.square(v) <= t]).solve("clarabel")


def test_unusual_variables_are_handed_over_and_graded():
    diagonal, z = cp.Variable((2, 2), diag=True), cp.Variable(complex=True)
    program = Program(cp.Minimize(RIDGE + cp.sum_squares(diagonal - 1) + cp.abs(z - 1j)))
    handed = program.to_cvxpy()
    handed.problem.solve("CLARABEL", tol_gap_abs=1e-11, tol_gap_rel=1e-11)
    result = handed.solution()
    assert result.objective == pytest.approx(LEAST + 2, rel=1e-7)
    assert program.certify({F: result[F], diagonal: np.eye(2), z: 1j}).optimal
    assert not program.certify({F: result[F], diagonal: np.eye(2), z: 0}).optimal


def test_an_infinite_target_is_named():
    with pytest.raises(InputError, match="holds an infinity"):
        optimum(cp.sum_squares(F(X) - np.append(Y[1:], np.inf)) + F.norm_squared, solver="auto")


@pytest.mark.parametrize("loss", [cp.sum_squares, cp.norm])
def test_a_pickled_result_can_still_be_checked(loss):
    v = cp.Variable()
    result = Program(cp.Minimize(loss(F(X) - Y) + F.norm_squared), [cp.abs(v) <= 1]).solve()
    v, result = pickle.loads(pickle.dumps((v, result)))
    v, found = pickle.loads(pickle.dumps((v, result.uniqueness())))
    assert found.unique is False and found.range(v) == pytest.approx((-1, 1))
