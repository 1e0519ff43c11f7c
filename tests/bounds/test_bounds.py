"""Each bound against figures worked by hand, and against simulations whose truth is known.

The inputs are a few equally likely points, so that every population quantity is a finite sum.
"""

import itertools
import math

import numpy as np
import pytest

from convexreg import Problem, bounds, kernels, losses, spectral
from convexreg.errors import InputError

POINTS = np.linspace(-1, 1, 8)
KERNEL = kernels.Gaussian(1.0)
K = KERNEL(POINTS)
FEATURES = np.linalg.cholesky(K)
H = np.sign(POINTS + 0.3) * 0.9
# Pr(y = 1 | x) = (1 + TARGET)/2, and TARGET = L_K·H: its smoothness is 1.
TARGET = K @ H / 8
X_ALL, Y_ALL = np.tile(POINTS, 2), np.repeat([1.0, -1.0], 8)
CHANCES = (1 + Y_ALL * np.tile(TARGET, 2)) / 16
ETA = 0.1


def samples(n, count):
    """How often each (x, y) occurs in each of ``count`` samples."""
    return np.random.default_rng(0).multinomial(n, CHANCES, count)


def assert_holds(bound, observed, slack):
    """It holds at its confidence; and ``slack`` times less would not, so the test can fail."""
    assert bound.confidence == pytest.approx(1 - ETA)
    assert np.mean(np.array(observed) > bound.value) <= ETA
    assert np.mean(np.array(observed) > bound.value / slack) > ETA


def risk(loss, values):
    return CHANCES @ loss.value(Y_ALL, values)


def test_figures_worked_by_hand():
    n, source = 10**4, {"smoothness": 1, "source_norm": 1}
    assert bounds.covariance_deviation(n).value == pytest.approx(0.05432, rel=1e-3)
    assert bounds.sample_error(losses.Hinge(), n, lam=0.1).value == pytest.approx(0.2716, rel=1e-3)
    seventh = bounds.filter_error(spectral.Tikhonov(), n, lam=0.125, theorem=7, **source)
    assert seventh.terms == pytest.approx({"approximation": 0.125, "sample": 0.7437}, rel=1e-3)
    steps = bounds.filter_error(spectral.Landweber(), n, lam=0.1, theorem=13, **source)
    assert steps.terms == pytest.approx({"approximation": 0.03679, "sample": 2.479}, rel=1e-3)
    assert steps.vacuous and "vacuous" in repr(steps) and not seventh.vacuous
    ball = bounds.erm(losses.Hinge(), n, max_norm=1, log_covering=lambda radius: 3.0)
    assert ball.value == pytest.approx(2 * math.sqrt(32 * (3 + math.log(40)) / n))


def test_theorems_4_and_6_worked_by_hand():
    def terms(filter, **given):
        found = bounds.filter_error(filter, 10**4, smoothness=1, source_norm=1, **given).terms
        # Theorem 4 bounds each supremum from above, cell by cell.
        cells = 2e-3 if given["theorem"] == 4 else 1e-4
        return pytest.approx(found["approximation"], rel=cells), pytest.approx(
            found["sample"], rel=1e-4
        )

    # ln(4/η) = 4.38203, and δ = 2·2·0.0101·4.38203 = 0.177034.
    plain = spectral.Tikhonov()
    # Δ = 0.059208 and w = √Δ = 0.243328; b(√z) = √lam/2 = 0.176777, and b(z) = 1/9.
    assert terms(plain, lam=0.125, theorem=4) == (0.256349, 0.845346)
    assert terms(plain, lam=0.125, theorem=4, norm="rkhs") == (0.420105, 1.41627)
    assert terms(plain, lam=0.125, theorem=6) == (0.125, 15.8647)
    # B = 2 and D = 1, so δ = 0.088517 has the factor 2 + 4·√Δ, with Δ = 0.236833.
    # b(z) = lam/4 and b(√z) = 0.229640. In Theorem 6, κ³·L = 24.
    twice, sizes = spectral.IteratedTikhonov(2), {"lam": 0.5, "kappa": 2, "y_max": 3}
    assert terms(twice, theorem=4, noise=0.5, **sizes) == (0.585345, 0.349343)
    assert terms(twice, theorem=6, **sizes) == (0.5, 75.598)


