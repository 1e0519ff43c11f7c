"""``Solution.prove`` against exact optima, independent solves, and wrong models."""

import math
import sys
import warnings
from dataclasses import replace
from fractions import Fraction

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from flint import arb, ctx, fmpq

from convexreg import Problem, constraints, kernels, losses, memory_budget, networks, offsets
from convexreg._certify.proof import duality, prover, statement, witness
from convexreg._certify.proof import kernels as exact_kernels
from convexreg.errors import ConvergenceWarning, InputError, TooLargeError

RNG = np.random.default_rng(0)
X = np.column_stack([RNG.normal(size=(40, 2)), np.arange(40) % 3])
Y = np.sin(2 * X[:, 0]) + 0.3 * RNG.normal(size=40)
SIGNS, WEIGHTS = np.sign(Y), RNG.integers(0, 4, 40) / 3
GAUSSIAN = kernels.Gaussian(0.5)


def waves(X):
    return np.column_stack([np.ones(len(X)), 5 * np.sin(X[:, 0]), np.exp(X[:, 1])])


LOSSES = [
    losses.Square(),
    losses.Absolute(),
    losses.EpsilonInsensitive(0.2),
    losses.Pinball([0.2, 0.9]),
    losses.Huber(0.3),
    losses.Hinge(),
    losses.SquaredHinge(),
    losses.Logistic(),
    losses.Expectile([0.2, 0.9]),
    losses.Poisson(),
    losses.Gamma(),
    losses.Multinomial(),
]
CLASSES = np.arange(40) // 3 % 3
TARGETS = {losses.Poisson: RNG.poisson(3 * np.exp(Y)), losses.Gamma: np.exp(Y)}
TARGETS[losses.Multinomial] = CLASSES
OFFSETS = [
    None,
    offsets.Constant("square"),
    offsets.Polynomial(2, columns=0) + offsets.Groups(2),
    offsets.Basis(waves, penalty=[[0, 0, 0], [0, 2, 1], [0, 1, 3]]),
    offsets.Kernel(kernels.Gaussian(0.1), rank=2),
]


def declared(loss=LOSSES[5], **changes):
    options = {"kernel": GAUSSIAN, "lam": 1e-2, "sample_weight": WEIGHTS} | changes
    y = TARGETS.get(type(loss), SIGNS if loss.targets == "labels" else Y)
    return Problem(X, y, loss=loss, **options)


def assert_tight(solution, relative_gap=1e-8):
    proof = solution.prove()
    assert proof.optimal
    assert 0 <= proof.relative_gap <= relative_gap
    assert proof.upper == pytest.approx(solution.objective, rel=1e-12, abs=solution.certificate.gap)
    return proof


@pytest.mark.parametrize("offset", OFFSETS, ids=repr)
@pytest.mark.parametrize("loss", LOSSES, ids=repr)
def test_every_loss_is_proved_with_every_offset(loss, offset):
    assert_tight(declared(loss, offset=offset).solve())


@pytest.mark.parametrize(
    "problem",
    [
        declared(class_weight={1: 0.1, -1: 3}),
        declared(class_weight={1: 0.0}, offset=None),
        declared(class_weight="balanced"),
        declared(losses.Multinomial(), class_weight="balanced"),
        declared(losses.Multinomial(), class_weight={0: 0.3, 2: 5}, lam=None, max_norm=1.5),
        networks.nu_svm(X, SIGNS, kernel=GAUSSIAN, nu=0.6, class_weight={1: 1.3}),
        networks.nu_svr(X, Y, kernel=GAUSSIAN, nu=0.3, C=2, offset=OFFSETS[3]),
        networks.nu_svr(X, Y, kernel=GAUSSIAN, nu=1.0, C=2, offset=None),
        declared(lam=None, max_norm=1.5),
        declared(losses.Square(), lam=None, max_norm=50, kernel=kernels.Linear()),
        declared(losses.Absolute(), lam=None, kernel=None, offset=offsets.Polynomial(1)),
        declared(kernel=kernels.Matern(1.5).on(0) * kernels.Laplacian() + 2 * kernels.Linear()),
        networks.one_class_svm(X, kernel=GAUSSIAN, nu=0.3),
        networks.one_class_svm(X, kernel=GAUSSIAN, nu=1.0, sample_weight=WEIGHTS),
        networks.svdd(X, kernel=kernels.Polynomial(2, coef0=1), nu=0.3),
        networks.rls(X, np.column_stack([Y, SIGNS]), kernel=GAUSSIAN, lam=1e-3),
        networks.svm(
            pd.DataFrame({"x": X[:, 0], "site": list("ab" * 20)}),
            SIGNS,
            kernel=kernels.Gaussian(),
            C=1,
            offset=offsets.Groups("site"),
        ),
    ],
    ids=lambda _: "",
)
def test_other_declarations_are_proved(problem):
    assert_tight(problem.solve())


