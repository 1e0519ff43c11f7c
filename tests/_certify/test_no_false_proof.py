"""Solvers that are wrong, and decisions that could make a bound wrong."""

from dataclasses import replace

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest

from convexreg import Problem, constraints, kernels, losses, offsets
from convexreg._certify.judge import grade
from convexreg._form.candidate import Candidate
from convexreg._routing import table
from convexreg._solvers.base import Solver
from convexreg._solvers.smooth.closed_form import ClosedForm
from convexreg.errors import ConvergenceWarning, InputError

RNG = np.random.default_rng(0)
Z = RNG.random(1000)
CURVE = (2 * Z - 1) + (2 * Z - 1) ** 2 + 0.1 * RNG.normal(size=1000)
X, Y = Z[:60], CURVE[:60]


def ridge(**changes):
    options = {"loss": losses.Square(), "kernel": kernels.Gaussian(2.0), "lam": 1e-3, **changes}
    return Problem(X, Y, **options)


def solver_of(propose):
    methods = {"name": "wrong", "why_not": lambda self, form: None, "propose": propose}
    return type("Wrong", (Solver,), methods)()


def honest(self, form, settings, start):
    return ClosedForm().propose(form, settings, start)


def jittered(self, form, settings, start):
    gram = form.gram.holding(form.gram.hold() + 1e-2 * np.eye(form.rows))
    return honest(self, form.observing(gram=gram), settings, start)


def halved(self, form, settings, start):
    return honest(self, form.observing(y=form.y / 2), settings, start)


def smoother(self, form, settings, start):
    return honest(self, form.with_lam(2 * form.lam), settings, start)


def wider(self, form, settings, start):
    return honest(self, form.with_kernel(kernels.Gaussian(1.0)), settings, start)


@pytest.mark.parametrize("propose", [jittered, halved, smoother, wider])
def test_a_solver_that_solves_another_problem_is_rejected(monkeypatch, propose):
    best = ridge().solve().objective
    monkeypatch.setattr(table, "TABLE", [table.Route(solver_of(honest), ())])
    assert ridge().solve("wrong").certificate.optimal
    rows = [table.Route(solver, ()) for solver in (solver_of(propose), ClosedForm())]
    monkeypatch.setattr(table, "TABLE", rows)
    with pytest.warns(ConvergenceWarning):
        certificate = ridge().solve("wrong").certificate
    assert not certificate.optimal and certificate.dual <= best < certificate.primal


@pytest.mark.parametrize(
    "array",
    [
        lambda form: form.gram.hold(),
        lambda form: form.gram.X,
        lambda form: form.gram.diagonal,
        lambda form: form.y,
        lambda form: form.weights,
        lambda form: form.offset.basis,
    ],
)
def test_a_solver_cannot_write_to_what_the_judge_reads(array):
    with pytest.raises(ValueError, match="read-only"):
        array(ridge()._form)[0] += 1e-3


@pytest.mark.parametrize(
    "outside", [2.0 * kernels.Gaussian(2.0), kernels.Gaussian(50.0), kernels.Linear()]
)
def test_a_kernel_outside_the_hull_is_rejected(monkeypatch, outside):
    def propose(self, form, settings, start):
        fixed = replace(form.with_kernel(outside), regularizer=form.regularizer.inner)
        return honest(self, fixed, settings, start)

    monkeypatch.setattr(table, "TABLE", [table.Route(solver_of(propose), (), for_hulls=True)])
    problem = ridge(kernel=kernels.Hull([kernels.Gaussian(2.0), kernels.Gaussian(0.1)]))
    with pytest.warns(ConvergenceWarning, match="not a member"):
        assert not problem.solve("wrong").certificate.optimal


def test_a_negative_multiplier_or_a_shape_outside_its_region_is_rejected():
    form = ridge(lam=None, max_norm=1.0)._form
    with pytest.raises(InputError, match="multiplier"):
        grade(form, replace(Candidate.zero(form), lam=-1.0), 1e-8)
    narrow, wide = (
        ridge(constraints=[constraints.Increasing(0, over=(low, 1.0))])._form for low in (0.6, 0.0)
    )
    with pytest.raises(InputError, match="outside its region"):
        grade(narrow, Candidate.zero(wide), 1e-8)


def offset_alone(x, y, offset):
    return Problem(x, y, loss=losses.Square(), kernel=None, offset=offset)


@pytest.mark.parametrize("origin", [1e3, 1e5, 1e6, 1e7, 3e7])
def test_nearly_dependent_functions_give_the_optimum_or_are_named(origin, recwarn):
    powers = offsets.Basis(lambda X: X ** np.arange(3))
    certificate = offset_alone(origin + Z, CURVE, powers).solve().certificate
    best = offset_alone(Z, CURVE, offsets.Polynomial(2)).solve().objective
    assert certificate.dual <= best * 1.001
    named = any("functions 0, 1, 2" in str(warning.message) for warning in recwarn)
    assert certificate.primal <= best * 1.001 if certificate.optimal else named


