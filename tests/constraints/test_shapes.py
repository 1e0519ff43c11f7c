import cvxpy as cp
import numpy as np
import pytest

from convexreg import Problem, constraints, kernels, losses, networks, offsets
from convexreg.errors import InfeasibleError, InputError, OutsideGuaranteeWarning
from tests.samples import blobs, gaussian_gram, minimum, name_of, ramp, risk, square_root

X, RISING = ramp()
WAVY = RISING + 0.3 * np.sin(12 * X[:, 0])
GAUSSIAN = kernels.Gaussian(30)
# Each shape, and what it keeps from being negative on a grid of values.
SHAPES = {
    constraints.Increasing(0): np.diff,
    constraints.Decreasing(0): lambda u: -np.diff(u),
    constraints.Convex(0): lambda u: np.diff(u, 2),
    constraints.Concave(0): lambda u: -np.diff(u, 2),
    constraints.Bounded(0.2, 0.7): lambda u: np.minimum(u - 0.2, 0.7 - u),
}


def fit(*shapes, X=X, y=WAVY, loss=losses.Square(), solver="auto", **options):  # noqa: B008
    options = {"kernel": GAUSSIAN, "lam": 1e-3, **options}
    return Problem(X, y, loss=loss, constraints=shapes, **options).solve(solver)


def worst_breach(solution, margin, low=0.0, high=1.0):
    """On a grid much finer than the solver's locations, and on coarser ones, which round less."""
    count = min(100 * len(solution.guarantees[0].multiplier_points), 20_000)
    u = solution.predict(np.linspace(low, high, count))
    return -min(margin(u[::step]).min() for step in (1, 10, 100))


@pytest.mark.parametrize("loss", [losses.Square(), losses.Pinball(0.7)], ids=name_of)
@pytest.mark.parametrize("kernel", [GAUSSIAN, kernels.Polynomial(5, coef0=1)], ids=name_of)
@pytest.mark.parametrize("shape", SHAPES, ids=name_of)
def test_shape_holds_on_the_whole_interval(shape, kernel, loss):
    solution = fit(shape, kernel=kernel, loss=loss)
    assert solution.certificate.optimal and solution.certificate.rigorous
    assert solution.guarantees[0].interval == (0, 1) and "everywhere on [0, 1]" in repr(solution)
    assert worst_breach(solution, SHAPES[shape]) <= 1e-11


@pytest.mark.parametrize("shape", SHAPES, ids=name_of)
def test_optimum_is_that_of_differences_on_a_fine_grid(shape):
    grid = np.linspace(0, 1, 39 * 10 + 1)[:, None]
    factor = square_root(gaussian_gram(grid, grid, 30))[:, -30:]
    theta, b = cp.Variable(30), cp.Variable()
    u = factor @ theta + b
    conditions = (
        [u >= 0.2, u <= 0.7]
        if isinstance(shape, constraints.Bounded)
        else [1e3 * SHAPES[shape](factor.T).T @ theta >= 0]
    )
    relaxed = minimum(
        risk(losses.Square(), WAVY, u[::10]) + 1e-3 * cp.sum_squares(theta), conditions
    )
    assert relaxed - 1e-8 <= fit(shape).objective <= relaxed * 1.01
    assert fit().objective < 0.9 * relaxed


@pytest.mark.parametrize("solver", ["native", "clarabel"])
@pytest.mark.parametrize("loss", [losses.Hinge(), losses.Huber(0.1)], ids=name_of)
def test_two_shapes_at_once(loss, solver):
    y = np.sign(WAVY - 0.5)
    solution = fit(
        constraints.Increasing(0), constraints.Bounded(upper=0.8), y=y, loss=loss, solver=solver
    )
    assert worst_breach(solution, np.diff) <= 1e-11 and solution.predict([1.0]) <= 0.8 + 1e-11
    assert len(solution.multipliers) == 2 and all(
        (each >= 0).all() and each.any() for each in solution.multipliers
    )


def test_monotone_probabilities():
    solution = fit(constraints.Increasing(0), y=np.sign(WAVY - 0.5), loss=losses.Logistic())
    assert worst_breach(solution, np.diff) <= 1e-11


def test_over_reaches_beyond_the_data_and_leaves_the_rest_free():
    solution = fit(constraints.Increasing(0, over=(0.5, 2)))
    assert solution.guarantees[0].interval == (0.5, 2)
    assert worst_breach(solution, np.diff, 0.5, 2) <= 1e-11
    with pytest.warns(OutsideGuaranteeWarning):
        assert worst_breach(solution, np.diff, 0, 0.5) > 1e-3


def test_monotone_smoothing_spline():
    solution = fit(
        constraints.Increasing(0), kernel=kernels.Spline(), offset=offsets.Polynomial(1), lam=1e-6
    )
    assert solution.guarantees[0].interval == (0, 1)
    assert worst_breach(solution, np.diff) <= 1e-11


