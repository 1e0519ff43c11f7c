"""No entry excuses another, and no estimate of rounding error excuses anything."""

from dataclasses import replace

import numpy as np
import pytest

from convexreg import Problem, constraints, kernels, losses, networks, offsets
from convexreg._certify.judge import weakest
from convexreg._shapes import box_search
from convexreg.errors import ConvergenceWarning

pytestmark = pytest.mark.filterwarnings("ignore::convexreg.errors.ConvergenceWarning")
RNG = np.random.default_rng(0)
X = RNG.random(40)
Y = 2 + np.sin(6 * X) + 0.1 * RNG.normal(size=40)


@pytest.mark.parametrize("far", [10.0, 1e3, 1e6])
def test_a_far_point_does_not_excuse_a_near_one(far):
    options = {"kernel": kernels.Polynomial(3, coef0=1), "lam": 1e-6}
    free = networks.ls_svm(X, Y, **options).solve()
    cap = free.predict([0.25])[0] - 1e-4
    rule = constraints.At([0.25, far], lambda v: [v[0] <= cap, v[1] >= 0])
    problem = networks.ls_svm(X, Y, constraints=[rule], **options)
    assert free.predict([far]) > 0
    assert not problem.certify(free.coef, free.offset_coef, dual=free.coef).optimal


def test_a_large_output_does_not_excuse_a_small_one():
    y, options = np.column_stack([1e9 * Y, Y]), {"kernel": kernels.Gaussian(10), "lam": 1e-3}
    free = networks.ls_svm(X, y, **options).solve()
    rule = constraints.At([0.25, 0.75], lambda v: [v[0, 1] <= v[1, 1]])
    problem = networks.ls_svm(X, y, constraints=[rule], **options)
    assert not problem.certify(free.coef, free.offset_coef, dual=free.coef).optimal


def test_large_targets_do_not_excuse_a_small_bound():
    options = {"kernel": kernels.Gaussian(10), "lam": 1e-3}
    free = networks.ls_svm(X, 1e8 * Y, **options).solve()
    shift = 0.6 - free.predict([0.5])
    rule = constraints.At([0.5], lambda v: [v <= 0.5])
    problem = networks.ls_svm(X, 1e8 * Y + shift, constraints=[rule], **options)
    assert not problem.certify(free.coef, free.offset_coef + shift, dual=free.coef).optimal
    assert problem.solve().certificate.optimal


@pytest.mark.parametrize("level", [1e6, 1.7e12])
def test_a_large_constant_does_not_make_a_constant_an_interpolant(level):
    problem = networks.ls_svm(X, Y + level, kernel=kernels.Laplacian(1.0), lam=0)
    assert not problem.certify(np.zeros(40), [level + 2], dual=np.zeros(40)).optimal
    solution = problem.solve()
    assert solution.certificate.optimal or level > 1e6
    assert np.abs(solution.predict(X) - level - Y).max() <= 1e-8 + 4 * np.spacing(level)


def test_bounds_that_share_a_large_constant_are_each_met():
    rule = constraints.At(X, lambda v: [v == Y + 1.7e12])
    options = {"loss": losses.EpsilonInsensitive(1e13), "kernel": kernels.Laplacian(1), "lam": 1}
    problem = Problem([2.0], [0.0], constraints=[rule], **options)
    assert not problem.certify([0.0], [1.7e12 + 2], dual=[0.0]).optimal


@pytest.mark.parametrize(("seed", "lam"), [(16, 1e-9), (16, 1e-5), (2, 1e-5), (3, 1e-3)])
def test_a_nystrom_guarantee_is_kept_by_predict(seed, lam):
    rng = np.random.default_rng(seed)
    x = rng.random(100)
    y = np.sin(5 * x) + 0.2 * rng.normal(size=100)
    kernel, rules = kernels.Nystrom(kernels.Gaussian(10), 20), [constraints.Bounded(-0.5, 0.8)]
    solution = networks.ls_svm(x, y, kernel=kernel, lam=lam, constraints=rules).solve("native")
    u = solution.predict(np.linspace(x.min(), x.max(), 20_000))
    assert solution.guarantees[0].holds and u.min() >= -0.5 and u.max() <= 0.8
    assert solution.certificate.optimal or lam < 1e-5


@pytest.mark.parametrize("seed", range(4))
def test_dual_allows_for_the_error_of_evaluating_the_objective(seed):
    rng = np.random.default_rng(seed)
    rows = rng.lognormal([1, 4.8, 4.2, 4.5], 0.4, (80, 4))
    y = np.sign(np.log(rows[:, 1]) - 4.8 + 0.4 * rng.normal(size=80))
    solution = networks.logistic(rows, y, kernel=kernels.Polynomial(2, coef0=1), lam=1e-4).solve()
    certificate = solution.certificate
    assert certificate.rigorous and certificate.dual <= solution.prove().lower
    assert "primal may be off" in certificate.note or not certificate.optimal


