"""Existence, uniqueness, duals, grades and proofs of programs, against ``Problem`` and by hand."""

import warnings
from dataclasses import replace
from fractions import Fraction

import cvxpy as cp
import numpy as np
import pytest

from convexreg import Function, Problem, Program, constraints, kernels, losses, networks, offsets
from convexreg._analysis.existence import existence_by_dual_point
from convexreg._certify.judge import grade
from convexreg._routing import driver
from convexreg._solvers.base import Settings
from convexreg.errors import InputError
from convexreg.program.checks.uniqueness import of_compiled
from tests._compiler import verdicts

RNG = np.random.default_rng(0)
X = RNG.normal(size=(20, 2))
Y = X[:, 0] + np.sin(2 * X[:, 1]) + 0.2 * RNG.normal(size=20)
LABELS = np.where(np.median(Y) < Y, 1.0, -1.0)
KERNEL = kernels.Gaussian(0.7)


def with_slacks(cost_of, both_sides=False):
    def model(u, y):
        slack = cp.Variable(len(y), nonneg=True)
        shortfall = cp.abs(u - y) - 0.5 if both_sides else 1 - cp.multiply(y, u)
        return cost_of(slack), [shortfall <= slack]

    return model


def with_errors(u, y):
    errors = cp.Variable(len(y))
    return cp.square(errors), [errors == y - u]


NETWORKS = {
    "svm": (with_slacks(lambda xi: xi), offsets.Constant()),
    "l2_svm": (with_slacks(cp.square), offsets.Constant()),
    "ls_svm": (with_errors, offsets.Constant()),
    "modified_svm": (with_slacks(lambda xi: xi), offsets.Constant("square")),
    "smooth_svm": (with_slacks(cp.square), offsets.Constant("square")),
    "proximal_svm": (with_errors, offsets.Constant("square")),
    "rls": (lambda u, y: (cp.square(u - y), []), None),
    "svr": (with_slacks(lambda xi: xi, both_sides=True), offsets.Constant()),
    "logistic": (lambda u, y: (cp.logistic(-cp.multiply(y, u)), []), offsets.Constant()),
}


def by_hand(name, lam, kernel=KERNEL):
    model, offset = NETWORKS[name]
    f = Function(kernel, offset=offset)
    each, conditions = model(f(X), LABELS)
    return f, Program(cp.Minimize(cp.mean(each) + lam * f.norm_squared), conditions)


@pytest.mark.parametrize("lam", [0.01, 3.0])
@pytest.mark.parametrize("name", NETWORKS)
def test_networks_written_by_hand_get_their_problems_verdicts(name, lam):
    options = {"epsilon": 0.5} if name == "svr" else {}
    problem = getattr(networks, name)(X, LABELS, kernel=KERNEL, lam=lam, **options)
    f, program = by_hand(name, lam)
    theirs, ours = problem.solve().uniqueness(), program.solve().uniqueness()
    assert program.existence().exists is problem.existence().exists is True
    assert (ours.unique, ours.function_unique) == (theirs.unique, theirs.function_unique)
    assert ours.unique is (lam < 1 or name not in ("svm", "svr"))
    np.testing.assert_allclose(np.transpose(ours.range(f)), theirs.offset_range, atol=1e-7)
    assert program.dual().solve("CLARABEL") == pytest.approx(problem.dual().solve("CLARABEL"))


def test_one_class_written_by_hand_has_its_problems_range():
    f, rho = Function(KERNEL, offset=None), cp.Variable()
    cost = cp.mean(cp.pos(rho - f(X))) + 0.5 * (f.norm_squared - rho)
    low, high = Program(cp.Minimize(cost)).solve().uniqueness().range(rho)
    theirs = networks.one_class_svm(X, kernel=KERNEL, nu=0.5).solve().uniqueness()
    np.testing.assert_allclose([[-high, -low]], theirs.offset_range, atol=1e-9)


