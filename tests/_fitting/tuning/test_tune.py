import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse, special
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ConstantKernel, WhiteKernel
from sklearn.linear_model import RidgeCV

from convexreg import Problem, kernels, losses, offsets, tune
from convexreg._data.copies import merge_copies
from convexreg._fitting.tuning import search
from convexreg.errors import InputError, NoMinimizerError

RANDOM = np.random.default_rng(0)
X, NEW = RANDOM.uniform(-2, 2, (2, 150, 3))
NOISE = RANDOM.normal(size=150)
SQUARE, G = losses.Square(), kernels.Gaussian()


def truth(X):
    return np.sin(2 * X[:, 0]) + X[:, 1] / 2


Y = truth(X) + 0.2 * NOISE


def error(problem, new=NEW, expected=None):
    expected = truth(NEW) if expected is None else expected
    return np.sqrt(np.mean((problem.solve().predict(new) - expected) ** 2))


def test_finds_the_optimum_of_a_gaussian_process():
    problem = tune(X, Y, loss=SQUARE, kernel=G, offset=None, per_column=False)
    peer = GaussianProcessRegressor(ConstantKernel() * RBF() + WhiteKernel(), alpha=0).fit(X, Y)
    signal, length, noise = np.exp(peer.kernel_.theta)
    assert problem.kernel.gamma == pytest.approx(0.5 / length**2, rel=0.02)
    assert 150 * problem.lam == pytest.approx(noise / signal, rel=0.05)


@pytest.mark.parametrize("criterion", ["reml", "loo"])
def test_each_column_gets_the_width_that_it_needs(criterion):
    problem = tune(X, Y, loss=SQUARE, kernel=G, criterion=criterion)
    wiggly, straight, idle = problem.kernel.gamma
    assert wiggly > 10 * straight > 10 * idle
    assert error(problem) < 0.6 * error(tune(X, Y, loss=SQUARE, kernel=G, per_column=False))


@settings(max_examples=5, deadline=None, derandomize=True)
@given(st.lists(st.integers(-6, 6), min_size=4, max_size=4), st.sampled_from([G, kernels.Matern()]))
def test_units_and_the_order_of_rows_do_not_matter(powers, kernel):
    *units, unit = 10.0 ** np.array(powers)
    plain = tune(X[:60], Y[:60], loss=SQUARE, kernel=kernel)
    moved = tune((X[59::-1] + 50) * units, (Y[59::-1] + 50) * unit, loss=SQUARE, kernel=kernel)
    predicted = moved.solve().predict((NEW + 50) * units) / unit - 50
    assert predicted == pytest.approx(plain.solve().predict(NEW), abs=1e-4)


@pytest.mark.parametrize(
    ("loss", "y", "bound"),
    [
        (losses.Poisson(), RANDOM.poisson(np.exp(truth(X))), 0.3),
        (losses.Poisson(), RANDOM.poisson(100 * RANDOM.gamma(9, np.exp(truth(X)) / 9)) / 100, 0.25),
        (losses.Gamma(), RANDOM.gamma(9, np.exp(truth(X)) / 9), 0.15),
        (losses.Huber(0.3), Y + 1e3 * (np.arange(150) % 20 == 0), 0.15),
        (losses.Absolute(), Y + 1e3 * (np.arange(150) % 20 == 0), 0.15),
    ],
    ids=["poisson", "overdispersed", "gamma", "huber", "absolute"],
)
def test_other_losses_recover_the_truth(loss, y, bound):
    problem = tune(X, y, loss=loss, kernel=G)
    assert np.argmax(problem.kernel.gamma) == 0
    assert error(problem) < bound


@pytest.mark.parametrize(
    ("loss", "draw"),
    [
        (losses.Poisson(), lambda random, mean: random.poisson(random.gamma(0.7, mean / 0.7))),
        (losses.Poisson(), lambda random, mean: mean / 0.3 * (random.random(len(mean)) < 0.3)),
        (losses.Gamma(), lambda random, mean: mean * random.lognormal(-1.125, 1.5, len(mean))),
    ],
    ids=["negative binomial", "mostly zeros", "lognormal"],
)
def test_wild_noise_is_not_taken_for_signal(loss, draw):
    y = draw(np.random.default_rng(0), 5 * np.exp(truth(X)))
    assert tune(X, y, loss=loss, kernel=G).solve().degrees_of_freedom < 25


def test_labels_recover_the_log_odds():
    y = np.sign(special.expit(3 * truth(X)) - np.random.default_rng(1).random(150))
    problem = tune(X, y, loss=losses.Logistic(), kernel=G)
    assert np.argmax(problem.kernel.gamma) == 0
    assert error(problem, expected=3 * truth(NEW)) < 0.5 * np.std(3 * truth(NEW))