def test_the_gap_of_a_nystrom_model_holds_though_its_objective_is_inexact():
    flint = pytest.importorskip("flint")
    rng = np.random.default_rng(0)
    x, lam = rng.normal(size=120), 1e-4
    y = np.sin(4 * x) + 0.3 * rng.normal(size=len(x))
    kernel = kernels.Nystrom(kernels.Gaussian(0.5), 15)
    solution = networks.rls(x, y, kernel=kernel, lam=lam).solve()
    certificate, centres = solution.certificate, x[solution.support]
    assert certificate.optimal and "primal may be off" in certificate.note

    def gram(left, right):
        return flint.arb_mat(
            [[(-((flint.arb(a) - b) ** 2) / 2).exp() for b in right] for a in left]
        )

    def objective(coef):
        residuals = rows * coef - targets
        risk = (residuals.transpose() * residuals)[0, 0] / len(x)
        return risk + lam * (coef.transpose() * inner * coef)[0, 0]

    with flint.ctx.workprec(400):
        rows, inner = gram(x, centres), gram(centres, centres)
        targets = flint.arb_mat(y[:, None].tolist())
        normal = rows.transpose() * rows + inner * lam * len(x)
        least = objective(normal.solve(rows.transpose() * targets))
        exact = objective(flint.arb_mat(solution.coef[solution.support, None].tolist()))
        assert abs(exact - certificate.primal) > certificate.gap
        assert exact - least < certificate.gap and certificate.dual < least


def test_an_objective_with_few_correct_digits_is_not_called_optimal():
    def solved(constant):
        return networks.ls_svm(X, Y + constant, kernel=kernels.Linear(), lam=1e-3).solve()

    assert solved(1e9).certificate.optimal
    certificate = solved(5e10).certificate
    assert not certificate.optimal and certificate.relative_gap > 1e-5


def test_the_errors_of_an_offsets_functions_count_against_the_gap():
    def solved(x):
        offset = offsets.Kernel(kernels.Polynomial(2, coef0=1))
        return Problem(x, Y, loss=losses.Absolute(), kernel=None, offset=offset).solve()

    exact = solved(X)
    with pytest.warns(ConvergenceWarning, match="offsets.Kernel have errors.*Centre and scale"):
        noisy = solved(X + 30)
    assert exact.certificate.optimal and not noisy.certificate.optimal
    assert abs(noisy.objective - exact.objective) <= noisy.certificate.gap


@pytest.mark.parametrize(("far", "count"), [(1e15, 1), (1e18, 1), (1e20, 60)])
@pytest.mark.parametrize("loss", [losses.Hinge(), losses.SquaredHinge(), losses.Logistic()])
def test_a_far_row_on_its_own_side_does_not_hide_the_others_slope(loss, far, count):
    labels = np.sign(X - 0.5 + 0.3 * np.cos(40 * X))
    options = {"loss": loss, "kernel": None, "offset": offsets.Polynomial(1)}
    # A far row costs nothing under the rising line that fits the others.
    least = Problem(X, labels, **options).solve().objective * 40 / (40 + count)
    x, labels = np.append(X, [far] * count), np.append(labels, [1] * count)
    with pytest.warns(ConvergenceWarning, match="times the usual size"):
        found = Problem(x, labels, **options).solve(time_limit=0.05)
    assert found.certificate.dual <= least and not found.certificate.optimal


def test_the_weakest_certificate_is_the_one_shown():
    plain = networks.rls(X, Y, kernel=kernels.Gaussian(10), lam=1e-3).solve().certificate
    plain = replace(plain, gap=1e-9 * plain.primal, relative_gap=1e-9)
    on_floor = replace(plain, primal=1e-30, gap=1e-30, relative_gap=0.0, note="rounding floor")
    assumed = replace(plain, rigorous=False, note="estimated")
    assert weakest([plain, on_floor]) is on_floor
    shown = weakest([assumed, on_floor, plain])
    assert not shown.rigorous and shown.note == "rounding floor; estimated"
    assert not weakest([on_floor, replace(plain, optimal=False)]).optimal


def test_a_search_past_the_deadline_is_short_and_still_a_bound():
    def cells_and_bound():
        sizes = []

        def sample(nodes):
            sizes.append(len(nodes))
            return np.full((len(nodes), 8, 8, 8, 8), -1e-9)

        heights = box_search.peaks(sample, np.full(4, 1e9), np.zeros(4), np.ones(4), 0.0)[1]
        return sum(sizes), heights.max()

    with box_search.searching_until(-np.inf):
        cells, bound = cells_and_bound()
    assert cells < box_search.most_cells(4) / 8 and bound > 0