@pytest.mark.parametrize("first", range(0, 30, 10))
def test_verdicts_and_ranges_agree_with_brute_force(first):
    found = [verdicts.check(seed) for seed in range(first, first + 10)]
    assert (
        sum(each in ("unique", "not unique", "no minimizer", "infeasible") for each in found) >= 8
    )


@pytest.mark.parametrize(("weight", "exists"), [(0.5, False), (0.99, False), (1.01, True)])
def test_a_norm_that_is_not_squared_can_be_outweighed(weight, exists):
    f = Function(kernels.Gaussian(1.0), offset=None)
    cost = cp.abs(f(30.0) - 1) - f(0.0) + weight * f.norm
    assert Program(cp.Minimize(cost)).existence().exists is exists


def test_a_multiplier_that_is_only_rounding_pins_no_variable():
    f, free = Function(kernels.Gaussian(1.0), offset=None), cp.Variable()
    program = Program(cp.Minimize(f.norm_squared), [f(0.0) >= 1, cp.abs(free) <= 1])
    answer = program.solve()._solved.answer
    form, candidate = answer.solution.form, answer.solution.candidate
    noisy = replace(candidate, multipliers=(candidate.multipliers[0] + 1e-15,))
    found = of_compiled(replace(answer, solution=grade(form, noisy, 1e-8)))
    assert found.unique is False
    np.testing.assert_allclose(found.range(free), [-1, 1])


def test_a_slacks_range_follows_the_intercepts():
    f, slack = Function(kernels.Linear()), cp.Variable(2, nonneg=True)
    margins = cp.multiply([-1, 1], f([-1.0, 1.0])) >= 1 - slack
    found = Program(cp.Minimize(cp.mean(slack) + f.norm_squared), [margins]).solve().uniqueness()
    assert found.unique is False and found.function_unique and "[-0.5, 0.5]" in repr(found)
    np.testing.assert_allclose(found.range(slack), [[0, 0], [1, 1]], atol=1e-12)
    with pytest.raises(InputError, match="variables or functions"):
        found.range(cp.Variable())


def test_an_escape_is_named_in_the_programs_own_terms():
    f, w, x = Function(KERNEL), cp.Variable(name="w"), np.array([-2.0, -1, 0, 0, 1, 2])
    margins = cp.multiply([-1, -1, -1, 1, 1, 1], f(x) + w * x)
    found = Program(cp.Minimize(cp.sum(cp.logistic(-margins)) + f.norm_squared)).existence()
    assert found.exists is False and "direction of w" in repr(found)
    assert (found.direction[w], found.direction[f]) == (1, [0])


def test_the_general_route_decides_what_it_can():
    def cox(offset):
        f = Function(KERNEL, offset=offset)
        return f, Program(cp.Maximize(f(X)[0] - cp.log_sum_exp(f(X)) - f.norm_squared))

    f, pinned = cox(None)
    assert pinned.existence().exists and f.norm_squared.value is None
    assert pinned.solve().uniqueness().unique
    f, sliding = cox(offsets.Constant())
    found = sliding.solve().uniqueness()
    assert sliding.existence().exists is None
    assert (found.unique, found.function_unique) == (False, True)
    assert np.ravel(found.range(f)).tolist() == [-np.inf, np.inf]
    f = Function(KERNEL)
    found = Program(cp.Minimize(cp.norm(f(X) - Y) + f.norm_squared)).solve().uniqueness()
    assert found.unique is None and np.isnan(found.range(f)).all()


def test_a_result_is_checked_at_the_parameters_that_it_was_solved_with():
    f, lam = Function(KERNEL), cp.Parameter(nonneg=True, value=3.0)
    program = Program(cp.Minimize(cp.mean(losses.Hinge()(LABELS, f(X))) + lam * f.norm_squared))
    results = program.solve(), program.solve("clarabel")
    lam.value = 0.01
    assert [each.uniqueness().unique for each in results] == [False, False]
    assert results[0].prove().optimal and lam.value == 0.01