def test_classes_and_quantiles():
    hinge = tune(X, np.sign(Y), loss=losses.Hinge(), kernel=G).solve()
    assert np.mean(np.sign(hinge.predict(NEW)) == np.sign(truth(NEW))) > 0.9
    joint = tune(X, np.digitize(Y, [-0.5, 0.5]), loss=losses.Multinomial(), kernel=G).solve()
    assert np.mean(joint.predict(NEW).argmax(axis=1) == np.digitize(truth(NEW), [-0.5, 0.5])) > 0.85
    quantiles = tune(X, Y, loss=losses.Pinball([0.2, 0.8]), kernel=G)
    assert error(quantiles, expected=truth(NEW)[:, None] + [-0.17, 0.17]) < 0.15


def test_two_classes_are_tuned_alike_under_both_likelihoods():
    logistic = tune(X, np.sign(Y), loss=losses.Logistic(), kernel=G).solve()
    joint = tune(X, 1 * (Y > 0), loss=losses.Multinomial(), kernel=G).solve()
    assert joint.predict(NEW) @ [-1, 1] == pytest.approx(logistic.predict(NEW), abs=1e-2)


def test_a_sum_gets_weights_and_keeps_the_widths_that_were_set():
    frame = pd.DataFrame(X, columns=["a", "b", "c"])
    kernel = G.on("a") + 7 * kernels.Linear().on("b") + kernels.Gaussian(3.0).on("c")
    first, second, third = tune(frame, Y, loss=SQUARE, kernel=kernel).kernel.terms
    assert first.factor + second.factor + third.factor == pytest.approx(1)
    assert third.factor < 0.01 and third.kernel == kernels.Gaussian(3.0).on("c")
    assert first.kernel.columns == ("a",) and first.kernel.kernel.gamma > 0


def test_two_scales_come_apart_and_fine_detail_is_found():
    x = np.linspace(0, 1, 250)
    y = 3 * np.sin(4 * x) + 0.5 * np.sin(90 * x)
    for kernel in (G + G, G):
        problem = tune(
            x, y + 0.1 * np.random.default_rng(0).normal(size=250), loss=SQUARE, kernel=kernel
        )
        assert error(problem, x, y) < 0.06


def test_copies_are_merged():
    once, twice = (tune(np.tile(X, (k, 1)), np.tile(Y, k), loss=SQUARE, kernel=G) for k in (1, 2))
    assert [*twice.kernel.gamma, twice.lam] == pytest.approx([*once.kernel.gamma, once.lam])


def test_equal_rows_stay_apart_where_the_noise_shows():
    merged = merge_copies(
        np.array([[1.0, 0, 1, 0, 1]]).T, np.array([[5.0, 2, 6, 2, 5]]).T, np.ones(5)
    )
    assert merged.weights.tolist() == [2, 1, 1, 1] and merged.observations == 4
    x = np.arange(1000) % 5
    ratings = np.clip(np.round(1 + np.sin(x) + np.random.default_rng(0).normal(size=1000)), 0, 3)
    means = np.bincount(x, ratings) / 200
    assert error(tune(x, ratings, loss=SQUARE, kernel=G), np.arange(5), means) < 0.05


@pytest.mark.parametrize(
    "kernel",
    [
        kernels.Nystrom(G, 60),
        sum(G.on(j) for j in range(3)),
        sum(kernels.Spline().on(j) for j in range(3)),
        kernels.Nystrom(G.on(0), 20) + kernels.Linear(),
    ],
    ids=["nystrom", "additive", "splines", "inner nystrom"],
)
def test_subsamples_and_factors(kernel, monkeypatch):
    for name, value in {"_PILOT_ROWS": 50, "_MOST_ROWS": 100, "_FACTOR_ROWS": (120, 120)}.items():
        monkeypatch.setattr(search, name, value)
    assert error(tune(X, Y, loss=SQUARE, kernel=kernel, offset=offsets.Polynomial(1))) < 0.12


def test_other_inputs():
    plain = tune(X, Y, loss=SQUARE, kernel=G)
    assert tune(sparse.csr_array(X), Y, loss=SQUARE, kernel=G).lam == plain.lam
    given = tune(plain.kernel(X), Y, loss=SQUARE, kernel=kernels.Precomputed())
    assert given.lam == pytest.approx(plain.lam, rel=0.1)
    frame = pd.DataFrame(X).assign(site=np.where(NOISE > 0, "a", "b")).rename(columns=str)
    grouped = tune(frame, Y, loss=SQUARE, kernel=G, offset=offsets.Groups("site"))
    assert error(grouped, frame, Y) < 0.2
    assert isinstance(tune(X, Y, loss=SQUARE, kernel=None), Problem)
    both = tune(X, np.column_stack([Y, -1e3 * Y]), loss=SQUARE, kernel=G)
    assert error(both, expected=np.outer(truth(NEW), [1, -1e3])) < 70