def test_spline_that_rests_on_the_shape_at_an_end_is_certified():
    y = np.where(X[:, 0] > 0.97, -1.0, RISING)
    spline = {"kernel": kernels.Spline(), "offset": offsets.Polynomial(1)}
    solution = fit(constraints.Increasing(0), y=y, lam=1e-3, **spline)
    assert solution.certificate.optimal and worst_breach(solution, np.diff) <= 1e-11
    (multipliers,), (guarantee,) = solution.multipliers, solution.guarantees
    assert len(multipliers) == len(guarantee.multiplier_points)
    assert multipliers[guarantee.multiplier_points[:, 0] == 1].sum() > 0


@pytest.mark.parametrize(
    ("kernel", "lam"),
    [(kernels.Gaussian(), 1), (kernels.Gaussian(), 0.01), (kernels.Spline(), 1e3)],
)
def test_monotone_quantiles_in_raw_units_with_outlying_rows(kernel, lam):
    rng = np.random.default_rng(0)
    income = np.append(rng.lognormal(6.7, 0.4, 150), [2800, 5000])
    spending = np.minimum(income, 2500) * rng.uniform(0.4, 0.8, 152)
    spending[-1] = 900
    options = {"kernel": kernel, "lam": lam, "loss": losses.Pinball([0.1, 0.5, 0.9])}
    if kernel == kernels.Spline():
        options["offset"] = offsets.Polynomial(1)
    shapes = constraints.Increasing(0), constraints.NonCrossing()
    solution = fit(*shapes, X=income, y=spending, **options)
    u = solution.predict(np.linspace(income.min(), 5000, 5001))
    assert solution.certificate.optimal
    assert np.diff(u, axis=0).min() > -1e-8 and np.diff(u, axis=1).min() > -1e-8


def test_shape_that_does_not_bind_changes_nothing():
    solution = fit(constraints.Bounded(-10, 10))
    np.testing.assert_allclose(solution.predict(X), fit().predict(X), atol=1e-7)
    assert not solution.multipliers[0].any()


def test_term_of_an_additive_model_is_monotone_for_any_other_columns():
    other = np.random.default_rng(0).normal(size=40)
    kernel = GAUSSIAN.on(0) + kernels.Laplacian(1).on(1)
    solution = fit(
        constraints.Increasing(0),
        X=np.column_stack([X, other]),
        y=WAVY + np.abs(other),
        kernel=kernel,
    )
    assert solution.guarantees[0].interval == (0, 1)
    for held in (-5.0, 0.3):
        assert np.diff(solution.predict(np.linspace([0, held], [1, held], 20_001))).min() >= -1e-11


@pytest.mark.parametrize(
    "over", [None, blobs(15, seed=4)[0]], ids=["training rows", "given points"]
)
def test_shape_of_a_joint_kernel_holds_at_stated_points_and_says_so(over):
    points, y = blobs(30)
    solution = fit(constraints.Decreasing(1, over=over), X=points, y=y, kernel=kernels.Gaussian(1))
    (guarantee,) = solution.guarantees
    assert guarantee.interval is None and "stated points only" in repr(solution)
    np.testing.assert_array_equal(guarantee.points, points if over is None else over)
    step = np.array([0, 1e-5])
    assert (
        solution.predict(guarantee.points + step) - solution.predict(guarantee.points - step)
    ).max() <= 1e-12


def test_quantiles_in_any_order_rise_and_do_not_cross():
    loss = losses.Pinball([0.6, 0.4, 0.5])
    u = fit(constraints.NonCrossing(), constraints.Increasing(0), loss=loss).predict(
        np.linspace(0, 1, 50_001)
    )
    assert min(np.diff(u[:, [1, 2, 0]]).min(), np.diff(u, axis=0).min()) >= -1e-11


def test_model_that_breaks_the_shape_is_not_certified():
    free = fit()
    problem = networks.ls_svm(
        X, WAVY, kernel=GAUSSIAN, lam=1e-3, constraints=[constraints.Increasing(0)]
    )
    certificate = problem.certify(free)
    slopes = np.diff(free.predict(np.linspace(0, 1, 10_001))) * 1e4
    assert not certificate.optimal
    assert certificate.constraint_residual == pytest.approx(-slopes.min(), rel=1e-4)
    assert problem.certify(problem.solve()).optimal


def test_contradictory_shapes_are_infeasible():
    with pytest.raises(InfeasibleError):
        fit(constraints.Bounded(lower=1), constraints.Bounded(upper=0, over=(0.31, 0.32)))


@pytest.mark.parametrize(
    ("declare", "words"),
    [
        (
            lambda: fit(constraints.Increasing(0), kernel=kernels.Laplacian(1)),
            "needs a derivative",
        ),
        (
            lambda: fit(constraints.Convex(0), kernel=kernels.Custom(GAUSSIAN)),
            "needs a derivative",
        ),
        (lambda: fit(constraints.Increasing(3)), "no column 3"),
        (lambda: fit(constraints.NonCrossing()), "several outputs"),
        (lambda: constraints.Increasing(0, over=(1, 0)), "over must be"),
        (lambda: constraints.Bounded(), "needs a number"),
    ],
)
def test_shape_that_cannot_be_kept_is_refused(declare, words):
    with pytest.raises(InputError, match=words):
        declare()