def test_compare_sets_every_solver_beside_the_closed_form():
    f, program = by_hand("ls_svm", 0.01)
    rows = {row.solver: row for row in program.compare().rows}
    assert list(rows) == ["closed_form", "native", "clarabel", "osqp", "ecos", "scs"]
    assert rows["closed_form"].distance == 0 < rows["clarabel"].distance < 1e-4
    assert f.norm_squared.value is None
    rows = {row.solver: row for row in by_hand("logistic", 0.01)[1].compare().rows}
    assert "squares" in rows["closed_form"].reason and rows["osqp"].reason


@pytest.mark.parametrize(
    "kernel", [KERNEL, kernels.Hull([KERNEL, kernels.Linear()]), kernels.Nystrom(KERNEL, 6)]
)
def test_certify_takes_every_kind_of_answer(kernel):
    f, program = by_hand("logistic", 0.01, kernel)
    solution = networks.logistic(X, LABELS, kernel=kernel, lam=0.01).solve()
    problem = networks.logistic(X, LABELS, kernel=kernel, lam=0.01)
    result = program.solve()
    for answer in solution, solution.model, result[f]:
        assert program.certify({f: answer}).optimal
    assert problem.certify(result[f]).optimal
    worse = networks.logistic(X, LABELS, kernel=kernel, lam=0.02).solve()
    assert not program.certify({f: worse}).optimal


def test_certify_measures_a_function_on_other_points():
    f, program = by_hand("rls", 0.01)
    best, far = program.solve(), np.array([[30.0, 30.0]])
    assert program.certify({f: (X, best[f].coef, None)}).optimal
    graded = program.certify({f: (np.vstack([X, far]), np.append(best[f].coef, 0.5), None)})
    assert graded.rigorous and not graded.optimal
    assert graded.primal == pytest.approx(best.objective + 0.01 * 0.25)
    assert graded.representer_residual == pytest.approx(0.5)
    assert graded.error_bound == pytest.approx(0.5)


def test_certify_refuses_what_is_no_answer_and_fails_a_broken_constraint():
    f, program = by_hand("svm", 0.01)
    (slack,), result = program.variables(), program.solve()
    assert program.certify({f: result[f], slack: slack.value}).optimal
    assert program.certify({f: result[f], slack: 0 * slack.value}).constraint_residual > 0.1
    other = networks.svm(X, LABELS, kernel=kernels.Gaussian(2.0), lam=0.01).solve()
    with pytest.raises(InputError, match="not in its space"):
        program.certify({f: other, slack: slack.value})
    with pytest.raises(InputError, match="no answer for"):
        program.certify({f: result[f]})


def test_the_dual_of_a_maximum_is_a_minimum_of_the_same_value():
    f, g = Function(KERNEL), Function(KERNEL, offset=None)
    gain = 2 - cp.sum(cp.exp(f(X) - g(X**2))) + cp.sum(f(X)) - cp.norm1(g(X))
    program = Program(cp.Maximize(gain - f.norm_squared - 3 * g.norm_squared), [f(X[:2]) <= -1])
    dual = program.dual()
    assert isinstance(dual.objective, cp.Minimize) and set(dual.var_dict) == {"a", "mu"}
    assert dual.solve("CLARABEL") == pytest.approx(program.solve().objective, rel=1e-6)
    with pytest.raises(InputError, match="log_sum_exp"):
        Program(cp.Minimize(cp.log_sum_exp(g(X)) + g.norm_squared)).dual()


def test_to_cvxpy_hands_over_the_primal():
    f, program = by_hand("svm", 0.01)
    handed = program.to_cvxpy()
    with pytest.raises(InputError, match="unsolved"):
        handed.solution()
    value = handed.problem.solve("CLARABEL", tol_gap_abs=1e-12, tol_gap_rel=1e-12, tol_feas=1e-12)
    result = handed.solution()
    assert result.certificate.optimal and result.solver == "clarabel"
    np.testing.assert_allclose(result[f].predict(X), program.solve()[f].predict(X), atol=1e-5)
    assert value == pytest.approx(result.objective)