@pytest.mark.parametrize("rows", [1, 2, 30])
@pytest.mark.parametrize("loss", [SQUARE, losses.Gamma(), losses.Absolute()], ids=repr)
def test_degenerate_tables_give_the_constant(rows, loss):
    points = np.column_stack([X[:rows, 0], np.full(rows, 1e9 + 0.1)])
    solution = tune(points, np.full(rows, 7.0), loss=loss, kernel=G).solve()
    assert loss.mean(solution.predict(points)) == pytest.approx(7)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"criterion": "aic"}, "criterion"),
        ({"criterion": "loo", "loss": losses.Absolute()}, "square"),
        ({"kernel": kernels.GaussianHull()}, "sum of kernels"),
        ({"offset": offsets.Constant("square")}, "penalty"),
        ({"loss": losses.OneClass(), "y": None}, "no targets"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(InputError, match=message):
        tune(X, **{"y": Y, "loss": SQUARE, "kernel": G} | options)


def test_one_class_has_no_minimizer():
    with pytest.raises(NoMinimizerError):
        tune(X, np.ones(150), loss=losses.Logistic(), kernel=G)


def test_a_fast_ripple_beside_idle_columns_is_not_taken_for_noise():
    random = np.random.default_rng(0)
    points, new = random.random((2, 400, 3))
    y = np.sin(24 * np.pi * points[:, 0]) + 0.3 * random.normal(size=400)
    problem = tune(points, y, loss=SQUARE, kernel=G)
    assert error(problem, new, np.sin(24 * np.pi * new[:, 0])) < 0.16


def test_a_long_trend_does_not_hide_a_season():
    random = np.random.default_rng(0)
    points, new = random.random((2, 250, 3))
    y, expected = (40 * x[:, 0] + 3 * np.sin(30 * np.pi * x[:, 0]) for x in (points, new))
    problem = tune(points, y + 0.5 * random.normal(size=250), loss=SQUARE, kernel=G)
    assert error(problem, new, expected) < 0.4


@pytest.mark.parametrize("seed", range(6))
def test_few_rows_for_the_columns_are_not_memorized(seed):
    random = np.random.default_rng(seed)
    points = random.normal(size=(60, 20))
    y = points[:, 0] + random.normal(size=60)
    solution = tune(points, y, loss=SQUARE, kernel=G).solve()
    assert solution.degrees_of_freedom < 40  # Of 60.
    new = random.normal(size=(2000, 20))
    peer = RidgeCV(np.logspace(-1, 4, 30)).fit(points, y)
    ours, theirs = (np.linalg.norm(model.predict(new) - new[:, 0]) for model in (solution, peer))
    assert ours < 1.1 * theirs


def test_a_quantile_follows_the_noise_where_the_mean_is_flat():
    random = np.random.default_rng(0)
    points = random.uniform(-2, 2, (900, 3))  # On 300 rows, even the true form errs by 0.33.
    y = np.exp(points[:, 0] / 2) * random.normal(size=900)
    problem = tune(points, y, loss=losses.Pinball(0.9), kernel=G)
    noisy, *idle = problem.kernel.gamma
    expected = 1.2816 * np.exp(NEW[:, 0] / 2)
    assert noisy > 3 * max(idle) and error(problem, expected=expected) < 0.35 * expected.std()


def test_a_fine_pattern_in_two_columns_is_found():
    random = np.random.default_rng(0)
    points, new = random.random((2, 420, 4))
    y, expected = (np.sin(16 * x[:, 0]) * np.sin(16 * x[:, 1]) for x in (points, new))
    problem = tune(points, y + 0.2 * random.normal(size=420), loss=SQUARE, kernel=G)
    assert error(problem, new, expected) < 0.5 * expected.std()


def test_a_linear_fit_that_lost_its_curved_kernel_gets_it_back(monkeypatch):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(500, 3))
    y = X[:, 0] + X[:, 1] * X[:, 2] + 0.3 * rng.normal(size=500)

    def stuck(self, stage, point):
        theta = point.theta.copy()
        curved, straight = (term.index for term in point.terms.terms)
        theta[curved], theta[straight] = self._prior.bounds[0][curved], self._prior.origin[straight]
        return point._replace(theta=theta, value=self.evaluate(stage, point.terms, theta)[0])

    monkeypatch.setattr(search.TuningSearch, "_continued", stuck)
    monkeypatch.setattr(search.TuningSearch, "_missed_detail", lambda *_: None)
    tuned = tune(X, y, kernel=kernels.Gaussian() + kernels.Linear(), loss=losses.Square())
    assert np.std(tuned.solve().predict(X) - y) < 0.4
