import cvxpy as cp
import numpy as np
import pytest

from convexreg import Problem, constraints, kernels, losses, offsets
from convexreg.errors import InputError, NoMinimizerError
from tests.samples import FORMULAS, LOSSES, name_of, ramp, sample_for

GAUSSIAN = kernels.Gaussian(0.5)


@pytest.mark.parametrize("loss", LOSSES, ids=name_of)
def test_built_in_loss_rewritten_gives_the_same_solution(loss):
    X, y = sample_for(loss)
    offset = offsets.Constant("linear") if y is None else offsets.Polynomial(1)
    options = {
        "kernel": GAUSSIAN,
        "lam": 0.02,
        "offset": offset,
        "sample_weight": np.random.default_rng(0).uniform(0.5, 2, 30),
    }
    built_in = Problem(X, y, loss=loss, **options).solve()
    problem = Problem(
        X, np.ones(30) if y is None else y, loss=losses.Custom(FORMULAS[loss]), **options
    )
    own = problem.solve()
    assert own.certificate.optimal and not own.certificate.rigorous
    assert own.objective == pytest.approx(built_in.objective, rel=1e-8)
    np.testing.assert_allclose(own.predict(X), built_in.predict(X), atol=1e-4)
    assert problem.certify(built_in.coef, built_in.offset_coef).optimal
    wrong = problem.certify(1.02 * built_in.coef, built_in.offset_coef)
    assert not wrong.optimal and wrong.dual <= built_in.objective + 1e-10


@pytest.mark.parametrize(
    "options",
    [
        {"constraints": [constraints.Increasing(0)]},
        {"constraints": [constraints.At([0.5], lambda values: [values >= 1])]},
        {"lam": None, "max_norm": 0.5},
        {"offset": None},
        {"offset": offsets.Constant("square")},
    ],
    ids=["shape", "at", "ivanov", "no offset", "penalized offset"],
)
def test_own_loss_goes_with_everything_else(options):
    huber = losses.Huber(0.5)
    options = {"kernel": kernels.Gaussian(20), "lam": 1e-3, **options}
    own, built_in = (
        Problem(*ramp(), loss=loss, **options).solve()
        for loss in (losses.Custom(FORMULAS[huber]), huber)
    )
    assert own.objective == pytest.approx(built_in.objective, rel=3e-8)


def test_poisson_loss_meets_its_score_equations():
    X = ramp()[0]
    y = np.random.default_rng(0).poisson(np.exp(2 * X[:, 0]))
    loss = losses.Custom(lambda y, u: cp.exp(u) - cp.multiply(y, u))
    solution = Problem(X, y, loss=loss, kernel=kernels.Gaussian(5), lam=0.01).solve()
    np.testing.assert_allclose(
        2 * 0.01 * 40 * solution.coef, y - np.exp(solution.predict(X)), atol=1e-3
    )


def test_loss_with_a_domain_keeps_predictions_inside_it():
    X, y = ramp()
    loss = losses.Custom(lambda y, u: cp.multiply(y, u) - cp.log(u))
    problem = Problem(X, np.exp(y), loss=loss, kernel=kernels.Gaussian(5), lam=0.01)
    assert problem.solve().predict(X).min() > 0
    assert problem.objective(np.zeros(40), [-1]) == np.inf
    assert not problem.certify(np.zeros(40), [-1]).optimal


def test_loss_without_a_floor_has_no_minimizer():
    with pytest.raises(NoMinimizerError):
        Problem(*ramp(), loss=losses.Custom(lambda y, u: u - y), kernel=GAUSSIAN, lam=1).solve()


@pytest.mark.parametrize(
    ("fn", "words"),
    [
        (lambda y, u: cp.sqrt(cp.abs(u - y)), "not convex"),
        (lambda y, u: -cp.square(u - y), "not convex"),
        (lambda y, u: cp.sum_squares(u - y), "elementwise"),
        (lambda y, u: cp.square(u - cp.mean(u) - y), "elementwise"),
        (lambda y, u: cp.abs(u[::-1] - y), "elementwise"),
        (lambda y, u: np.log1p(u), "CVXPY's functions"),
        (lambda y, u: y**2, "CVXPY expression"),
        (lambda y, u: cp.abs(u - cp.Variable()), "no other"),
    ],
)
def test_unusable_loss_is_refused_when_declared(fn, words):
    with pytest.raises(InputError, match=words):
        Problem(*ramp(), loss=losses.Custom(fn), kernel=GAUSSIAN, lam=1)


@pytest.mark.parametrize(("unit", "shift"), [(1, 1000), (1e-12, 1)])
def test_bounds_hold_when_the_loss_is_least_far_from_y(unit, shift):
    X, y = ramp()
    loss = losses.Custom(lambda y, u: cp.abs(u - shift - y))
    problem = Problem(X, unit * y, loss=loss, kernel=GAUSSIAN, lam=0.01)
    assert problem.existence().exists is True
    near_the_best = problem.objective(np.zeros(40), [shift])
    assert problem.certify(np.zeros(40), [0]).dual <= near_the_best + 1e-9


def test_own_loss_goes_with_a_hull():
    huber, hull = losses.Huber(0.5), kernels.Hull([kernels.Gaussian(30), kernels.Linear()])
    own, built_in = (
        Problem(*ramp(), loss=loss, kernel=hull, lam=1e-3).solve()
        for loss in (losses.Custom(FORMULAS[huber]), huber)
    )
    assert own.objective == pytest.approx(built_in.objective, rel=2e-6)


def test_loss_that_falls_ever_more_slowly_has_no_minimizer():
    loss = losses.Custom(lambda y, u: -cp.log(u))
    problem = Problem([0.0, 1.0], [1.0, 2.0], loss=loss, kernel=kernels.Linear(), lam=1)
    assert problem.existence().exists is not True


def test_uniqueness_is_undecided_where_there_may_be_no_minimizer():
    loss = losses.Custom(lambda y, u: cp.exp(-u))
    problem = Problem([0.0, 1.0], [1.0, 1.0], loss=loss, kernel=kernels.Linear(), lam=1)
    with pytest.warns(UserWarning, match="not proved"):
        verdict = problem.solve().uniqueness()
    assert verdict.unique is verdict.function_unique is None


def test_loss_may_hold_a_number_for_each_row():
    x, factors = np.arange(6.0), np.arange(1.0, 7)
    own = losses.Custom(lambda y, u: cp.multiply(factors / factors.mean(), cp.square(u - y)))
    shared = {"kernel": kernels.Gaussian(1), "lam": 0.1}
    weighted = Problem(x, x**2, loss=losses.Square(), sample_weight=factors, **shared)
    found = Problem(x, x**2, loss=own, **shared).solve()
    assert found.objective == pytest.approx(weighted.solve().objective, rel=1e-8)