def test_a_proof_encloses_an_optimum_that_no_float_equals():
    f = Function(kernels.Linear(), offset=None)
    cost = cp.mean(cp.square(f([1.0, 1.0, 1.0]) - 1)) + f.norm_squared / 2
    proof = Program(cp.Minimize(cost)).solve().prove()
    assert proof.optimal and Fraction(proof.lower) < Fraction(1, 3) < Fraction(proof.upper)
    proof = Program(cp.Maximize(-cost)).solve().prove()
    assert proof.optimal and Fraction(proof.lower) < Fraction(-1, 3) < Fraction(proof.upper)


@pytest.mark.parametrize("name", ["svm", "smooth_svm", "svr", "logistic"])
def test_a_proof_agrees_with_the_problems(name):
    options = {"epsilon": 0.5} if name == "svr" else {}
    theirs = getattr(networks, name)(X, LABELS, kernel=KERNEL, lam=0.01, **options).solve().prove()
    ours = by_hand(name, 0.01)[1].solve().prove()
    assert ours.optimal and ours.lower <= theirs.upper and theirs.lower <= ours.upper


def test_a_proof_covers_several_functions_variables_and_a_hull():
    f = Function(kernels.Hull([KERNEL, kernels.Linear()]), offset=offsets.Polynomial(1))
    g, w = Function(KERNEL, outputs=2), cp.Variable(2)
    u = f(X) + g(X)[:, 0] + X**2 @ w
    cost = cp.sum(cp.huber(u - Y, 0.3)) + cp.norm1(cp.diff(g(X)[:, 1]) - Y[1:]) + cp.sum_squares(w)
    result = Program(cp.Minimize(cost + f.norm_squared + 2 * g.norm_squared)).solve()
    proof = result.prove()
    assert proof.optimal and proof.upper == pytest.approx(result.objective, rel=1e-12)


@pytest.mark.parametrize(
    ("term", "message"),
    [
        (lambda f: (0, [f(X[:1]) >= 5]), "constraints"),
        (lambda f: (cp.sum_squares(f.derivative(X, 0)), []), "derivatives"),
        (lambda f: (cp.norm(f(X)), []), r"norm\(f\(X\)\)"),
    ],
)
def test_what_a_proof_does_not_cover_is_named(term, message):
    f = Function(KERNEL)
    cost, conditions = term(f)
    result = Program(
        cp.Minimize(cp.sum_squares(f(X) - Y) + cost + f.norm_squared), conditions
    ).solve()
    with pytest.raises(InputError, match=message):
        result.prove()


def test_predict_bounds_enclose_every_optimum():
    f, program = by_hand("svm", 3.0)
    result = program.solve()
    low, high = result.uniqueness().range(f)
    kernel_part = result[f].predict(X) - result[f].offset_coef
    np.testing.assert_allclose(
        result[f].predict_bounds(X), [kernel_part + low, kernel_part + high], atol=1e-5
    )
    assert np.isinf(program.solve("clarabel")[f].predict_bounds(X)).all()


def test_predict_bounds_where_constraints_alone_pin_the_offset():
    f = Function(KERNEL, outputs=2)
    targets = np.column_stack([Y[:5], -Y[:5]])
    result = Program(cp.Minimize(f.norm_squared), [f(X[:5]) == targets]).solve()
    exact = Problem(X[:5], targets, loss=losses.Square(), kernel=KERNEL, lam=0).solve().predict(X)
    low, high = result[f].predict_bounds(X)
    assert (low <= exact).all() and (exact <= high).all() and (high - low).max() < 1e-4


@pytest.mark.parametrize("both_classes", [True, False])
def test_a_direction_that_levels_off_hides_no_verdict_on_a_smooth_loss(both_classes):
    f, spare = Function(KERNEL), cp.Variable()
    labels = np.sign(Y) if both_classes else np.ones(len(Y))
    smooth = cp.sum(cp.logistic(-cp.multiply(labels, f(X))))
    cost = smooth + cp.sum(cp.pos(f(X) - 2 * spare)) + f.norm_squared
    assert Program(cp.Minimize(cost)).existence().exists is both_classes