@pytest.mark.parametrize(
    ("offset", "rigorous"),
    [
        (offsets.Constant() + offsets.Groups(1), True),
        (offsets.Basis(lambda X: X[:, [0, 0]] * [1.0, -4.0]), True),
        (offsets.Polynomial(5, columns=[1]), True),
        (offsets.Basis(lambda X: np.c_[X[:, 0] ** 0, X[:, 0], 1.8 * X[:, 0] + 32]), False),
    ],
)
def test_dependence_that_is_exact_or_only_rounding_certifies(offset, rigorous):
    rows = np.column_stack([Z, np.arange(1000) % 4 * 0.3])
    certificate = offset_alone(rows, CURVE, offset).solve().certificate
    assert certificate.optimal and certificate.rigorous == rigorous
    assert ("nearly dependent" in certificate.note) != rigorous


STAMPED = pd.DataFrame({"time": 1.7e9 + 60.0 * np.arange(1000), "z": Z})


def test_a_rank_that_a_columns_scale_collapses_is_reported():
    kernel = kernels.Nystrom(kernels.Linear(), 100)
    with pytest.warns(UserWarning, match=r"column 'time' reaches 1\.7e"):
        Problem(STAMPED, Z, loss=losses.Square(), kernel=kernel, lam=1)
    with pytest.raises(InputError, match=r"column 'time' reaches 1\.7e"):
        offset_alone(STAMPED, Z, offsets.Kernel(kernels.Linear()))


def test_offset_functions_that_an_outlier_blurs_are_reported():
    def with_outlier(value):
        squares = offsets.Kernel(kernels.Polynomial(2, gamma=1.0, coef0=1.0))
        return offset_alone(np.append(Z[:30], value), CURVE[:31], squares)

    assert with_outlier(3.0).solve().certificate.rigorous
    with pytest.warns(ConvergenceWarning, match="offsets.Kernel have errors"):
        assert "functions have rounding errors" in with_outlier(1e4).solve().certificate.note
    with pytest.raises(InputError, match="no correct digit"):
        with_outlier(2.0**31)


@pytest.mark.filterwarnings("error")
def test_a_rank_that_is_truly_low_is_not():
    rows, kernel = np.column_stack([Z, 2 * Z, 1e3 * Z]), kernels.Linear()
    Problem(rows, Z, loss=losses.Square(), kernel=kernels.Nystrom(kernel, 100), lam=1)
    assert offset_alone(rows, CURVE, offsets.Kernel(kernel)).solve().certificate.optimal


def test_an_optimum_that_rests_on_the_rounding_floor_says_so():
    def solved(constant):
        options = {"loss": losses.Absolute(), "kernel": kernels.Laplacian(1.0), "lam": 1e-7}
        return Problem(Z[:350], np.sin(6 * Z[:350]) + constant, **options).solve().certificate

    plain, moved = solved(0.0), solved(1e5)
    assert plain.optimal and "floor" not in plain.note
    assert moved.optimal and "rounding floor" in moved.note
    # Here the last digits of the targets cost more than tol of what a constant does.
    with pytest.warns(ConvergenceWarning, match="scale"):
        assert not solved(1.7e9).optimal


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"kernel": kernels.Nystrom(kernels.Gaussian(2.0), 5)}, "estimated"),
        ({"loss": losses.Custom(lambda y, u: (u - y) ** 2)}, "numerical search"),
        ({"constraints": [constraints.At([0.5], lambda v: [v**2 <= 1e-4])]}, "support function"),
    ],
)
def test_what_is_not_rigorous_says_why(changes, reason):
    certificate = ridge(**changes).solve().certificate
    assert not certificate.rigorous and reason in certificate.note


@pytest.mark.parametrize("sentinel", [99.0, 99999.0, 1e9, -1e15])
def test_a_sentinel_does_not_round_a_polynomials_functions_away(sentinel, recwarn):
    found = offset_alone(np.append(Z, sentinel), np.append(CURVE, 0), offsets.Polynomial(3)).solve()
    # A cubic can pass through the far row at almost no cost to the others.
    attainable = 1.001 * offset_alone(Z, CURVE, offsets.Polynomial(2)).solve().objective
    assert found.certificate.dual <= attainable
    named = any("nearly dependent" in str(warning.message) for warning in recwarn)
    assert found.objective <= attainable if found.certificate.optimal else named


@pytest.mark.parametrize("difference", [1e-9, 1e-13])
def test_a_kernels_offset_does_not_drop_a_nearly_dependent_feature(difference):
    rows = np.column_stack([Z, Z + difference * Z**2])
    with pytest.raises(InputError, match="nearly dependent, and rounding leaves 1 of 2"):
        offset_alone(rows, CURVE, offsets.Kernel(kernels.Linear()))