@pytest.mark.parametrize("regularizer", [{}, {"lam": None, "max_norm": 2.0}])
def test_a_hull_is_bounded_over_all_its_kernels(regularizer):
    members = [kernels.Linear().on(1), GAUSSIAN, kernels.Gaussian(1.0).on(0)]
    solution = declared(kernel=kernels.Hull(members), **regularizer).solve()
    proof = assert_tight(solution, 1e-6)
    for kernel in members:
        assert proof.lower <= declared(kernel=kernel, **regularizer).solve().prove().upper
    # The optimum for one of the kernels is a model of the hull's problem, and not its optimum.
    problem, model, point = parts(declared(kernel=members[0], **regularizer).solve())
    shares = np.array([fmpq(1), fmpq(0), fmpq(0)])
    found = enclose(problem._replace(kernels=tuple(members)), model._replace(shares=shares), point)
    assert found.dual < proof.upper < found.primal


def test_the_bounds_hold_a_minimum_that_is_no_float():
    """Ridge regression through the origin has min P = mean y² − (mean xy)² / (mean x² + lam)."""
    x, y, counts, lam = [0.1, 0.7, -1.3], [0.3, 0.2, -1.1], [0.1, 0.2, 0.4], 0.3
    proof = (
        networks.rls(x, y, kernel=kernels.Linear(), lam=lam, sample_weight=counts).solve().prove()
    )
    x, y, counts = (np.array(list(map(Fraction, each))) for each in (x, y, counts))
    q = counts / counts.sum()
    least = q @ y**2 - (q @ (x * y)) ** 2 / (q @ x**2 + Fraction(lam))
    assert proof.lower < least < proof.upper == math.nextafter(proof.lower, 1)
    assert Fraction(proof.gap) >= Fraction(proof.upper) - Fraction(proof.lower)


@pytest.mark.parametrize("seed", range(4))
def test_the_lower_bound_is_just_below_an_independent_solve(seed):
    rng = np.random.default_rng(seed)
    rows, lam = rng.normal(size=(25, 3)), 10 ** rng.uniform(-3, 0)
    signs, R = rng.choice([-1.0, 1.0], 25), np.diag([0.0, 0.5, 2.0])
    offset = offsets.Basis(waves, penalty=R)
    proof = (
        networks.svm(rows, signs, kernel=kernels.Linear(), lam=lam, offset=offset).solve().prove()
    )
    w, d = cp.Variable(3), cp.Variable(3)
    margins = cp.multiply(signs, rows @ w + waves(rows) @ d)
    objective = cp.mean(cp.pos(1 - margins)) + lam * (cp.sum_squares(w) + cp.quad_form(d, R))
    cp.Problem(cp.Minimize(objective)).solve("CLARABEL")
    assert objective.value - 1e-7 < proof.lower <= objective.value


