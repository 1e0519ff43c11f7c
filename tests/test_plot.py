import numpy as np
import pytest
from matplotlib.figure import Figure

from convexreg import Problem, kernels, losses, networks, plot, spectral
from convexreg.errors import ConvergenceWarning, InputError

X = np.random.default_rng(0).uniform(-1, 1, (40, 2))
Y = np.sin(3 * X[:, 0]) + X[:, 1]
LABELS = np.sign(Y)
KERNEL = kernels.Gaussian(2.0)


@pytest.fixture
def ax():
    return Figure().subplots()


def legend(ax):
    return ax.get_legend_handles_labels()[1]


def test_filters(ax):
    assert plot.filters([spectral.Tikhonov(), spectral.NuMethod()], lam=0.1, ax=ax) is ax
    z, share = ax.lines[0].get_data()
    assert share == pytest.approx(z / (z + 0.1))


def test_path_labels_an_approximation(ax):
    path = spectral.path(X, Y, kernel=KERNEL, filter=spectral.Landweber())
    assert plot.path(path, ax=ax) is ax
    assert ax.lines[0].get_ydata() == pytest.approx(path.loo)
    assert legend(ax) == ["leave-one-out (approximate)", "GCV", "training"]


def test_fit_of_counts_is_drawn_on_their_scale(ax):
    counts = np.round(20 * np.exp(Y))
    solution = Problem(X[:, 0], counts, loss=losses.Poisson(), kernel=KERNEL, lam=0.1).solve()
    grid, curve = plot.fit(solution, X[:, 0], counts, ax=ax).lines[-1].get_data()
    assert curve == pytest.approx(np.exp(solution.predict(grid)))


def test_fit_in_one_column(ax):
    fit = spectral.fit(X[:, 0], Y, kernel=KERNEL, filter=spectral.CutOff(), lam=0.01)
    grid, curve = plot.fit(fit, X[:, 0], Y, ax=ax).lines[-1].get_data()
    assert curve == pytest.approx(fit.predict(grid))


def test_fit_circles_the_support_vectors(ax):
    solution = networks.svm(X, LABELS, kernel=KERNEL, C=10).solve()
    circles = plot.fit(solution, X, LABELS, ax=ax).collections[-1].get_offsets()
    assert np.array_equal(circles, X[solution.support])


def test_certificate_marks_subgradients_outside_their_interval(ax):
    problem = networks.svm(X, LABELS, kernel=KERNEL, C=10)
    assert legend(plot.certificate(problem.solve(), ax=ax)) == ["allowed", "subgradient"]
    ax.clear()
    with pytest.warns(ConvergenceWarning):
        rough = problem.solve("native", polish=False, time_limit=1e-9)
    assert "outside" in legend(plot.certificate(rough, ax=ax))[-1]


@pytest.mark.parametrize(
    ("other", "axis"), [(kernels.Gaussian(9.0), "gamma"), (kernels.Linear(), "weight")]
)
def test_weights(ax, other, axis):
    hull = kernels.Hull([KERNEL, other])
    solution = Problem(X, Y, loss=losses.Square(), kernel=hull, lam=0.01).solve()
    assert plot.weights(solution, ax=ax).get_xlabel() == axis
    drawn = ax.lines[0].get_ydata() if axis == "gamma" else [bar.get_width() for bar in ax.patches]
    assert drawn == pytest.approx(solution.kernel.weights)


def test_what_cannot_be_drawn(ax):
    wide = np.hstack([X, X])
    solution = networks.rls(wide, Y, kernel=KERNEL, lam=0.1).solve()
    with pytest.raises(InputError, match="4 columns"):
        plot.fit(solution, wide, ax=ax)
    with pytest.raises(InputError, match="no learned weights"):
        plot.weights(solution, ax=ax)


def test_path_marks_any_rule_and_leaves_no_side_blank(ax):
    noisy = Y + 0.3 * np.random.default_rng(1).normal(size=40)
    path = spectral.path(X, noisy, kernel=kernels.Laplacian(1.0), filter=spectral.Landweber())
    plot.path(path, rules={"loo": {}, "lepskii": {}, "discrepancy": {"noise": 0.3}}, ax=ax)
    marks = {line.get_label(): line.get_xdata()[0] for line in ax.lines}
    assert marks["lepskii"] == path.select("lepskii").lam
    assert marks["discrepancy"] == path.select("discrepancy", noise=0.3).lam
    seen = path.lams[path.loo < ax.get_ylim()[1]]
    assert path.lams.min() < seen.min() / 5 < ax.get_xlim()[0] < seen.min()
