"""A program's certificate is about the returned function, whatever the solver says."""

from dataclasses import replace

import cvxpy as cp
import numpy as np
import pytest

from convexreg import Function, Problem, Program, kernels, losses, offsets
from convexreg._certify.factored_bound import bound_from_factors
from convexreg._certify.program import ProgramJudge
from convexreg._gram import joint as joint_gram
from convexreg._solvers.conic.program import ProgramPrimal
from convexreg.errors import ConvergenceWarning

RNG = np.random.default_rng(2)
X = RNG.normal(size=(20, 2))
Y = np.sin(2 * X[:, 0]) + 0.3 * RNG.normal(size=20)
KERNEL = kernels.Gaussian(0.5)
LEAST = Problem(X, Y, loss=losses.Absolute(), kernel=KERNEL, lam=0.01).solve(tol=1e-12)


def median(form="squared", scale=1.0):
    f = Function(KERNEL)
    risk, norm = cp.mean(cp.abs(f(X) - Y)), LEAST.norm
    # The three forms have the same solution, and these constants give them the same minimum.
    cost, conditions = {
        "squared": (risk + 0.01 * f.norm_squared, []),
        "unsquared": (risk + 0.02 * norm * f.norm - 0.01 * norm**2, []),
        "bounded": (risk + 0.01 * norm**2, [f.norm <= norm]),
    }[form]
    return Program(cp.Minimize(scale * cost), conditions)


def proposal(program):
    primal = program._routes.general.primal
    compiled = primal.compiled("CLARABEL")
    return list(primal.candidates(compiled, next(compiled.attempts(1e-11, np.inf))))[1]


def graded(program, candidate):
    return ProgramJudge(program._routes.form, 1e-8, lambda: np.inf).best([candidate]).certificate


@pytest.mark.parametrize("form", ["squared", "unsquared", "bounded"])
@pytest.mark.parametrize("noise", [0.0, 1e-4, 1e-1, 1e3])
def test_any_dual_point_gives_a_true_bound_and_a_good_one_a_tight_bound(form, noise):
    program = median(form)
    candidate = proposal(program)
    wrong = candidate.subgradients[0] + noise * np.random.default_rng(0).normal(size=20) / 20
    certificate = graded(program, replace(candidate, subgradients=(wrong,)))
    assert certificate.dual <= LEAST.objective * (1 + 1e-10)
    assert certificate.relative_gap < 1e-8 + 1e3 * noise**2
    assert certificate.optimal == (noise == 0)
    assert not certificate.rigorous and "trusts" in certificate.note


@pytest.mark.parametrize("scale", [1e-14, 1.0, 1e14])
@pytest.mark.parametrize("field", ["coef", "offset"])
def test_slightly_wrong_function_is_not_optimal_in_any_units(scale, field):
    program = median(scale=scale)
    candidate = proposal(program)
    (guess,) = candidate.functions
    assert graded(program, candidate).optimal
    wrong = replace(guess, **{field: getattr(guess, field) + 1e-5})
    assert not graded(program, replace(candidate, functions=(wrong,))).optimal


def test_violated_constraint_is_reported_even_if_it_costs_nothing():
    program, spare = median(), cp.Variable()
    program = Program(program.objective, [spare >= 1, spare <= 2])
    candidate = replace(proposal(program), variables={spare.id: np.array(1 - 1e-6)})
    certificate = graded(program, candidate)
    assert certificate.relative_gap < 1e-8 and not certificate.optimal
    assert certificate.constraint_residual == pytest.approx(1e-6)


def test_point_outside_an_atoms_domain_is_not_optimal():
    program, t = median(), cp.Variable()
    program = Program(cp.Minimize(program.objective.expr + cp.inv_pos(t) + t))
    certificate = graded(program, replace(proposal(program), variables={t.id: np.array(-1.0)}))
    assert not certificate.optimal and certificate.constraint_residual == 1
    assert certificate.primal == np.inf


def test_objective_clearly_below_the_bound_is_not_optimal():
    program = median()
    judge = ProgramJudge(program._routes.form, 1e-8, lambda: np.inf)
    judge.bound = LEAST.objective * (1 + 1e-6)
    assert not judge.best([proposal(program)]).certificate.optimal


@pytest.mark.parametrize("form", ["squared", "unsquared", "bounded"])
@pytest.mark.parametrize("dropped", [0.0, 1e-6, 3e-3])
def test_the_factors_dual_point_is_charged_for_what_they_drop(monkeypatch, form, dropped):
    exact = joint_gram.pivoted_cholesky_of
    monkeypatch.setattr(joint_gram, "pivoted_cholesky_of", lambda K, eps: exact(K, dropped + eps))
    primal = median(form)._routes.general.primal
    compiled = primal.compiled("CLARABEL")
    reply = next(compiled.attempts(1e-9, np.inf))
    bound = bound_from_factors(primal.form, primal.factored, compiled, reply)
    assert bound <= LEAST.objective * (1 + 1e-10)
    if not dropped:
        assert bound == pytest.approx(LEAST.objective, rel=1e-8)
    elif dropped > 1e-3:
        assert reply.objective > LEAST.objective * (1 + 1e-6)