def test_corollary_9():
    rate = bounds.a_priori(spectral.Tikhonov(), 4096, smoothness=1, margin=(1, 1))
    assert rate.source == "Corollary 9"
    assert (rate.lam, rate.exponent) == pytest.approx((1 / 16, 4 / 9))


def test_rates():
    for filter, r, lam, exponent in [
        (spectral.Tikhonov(), 3, 4096 ** (-1 / 3), 1 / 3),
        (spectral.CutOff(), 2.5, 4096 ** (-1 / 6), 5 / 12),
        (spectral.Tikhonov(), 0.5, 8**0.5 * math.log(80) / 64, 1 / 4),
        (spectral.Landweber(), 0.5, 1 / 16, 1 / 6),
        (spectral.NuMethod(), 0.5, 4096 ** (-1 / 5), 1 / 10),
    ]:
        rate = bounds.a_priori(filter, 4096, smoothness=r)
        assert (rate.lam, rate.exponent) == pytest.approx((lam, exponent))
    assert "only a rate" in repr(rate)
    rates = [
        bounds.gaussian_rate(v, 100, approximation=1) for v in (losses.Square(), losses.Hinge())
    ]
    assert [rate.exponent for rate in rates] == pytest.approx([1 / 4, 1 / 3])


def test_concentration():
    errors, features = samples(400, 300) / 400 - CHANCES, np.vstack([FEATURES] * 2)
    operators = [np.linalg.norm(features.T * each @ features) for each in errors]
    assert_holds(bounds.covariance_deviation(400, eta=ETA), operators, 8)
    means = np.linalg.norm(errors * Y_ALL @ features, axis=1)
    assert_holds(bounds.mean_deviation(400, eta=ETA), means, 8)


@pytest.mark.parametrize(
    ("filter", "theorem", "norm"),
    [
        (spectral.Tikhonov(), 4, "L2"),
        (spectral.CutOff(), 4, "L2"),
        (spectral.NuMethod(), 4, "rkhs"),
        (spectral.IteratedTikhonov(2), 6, "L2"),
        (spectral.Tikhonov(), 7, "L2"),
        (spectral.Landweber(0.3), 13, "L2"),
    ],
    ids=str,
)
def test_filter_bounds(filter, theorem, norm):
    n, declared, observed = 10**8, {"kernel": KERNEL, "filter": filter, "offset": None}, []
    for counts in samples(n, 30):
        fit = spectral.fit(X_ALL, Y_ALL, lam=0.1, sample_weight=counts, **declared)
        error = fit.coef.reshape(2, 8).sum(axis=0) - H / 8
        observed.append(math.sqrt(np.mean((K @ error) ** 2) if norm == "L2" else error @ K @ error))
    source = {"smoothness": 1, "source_norm": 0.9, "theorem": theorem, "norm": norm}
    bound = bounds.filter_error(filter, n, lam=0.1, eta=ETA, **source)
    assert_holds(bound, observed, 100)


@pytest.mark.parametrize("loss", [losses.Square(), losses.Logistic()], ids=repr)
def test_theorem_20(loss):
    def solve(weights):
        declared = {"kernel": KERNEL, "lam": 0.3, "offset": None, "sample_weight": weights}
        return Problem(X_ALL, Y_ALL, loss=loss, **declared).solve().coef

    gram, ideal = KERNEL(X_ALL), solve(CHANCES)
    found = [solve(counts) for counts in samples(5000, 20)]
    distances = [math.sqrt((c - ideal) @ gram @ (c - ideal)) for c in found]
    assert_holds(bounds.sample_error(loss, 5000, lam=0.3, of="norm", eta=ETA), distances, 100)
    risks = [abs(risk(loss, gram @ c) - risk(loss, gram @ ideal)) for c in found]
    assert_holds(bounds.sample_error(loss, 5000, lam=0.3, eta=ETA), risks, 3000)