def test_a_term_with_the_weight_zero_is_dropped():
    f = Function(KERNEL)
    cost = cp.sum_squares(f(X) - Y) + f.norm_squared
    result = Program(cp.Minimize(cost + 0 * cp.norm(f(X)))).solve()
    assert result.solver == "closed_form"
    assert result.objective == pytest.approx(Program(cp.Minimize(cost)).solve().objective)
    assert Program(cp.Minimize(3)).solve().objective == 3


@pytest.mark.parametrize(
    ("seed", "verdict"),
    [
        pytest.param(20654, "not unique", id="an endless offset cancels in a slack"),
        pytest.param(20875, "no minimizer", id="an escape from a point that is barely feasible"),
        pytest.param(40199, "no minimizer", id="an escape that eliminating a slack hides"),
        pytest.param(161760, "no minimizer", id="an escape that only the general route proves"),
        pytest.param(27060693, "no minimizer", id="an escape that only its own block shows"),
        pytest.param(27060801, "infeasible", id="contradictory constraints beside an endless fall"),
        pytest.param(60107, "not unique", id="a penalized variable's bound holds no intercept"),
        pytest.param(60858, "not unique", id="slopes that are all noise beside the multipliers"),
        pytest.param(20010, "not unique", id="a level direction of a quadratic program"),
        pytest.param(20029, "not unique", id="a level direction beside a smooth loss"),
        pytest.param(20311, "not unique", id="slopes that balance along a level direction"),
    ],
)
def test_degenerate_programs_are_decided(seed, verdict):
    assert verdicts.check(seed) == verdict


@pytest.mark.parametrize("both_classes", [True, False])
def test_a_dual_point_at_the_end_of_a_smooth_losss_slopes_proves_nothing(both_classes):
    f = Function(KERNEL)
    labels = LABELS if both_classes else np.ones(len(Y))
    cost = cp.sum(cp.logistic(-cp.multiply(labels, f(X)))) + cp.square(f(X[0:1]) - f(X[1:2]) - 1)
    program = Program(cp.Minimize(cp.sum(cost) + f.norm_squared))
    form = program._routes.compiled.compiler.compile().form
    solution = driver.solve(form, "auto", Settings(1e-6)).graded
    assert solution.certificate.optimal
    assert (existence_by_dual_point(solution) is not None) is both_classes


@pytest.mark.parametrize(
    "further",
    [
        lambda f: constraints.Increasing(0).on(f),
        lambda f: cp.norm(f(X[:3, 0]) - 1) <= 0.5,
        lambda f: cp.log_sum_exp(f(X[:3, 0])) <= 0,
    ],
)
def test_a_coercive_cost_keeps_its_verdicts_under_any_constraint(further):
    f = Function(KERNEL)
    errors = f(X[:, 0]) - Y
    program = Program(cp.Minimize(cp.sum_squares(errors) + f.norm_squared), [further(f)])
    result = program.solve()
    assert program.existence().exists and result.uniqueness().unique
    np.testing.assert_array_equal(result.uniqueness().range(f), [result[f].offset_coef] * 2)
    kinked = Program(cp.Minimize(cp.norm1(errors) + f.norm_squared), [further(f)])
    assert kinked.existence().exists and not kinked.solve().uniqueness().unique


def test_a_cost_that_is_not_coercive_proves_nothing_under_a_curved_constraint():
    f, v = Function(KERNEL), cp.Variable()
    fit = cp.sum_squares(f(X) - Y) + f.norm_squared
    bound = cp.sum(cp.exp(f(X) - v)) <= 1
    assert Program(cp.Minimize(fit + cp.exp(-v)), [bound]).existence().exists is not True
    assert Program(cp.Minimize(fit), [bound]).solve().uniqueness().unique is not True