@pytest.mark.parametrize("model", ["nu_svm", "nu_svr", "multinomial"])
def test_restated_problems_are_bounded_as_they_are_defined(model):
    q, outputs = WEIGHTS / WEIGHTS.sum(), 3 if model == "multinomial" else 1
    w, b, width = cp.Variable((3, outputs)), cp.Variable((1, outputs)), cp.Variable()
    u, options = (
        X @ w + np.ones((40, 1)) @ b,
        {"kernel": kernels.Linear(), "sample_weight": WEIGHTS},
    )
    if model == "nu_svm":
        problem = networks.nu_svm(X, SIGNS, nu=0.8, **options)
        risk = cp.pos(width - cp.multiply(SIGNS, u[:, 0])) - 0.8 * width
    elif model == "nu_svr":
        problem = networks.nu_svr(X, Y, nu=0.3, lam=0.5, **options)
        risk = cp.pos(cp.abs(u[:, 0] - Y) - width) + 0.3 * width
    else:
        problem = declared(losses.Multinomial(), lam=0.5, **options)
        risk = cp.log_sum_exp(u, axis=1) - u[np.arange(40), CLASSES]
    objective = q @ risk + 0.5 * cp.sum_squares(w)
    cp.Problem(cp.Minimize(objective)).solve("CLARABEL")
    proof = assert_tight(problem.solve())
    assert objective.value - 1e-7 < proof.lower <= objective.value


def with_model(solution, **changes):
    """Other coefficients under the same certificate, which the proof must not read."""
    graded = solution._graded
    return replace(
        solution, _graded=replace(graded, candidate=replace(graded.candidate, **changes))
    )


@pytest.mark.parametrize("factor", [0.9999, 1.0001])
@pytest.mark.parametrize(
    "problem",
    [
        *(declared(LOSSES[number], lam=1e-3) for number in (0, 5, 9)),
        declared(lam=None, max_norm=1.5),
    ],
    ids=["square", "hinge", "poisson", "max_norm"],
)
def test_coefficients_that_are_off_by_a_ten_thousandth_are_rejected(problem, factor):
    solution = problem.solve()
    wrong = with_model(solution, coef=solution._graded.candidate.coef * factor)
    proof = wrong.prove()
    assert wrong.certificate.optimal
    assert not proof.optimal
    assert proof.lower <= solution.prove().upper
    assert ("passes max_norm" in proof.note) == (problem.lam is None and factor > 1)


@pytest.mark.parametrize("offset", OFFSETS[1:4], ids=repr)
@pytest.mark.parametrize("loss", [LOSSES[number] for number in (0, 5, 7, 9, 11)], ids=repr)
def test_any_slopes_give_a_true_bound(loss, offset):
    solution = declared(loss, offset=offset).solve()
    graded = solution._graded
    noise = np.random.default_rng(0).normal(size=graded.subgradients.shape)
    proof = replace(solution, _graded=replace(graded, subgradients=noise)).prove()
    assert -math.inf < proof.lower < solution.objective - 1e-3
    assert not proof.optimal


def test_an_unfinished_solve_has_a_large_and_true_gap():
    problem = declared(lam=1e-5)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        rough = problem.solve("scs", tol=0.5, polish=False)
    proof, best = rough.prove(tol=1e-12), problem.solve().prove()
    assert proof.lower <= best.lower <= best.upper <= proof.upper
    assert not proof.optimal
    assert "NOT proved" in str(proof)


def parts(solution):
    problem, model = statement.read(solution._graded, solution._layout)
    point = witness.feasible_point(problem, solution._graded.subgradients, model.offset)
    return problem, model, point


def enclose(problem, model, point):
    with ctx.workprec(120), np.errstate(all="ignore"):
        return duality.enclose(problem, model, point, lambda done: None)


def test_a_dual_point_that_is_not_exactly_feasible_bounds_nothing():
    problem, model, point = parts(declared(sample_weight=None).solve())
    assert enclose(problem, model, point).dual.is_finite()
    tiny, unbalanced, outside = fmpq(1, 10**60), point.a.copy(), point.a.copy()
    free = np.flatnonzero((abs(point.a) > 0) & (abs(point.a) < 1))[0]
    unbalanced[free] += tiny
    outside[free] -= tiny
    outside[np.flatnonzero(point.a == 1)[0]] += tiny
    for a in (unbalanced, outside):
        assert enclose(problem, model, point._replace(a=a)).dual == arb.neg_inf()