@pytest.mark.parametrize(
    "parent", [kernels.Linear(), kernels.Polynomial(2), kernels.Laplacian(1.0), kernels.Gaussian(1)]
)
def test_a_subclass_with_its_own_gram_inherits_no_short_cut_or_theorem(parent):
    def with_waves(size):
        class Waves(type(parent)):
            def gram(self, X, Z):
                return super().gram(X, Z) + size * np.cos(9 * (X - Z.T))

        return Waves(**vars(parent))

    expected = ridge(kernel=kernels.Custom(with_waves(1.0).gram)).solve().objective
    assert ridge(kernel=with_waves(1.0)).solve().objective == pytest.approx(expected)
    assert ridge(kernel=parent).solve().objective != pytest.approx(expected)
    with pytest.raises(InputError, match="not positive semidefinite"):
        ridge(kernel=with_waves(-1.0))


def test_a_subclass_that_changes_a_loss_cannot_borrow_its_certificate():
    class Twice(losses.Square):
        def value(self, y, u):
            return 2 * super().value(y, u)

    class Renamed(losses.Square):
        pass

    with pytest.raises(InputError, match="changes the formula of a built-in loss"):
        ridge(loss=Twice())
    assert ridge(loss=Renamed()).solve().objective == pytest.approx(ridge().solve().objective)


def test_an_outlying_target_does_not_excuse_a_broken_constraint():
    rules = [constraints.At([0.5], lambda v: [v <= 0.5])]
    options = {"loss": losses.Absolute(), "kernel": None, "constraints": rules}
    problem = Problem(Z[:21], np.append(np.ones(20), 1e9), **options)
    assert problem.solve().certificate.optimal
    assert not problem.certify(np.zeros(21), [0.6]).optimal


@pytest.mark.parametrize(
    ("loss", "y", "lam"),
    [
        (losses.Gamma(), 1e9 * np.exp(Y), 1e-3),
        (losses.Poisson(), np.round(1e8 * np.exp(Y)), 1e5),
        (losses.Square(), 1.7e9 + Y, 1e-3),
    ],
    ids=["amounts", "counts", "timestamps"],
)
def test_large_targets_do_not_excuse_a_broken_constraint(loss, y, lam):
    options = {"loss": loss, "kernel": kernels.Gaussian(2.0), "lam": lam}
    free = Problem(X, y, **options).solve()
    cap = free.predict([0.5]) - 0.01
    problem = Problem(X, y, constraints=[constraints.At([0.5], lambda v: [v <= cap])], **options)
    assert not problem.certify(free.coef, free.offset_coef).optimal
    solution = problem.solve()
    assert solution.certificate.optimal
    assert solution.predict([0.5]) - cap == pytest.approx(0, abs=1e-6)


@pytest.mark.parametrize(
    "conditions",
    [
        lambda v, cap: [1e9 * v[0] <= 1e12, v[1] <= cap],
        lambda v, cap: [1e-9 * cp.square(v[1] + 9) <= 1e-9 * (cap + 9) ** 2],
    ],
    ids=["beside a large one", "nonlinear and tiny"],
)
def test_the_units_of_a_condition_do_not_excuse_its_breach(conditions):
    free = ridge().solve()
    cap = free.predict([0.5])[0] - 0.01
    problem = ridge(constraints=[constraints.At([0.1, 0.5], lambda v: conditions(v, cap))])
    assert not problem.certify(free.coef, free.offset_coef).optimal


@pytest.mark.parametrize("loss", [losses.Hinge(), losses.SquaredHinge()], ids=repr)
def test_huge_margins_in_one_group_do_not_raise_the_rounding_floor_of_another(loss):
    group, y = np.arange(20) % 2, np.where(np.isin(np.arange(20), [14, 16, 18]), -1, 1)
    problem = Problem(group, y, loss=loss, kernel=None, offset=offsets.Groups(0))
    assert not problem.certify(np.zeros(20), [-0.5, 1e17]).optimal


@pytest.mark.parametrize("regularizer", [{"lam": 1}, {"max_norm": 1}])
def test_a_norm_that_cancels_away_does_not_pass_for_a_perfect_fit(regularizer):
    # K rounds to a matrix of ones, so ‖f‖² computes as 0. It is 2e6.
    tube = losses.EpsilonInsensitive(1)
    form = Problem([0, 1e-9], [0, 0], loss=tube, kernel=kernels.Gaussian(1.0), **regularizer)._form
    wild = Candidate.of(form, np.array([[1e12], [-1e12]]), np.zeros((1, 1)), np.zeros((2, 1)))
    certificate = grade(form, wild, 1e-8).certificate
    assert certificate.primal == 0 and not certificate.optimal
    assert certificate.gap >= 2e6 or certificate.constraint_residual >= 2e6**0.5 - 1