def test_erm_in_a_ball_of_slopes():
    loss, slopes = losses.Square(), np.linspace(-1, 1, 401)
    table = loss.value(Y_ALL, np.outer(slopes, X_ALL))
    risks = table @ CHANCES
    excess = risks[(samples(500, 100) @ table.T).argmin(axis=1)] - risks.min()
    covering = {"max_norm": 1, "log_covering": lambda radius: math.log(math.ceil(1 / radius))}
    assert_holds(bounds.erm(loss, 500, eta=ETA, **covering), excess, 2000)


@pytest.mark.parametrize(
    "loss",
    [losses.Hinge(), losses.Absolute(), losses.Square(), losses.SquaredHinge(), losses.Logistic()],
    ids=repr,
)
def test_comparison_is_attained_at_one_point(loss):
    """With 𝔼y = θ, the best wrong prediction is 0, and it errs θ more often than Bayes."""
    u = np.linspace(-4, 4, 80_001)
    for theta in (0.1, 0.5, 0.9):
        risks = (
            (1 + theta) * loss.value(u * 0 + 1, u) + (1 - theta) * loss.value(u * 0 - 1, u)
        ) / 2
        excess = risks[u <= 0].min() - risks.min()
        assert bounds.excess_error(loss, excess).value == pytest.approx(theta, rel=1e-5)


def test_comparison_under_a_margin():
    truth = np.linspace(-1, 1, 2_000_000)  # Pr(|f_ρ| ≤ t) = t.
    for shift in (1e-4, 1e-3):
        wrong = (truth < 0) & (truth + shift > 0)
        bound = bounds.excess_error(losses.Square(), shift**2, margin=(1, 1))
        assert np.mean(wrong * abs(truth)) <= bound.value <= min(shift, 8.001 * shift ** (4 / 3))
        assert 2 * wrong.mean() ** 0.5 <= bounds.sign_distance(shift, margin=(1, 1)).value < 1


def test_the_sign_inequalities_are_attained():
    truth = np.linspace(-1, 1, 200_000)  # Pr(|f_ρ| ≤ t) = t.
    wrong = np.sign(truth - 0.09 * np.sign(truth)) != np.sign(truth)
    bound = bounds.sign_distance(0.09, margin=(1, 1), norm="sup")
    assert bound.value == pytest.approx(2 * wrong.mean() ** 0.5, rel=1e-4)
    # f_ρ is 0.8 on a quarter of the inputs, where f has the wrong sign, and 0 elsewhere.
    known = {"sign_distance": 2 * 0.25**0.5, "target_norm": 0.8 * 0.25**0.5}
    assert bounds.excess_error(losses.Hinge(), 0.4, **known).value == pytest.approx(0.8 * 0.25)
    assert bounds.excess_error(losses.Hinge(), 0.1, **known).source == "Theorem 23"


@pytest.mark.parametrize("loss", [losses.Square(), losses.SquaredHinge(), losses.Hinge()], ids=repr)
@pytest.mark.parametrize("lam", [0.01, 1.0])
def test_the_floor_is_nearly_attained_by_the_perfect_kernel(loss, lam):
    problem = Problem(Y_ALL, Y_ALL, loss=loss, kernel=kernels.Linear(), lam=lam, offset=None)
    floor, objective = bounds.objective_floor(loss, lam=lam).value, problem.solve().objective
    assert floor * (1 - 1e-9) <= objective <= floor * (4.001 if loss == losses.Hinge() else 1.001)