def test_a_nearly_dependent_function_still_counts_in_the_lower_bound():
    z = np.random.default_rng(0).random(60)
    y = (2 * z - 1) ** 2
    offset = offsets.Basis(lambda X: np.column_stack([X[:, 0], X[:, 0] + 1e-15 * X[:, 1]]))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        table = np.column_stack([np.ones(60), y])
        solution = Problem(table, y, loss=losses.Square(), kernel=None, offset=offset).solve()
    # The difference of the two functions is y, rounded to steps of 0.22.
    assert solution.prove().lower < 0.01 < y.var()


def test_more_bits_are_taken_where_sums_cancel():
    stamps = np.column_stack([1.7e18 + 256 * np.arange(40.0), X[:, 0]])
    problem = networks.rls(stamps, Y, kernel=kernels.Gaussian([1e-6, 1.0]), lam=1e-3)
    assert_tight(problem.solve())


def test_a_perfect_fit_has_the_lower_bound_zero():
    proof = networks.ls_svm(X, np.ones(40), kernel=GAUSSIAN, C=1).solve().prove()
    assert proof.lower == 0 <= proof.upper < 1e-25


def test_what_was_assumed_is_noted():
    assert declared(offset=OFFSETS[2]).solve().prove().note == ""
    assert "semidefinite" not in declared(offset=OFFSETS[3]).solve().prove().note
    barely = offsets.Basis(waves, penalty=[[0, 0, 0], [0, 1, 1], [0, 1, 1 - 2**-53]])
    proof = assert_tight(declared(offset=barely).solve())
    assert "float64 values" in proof.note
    assert "semidefinite only to rounding" in str(proof)


class Wider(kernels.Gaussian):
    def gram(self, X, Z):
        return super().gram(X / 2, Z / 2)

    def bound_to(self, sample):
        return self


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"loss": losses.Custom(lambda y, u: cp.abs(u - y))}, "built-in losses"),
        ({"kernel": kernels.Nystrom(GAUSSIAN, 5)}, "formulas only for"),
        ({"kernel": GAUSSIAN + kernels.Custom(lambda A, B: A @ B.T)}, "cover Custom"),
        ({"kernel": Wider(0.5)}, "formulas only for"),
        ({"kernel": kernels.Spline().on(0), "offset": offsets.Polynomial(1)}, "formulas only for"),
        ({"kernel": kernels.GaussianHull(0.4, 0.5)}, "finitely many"),
        ({"kernel": kernels.Hull([kernels.GaussianHull(0.4, 0.5), GAUSSIAN])}, "finitely many"),
        ({"kernel": kernels.Hull([GAUSSIAN]) + kernels.Linear()}, "finitely many"),
        ({"constraints": [constraints.Bounded(-2, 2)]}, "constraints"),
    ],
)
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_anything_else_is_refused_with_the_reason(changes, reason):
    with pytest.raises(InputError, match=reason):
        declared(**changes).solve().prove()


def test_bad_arguments_and_a_missing_extra_are_explained(monkeypatch):
    solution = declared().solve()
    with pytest.raises(InputError, match="tol must be"):
        solution.prove(tol=-1)
    with memory_budget(1e-5), pytest.raises(TooLargeError, match="A proof needs"):
        solution.prove()
    monkeypatch.setitem(sys.modules, "flint", None)
    monkeypatch.delitem(sys.modules, prover.__name__)
    with pytest.raises(ImportError, match=r'pip install "convexreg\[proof\]"'):
        solution.prove()


def test_progress_is_shown_and_an_interrupt_leaves_nothing_behind(capsys, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    solution, bits = declared().solve(), ctx.prec
    with monkeypatch.context() as patch:
        patch.setattr(exact_kernels, "gram", interrupt)
        with pytest.raises(KeyboardInterrupt):
            solution.prove(progress=True)
    assert "Proving" in capsys.readouterr().err
    assert solution.prove().optimal
    assert ctx.prec == bits