def test_a_norm_that_is_used_in_two_ways_is_left_to_the_relaxation():
    program = median()
    (f,) = program.functions
    program = Program(program.objective, [f.norm <= LEAST.norm / 2])
    primal = program._routes.general.primal
    compiled = primal.compiled("CLARABEL")
    reply = next(compiled.attempts(1e-9, np.inf))
    assert bound_from_factors(primal.form, primal.factored, compiled, reply) == -np.inf
    assert program.solve("clarabel").certificate.optimal


def test_factor_that_drops_directions_is_caught_by_the_true_kernel(monkeypatch):
    exact = joint_gram.pivoted_cholesky_of
    monkeypatch.setattr(joint_gram, "pivoted_cholesky_of", lambda K, noise: exact(K, 3e-3))
    with pytest.warns(ConvergenceWarning, match="relative gap"):
        certificate = median().solve("clarabel").certificate
    assert certificate.dual <= LEAST.objective < certificate.primal


def test_solver_that_solves_another_problem_is_caught(monkeypatch):
    build = ProgramPrimal.__init__

    def altered(self, *arguments):
        build(self, *arguments)
        extra = 1e-3 * cp.sum_squares(self.parts[0][0].theta)
        self.problem = cp.Problem(
            self.problem.objective + cp.Minimize(extra), self.problem.constraints
        )

    monkeypatch.setattr(ProgramPrimal, "__init__", altered)
    with pytest.warns(ConvergenceWarning):
        assert not median().solve("clarabel").certificate.optimal


def test_interpolation_beyond_float64_says_which_constraint_it_breaks():
    x, f = np.linspace(0, 1, 12), Function(kernels.Gaussian(3.0))
    with pytest.warns(ConvergenceWarning, match=r"breaks f\(X\) == <12>"):
        result = Program(cp.Minimize(f.norm_squared), [f(x) == Y[:12]]).solve("clarabel")
    worst = np.abs(result[f].predict(x) - Y[:12]).max()
    assert result.certificate.constraint_residual == pytest.approx(worst, rel=0.9)


def test_what_a_huge_norm_could_gain_is_not_ruled_out():
    """Rows 1e-9 apart look equal in the Gram matrix, but a norm of 1e12 fits them all."""
    f, rows = Function(KERNEL), np.vstack([X[:10], X[:10] + 1e-9])
    with pytest.warns(ConvergenceWarning):
        result = Program(cp.Minimize(cp.sum_squares(f(rows) - Y)), [f.norm <= 1e12]).solve(
            "clarabel"
        )
    assert result.certificate.dual < 1e-6


@pytest.mark.parametrize("loss", [cp.sum_squares, cp.norm1])
@pytest.mark.parametrize("solver", ["auto", "clarabel"])
def test_optimum_of_zero_is_certified(loss, solver):
    f = Function(KERNEL)
    result = Program(cp.Minimize(loss(f(X) - 3) + f.norm_squared)).solve(solver)
    assert result.certificate.optimal and result.objective < 1e-10


def test_offset_function_that_float64_drops_leaves_no_bound():
    """The second function is the first plus a trace of Y, so a huge coefficient fits exactly."""
    rows = np.column_stack([X[:, 0], Y])
    basis = offsets.Basis(lambda Z: np.column_stack([Z[:, 0], Z[:, 0] + 3e-15 * Z[:, 1]]))
    f = Function(KERNEL.on(0), offset=basis)
    with pytest.warns(ConvergenceWarning, match="nearly dependent"):
        result = Program(cp.Minimize(cp.sum_squares(f(rows) - Y) + f.norm_squared)).solve(
            "clarabel"
        )
    assert result.certificate.dual <= 0


def test_time_limit_gives_the_best_point_and_says_so():
    rows = np.random.default_rng(0).normal(size=(150, 5))
    f = Function(KERNEL)
    program = Program(cp.Minimize(cp.norm1(f(rows) - rows[:, 0]) + f.norm_squared))
    with pytest.warns(ConvergenceWarning, match="time limit"):
        assert not program.solve("clarabel", time_limit=1e-9).certificate.optimal


@pytest.mark.parametrize("solver", ["auto", "clarabel"])
def test_the_errors_of_an_offsets_functions_count_against_the_gap(solver):
    def solved(rows):
        f = Function(KERNEL, offset=offsets.Kernel(kernels.Polynomial(2, coef0=1)))
        return Program(cp.Minimize(cp.norm1(f(rows) - Y) + f.norm_squared)).solve(solver)

    exact = solved(X)
    with pytest.warns(ConvergenceWarning, match="offsets.Kernel have errors"):
        noisy = solved(X + 30)
    assert exact.certificate.optimal and not noisy.certificate.optimal
    assert abs(noisy.objective - exact.objective) <= noisy.certificate.gap