def test_rademacher_against_all_signs():
    members = [kernels.Gaussian(0.1), kernels.Gaussian(30.0)]
    signs = np.array(list(itertools.product([-1, 1], repeat=8)))
    norms = np.sqrt([((signs @ k(POINTS)) * signs).sum(axis=1) for k in members]) / 8
    for kernel, exact in [(members[0], norms[0]), (kernels.Hull(members), norms.max(axis=0))]:
        bound = bounds.rademacher(POINTS, kernel, draws=1000)
        assert bound.terms["estimate"] == pytest.approx(exact.mean(), rel=0.05)
        assert bound.terms["deviation"] == pytest.approx(math.sqrt(2 * math.log(20) / 8))
    whole, ends = (
        bounds.rademacher(POINTS, hull, draws=5).value
        for hull in (kernels.GaussianHull(0.1, 30.0), kernels.Hull(members))
    )
    assert ends * (1 - 1e-9) <= whole < 1.2 * ends


def test_theorem_3_4_for_a_learned_kernel():
    hull, loss = kernels.Hull([KERNEL, kernels.Gaussian(5.0)]), losses.Square()
    for counts in samples(150, 8):
        X, y = X_ALL.repeat(counts), Y_ALL.repeat(counts)
        solution = Problem(X, y, loss=loss, kernel=hull, lam=0.25, offset=None).solve()
        bound = bounds.generalization(solution, clip=1.0, eta=ETA, draws=5)
        assert risk(loss, np.clip(solution.predict(X_ALL), -1, 1)) <= bound.value
    complexity = bounds.rademacher(X, hull, eta=ETA / 2, draws=5).value
    assert bound.terms == pytest.approx(
        {
            "training loss": np.mean((np.clip(solution.predict(X), -1, 1) - y) ** 2),
            "complexity": 4 * 4 * 2 * complexity + 2 / math.sqrt(150),
            "deviation": 4 * math.sqrt(math.log(20) / 300),
        }
    )


def test_theorem_3_4_for_the_excess_risk():
    loss, counts = losses.Square(), samples(150, 1)[0]
    declared = {"loss": loss, "kernel": KERNEL, "lam": 0.25, "offset": None}
    least = risk(loss, np.tile(TARGET, 2))
    error = Problem(X_ALL, Y_ALL, sample_weight=CHANCES, **declared).solve().objective - least
    X, y = X_ALL.repeat(counts), Y_ALL.repeat(counts)
    solution = Problem(X, y, **declared).solve()
    bound = bounds.generalization(solution, clip=0.1, regularization_error=error, eta=ETA)
    assert risk(loss, solution.predict(X_ALL).clip(-0.1, 0.1)) - least <= bound.value
    u, complexity = solution.predict(X), bounds.rademacher(X, KERNEL, eta=ETA / 2).value
    # γ = 2, Lip(0.1) = 2.2, Φ(0.1) = 1.21 and Φ(2) = 9.
    expected = {
        "regularization": error,
        "duality gap": 0,
        "clipping": np.mean((u.clip(-0.1, 0.1) - y) ** 2 - (u - y) ** 2),
        "complexity": 4 * 2.2 * 2 * complexity + 2 / math.sqrt(150),
        "deviation": 1.21 * math.sqrt(math.log(40) / 300) + 9 * math.sqrt(2 * math.log(40) / 150),
    }
    assert bound.terms == pytest.approx(expected, abs=1e-9)


def test_bad_input():
    with_offset = Problem(X_ALL, Y_ALL, loss=losses.Square(), kernel=KERNEL, lam=0.1).solve()
    source = {"smoothness": 1, "source_norm": 1}
    for call, message in [
        (lambda: bounds.generalization(with_offset), "offset=None"),
        (lambda: bounds.filter_error(spectral.Tikhonov(), 9, lam=0.01, theorem=7, **source), "4.6"),
        (lambda: bounds.covariance_deviation(10, eta=1), "eta"),
        (lambda: bounds.rademacher(POINTS, KERNEL, kappa=0.5), "kappa"),
        (lambda: bounds.sign_distance(0.1, margin=(1, 1), norm="L1"), "sup"),
        (lambda: bounds.excess_error(losses.Huber(), 0.1), "no comparison"),
    ]:
        with pytest.raises(InputError, match=message):
            call()