@pytest.mark.parametrize(
    "term",
    [
        lambda v: 1e-20 * cp.square(v),
        lambda v: 1e-16 * cp.abs(v),
        lambda v: 1e-12 * v + cp.pos(cp.abs(v) - 1),
        lambda v: cp.power(v, 12),
        lambda v: cp.exp(v - 40) + cp.exp(-v - 40),
    ],
)
def test_a_term_that_rises_by_less_than_the_gap_is_no_tie(term):
    f, v = Function(KERNEL), cp.Variable()
    program = Program(cp.Minimize(cp.norm(f(X) - Y) + f.norm_squared + term(v)))
    found = program.solve().uniqueness()
    assert found.unique is None and np.isnan(found.range(v)).all()


def test_a_tie_is_found_beside_curved_terms():
    f, v = Function(KERNEL, outputs=3), cp.Variable()
    scores = f(X)
    softmax = cp.sum(cp.log_sum_exp(scores, axis=1)) - cp.sum(scores) / 3
    program = Program(cp.Minimize(softmax + f.norm_squared + cp.pos(cp.abs(v) - 1)))
    found = program.solve().uniqueness()
    assert found.unique is False and np.isinf(found.range(f)).all()
    assert found.range(v) == pytest.approx((-1, 1), abs=1e-3)


def test_a_coercive_cost_keeps_its_verdicts_beside_any_penalty():
    f = Function(KERNEL)
    program = Program(cp.Minimize(cp.sum_squares(f(X) - Y) + f.norm_squared + cp.pnorm(f(X), 3)))
    assert program.existence().exists and program.solve().uniqueness().unique


@pytest.mark.parametrize("units", [(1e12, 1e12), (1e-9, 1), (1e9, 1e-9)])
def test_a_variables_units_change_no_range(units):
    f, v = Function(KERNEL), cp.Variable(2)
    w, ridge = cp.multiply(units, v), cp.sum_squares(f(X) - Y) + f.norm_squared
    shared = cp.sum_squares(f(X) + cp.sum(w) * X[:, 0] - Y) + f.norm_squared + cp.norm1(w)
    for cost, limits, ranges in [
        (shared, [cp.sum(w) == 3], [[0, 0], [3, 3]]),
        (ridge + cp.sum(w), [w >= 1, w <= 2], [[1, 1], [1, 1]]),
        (ridge + cp.sum(w), [w >= 0, w <= [2, 1e30]], [[0, 0], [0, 0]]),
        (ridge + cp.sum(cp.abs(w[0] - [1, 2])) + cp.square(w[1] - 1), [], [[1, 1], [2, 1]]),
    ]:
        found = Program(cp.Minimize(cost), limits).solve("native").uniqueness()
        assert found.unique == (ranges[0] == ranges[1])
        assert np.multiply(found.range(v), units) == pytest.approx(np.array(ranges), abs=1e-7)


def test_a_tie_under_parameters_is_found_without_a_warning():
    f, v, width = Function(KERNEL), cp.Variable(), cp.Parameter(nonneg=True, value=2.0)
    band = width * width * cp.pos(cp.abs(v) - width)
    result = Program(cp.Minimize(cp.norm(f(X) - Y) + f.norm_squared + band)).solve()
    with warnings.catch_warnings(action="error"):
        assert result.uniqueness().range(v) == pytest.approx((-2, 2), abs=1e-7)


@pytest.mark.parametrize("seed", range(8))
def test_a_compiled_programs_dual_allows_for_the_rounding_of_its_cost(seed):
    y = 1e6 * X[:, 0] + np.random.default_rng(seed).normal(size=len(X))
    f = Function(KERNEL, offset=offsets.Polynomial(1))
    result = Program(cp.Minimize(cp.mean(cp.square(f(X) - y)) + 0.01 * f.norm_squared)).solve()
    assert result.certificate.optimal and result.certificate.rigorous
    assert result.certificate.dual <= result.prove().upper
