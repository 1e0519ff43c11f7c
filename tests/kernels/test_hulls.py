"""The hulls as declarations: their defaults, their members, and their bound on v'Kv."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from scipy.optimize import minimize_scalar
from scipy.spatial.distance import cdist

from convexreg import Problem, constraints, kernels, losses, offsets
from convexreg._data.schema import Sample
from convexreg._formulas.partials import Partial
from convexreg._gram.sites import Sites
from convexreg._hulls.hull_form import HullForm
from convexreg._hulls.mixture import Mixture, grams, products
from convexreg.errors import InputError
from convexreg.kernels import Gaussian, GaussianHull, Hull, Linear, TaskHull

RNG = np.random.default_rng(0)
X = RNG.normal(size=(30, 2))
Y = np.sin(2 * X[:, 0]) + X[:, 1]
TASKS = np.column_stack([X, np.arange(30) % 3])


def problem(kernel, X=X, **more):
    return Problem(X, Y, loss=losses.Square(), kernel=kernel, lam=0.03, **more)


def true_maximum(height, low, high):
    places = np.linspace(np.log(low), np.log(high), 80)
    values = [height(np.exp(s)) for s in places]
    best = int(np.argmax(values))
    around = places[max(best - 1, 0)], places[min(best + 1, 79)]
    found = minimize_scalar(lambda s: -height(np.exp(s)), bounds=around, options={"xatol": 1e-9})
    return max(values[best], -found.fun)


@settings(max_examples=15, derandomize=True, deadline=None)
@given(st.integers(0, 10**6), st.sampled_from([1, 2, 9]), st.sampled_from([1e-2, 1e-6, 1e-10]))
def test_the_continuums_bound_is_above_every_width_and_tight(seed, width, accuracy):
    rng = np.random.default_rng(seed)
    points = rng.normal(size=(12, width)).round(1) * 10 ** rng.uniform(-1, 1)
    v, squares = rng.normal(size=(12, 2)), cdist(points, points, "sqeuclidean")
    truth = true_maximum(lambda gamma: np.sum(v * (np.exp(-gamma * squares) @ v)), 1e-3, 1e3)
    bound = HullForm.of(GaussianHull(1e-3, 1e3)).largest_alignment([Sites(points)], v, accuracy)
    assert truth <= bound <= truth + accuracy + 1e-9 * truth


def test_the_bound_on_a_peak_worked_by_hand():
    # v = (1, 1, −1) at 0, 0.5 and 2 with t = exp(−gamma / 4): h = 3 + 2·(t − t⁹ − t¹⁶).
    t = np.linspace(0, 1, 2_000_001)
    truth = 3 + 2 * (t - t**9 - t**16).max()
    sites, v = [Sites(np.array([[0.0], [0.5], [2.0]]))], np.array([[1.0], [1.0], [-1.0]])
    assert (
        truth
        <= HullForm.of(GaussianHull(0.01, 100)).largest_alignment(sites, v, 1e-9)
        <= truth + 2e-9
    )
    assert (
        HullForm.of(GaussianHull(0.01, 100).grid(20)).largest_alignment(sites, v, 1e-9)
        < truth - 1e-5
    )


@pytest.mark.parametrize("order", [1, 2])
def test_the_continuums_bound_covers_derivatives(order):
    sites = [Sites(X[:6]), Sites(X[6:9], Partial(0, order)), Sites(X[9:11], Partial(1, 1))]
    v = np.random.default_rng(order).normal(size=(11, 1)) * np.repeat([1, 0.02], [6, 5])[:, None]

    def height(gamma):
        K = np.block([[left.gram(Gaussian(gamma), right) for right in sites] for left in sites])
        return (v.T @ K @ v).item()

    truth = true_maximum(height, 0.01, 5)
    assert (
        truth
        <= HullForm.of(GaussianHull(0.01, 5)).largest_alignment(sites, v, 1e-8)
        <= truth + 1e-8
    )


@pytest.mark.parametrize("width", [2, 9])
@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_shared_distances_agree_with_each_kernel_alone(width, convert):
    rng = np.random.default_rng(width)
    points, v = rng.normal(size=(260, width)) + 3, rng.normal(size=(260, 2))
    points[-5:] = points[:5] + 1e-5
    gammas, squares = [0.1, 1e9], cdist(points, points, "sqeuclidean")
    listed = Gaussian(0.1), 2 * Gaussian(1e9), Linear(), Gaussian(0.1).on([0])
    grams = [np.exp(-gammas[0] * squares), 2 * np.exp(-gammas[1] * squares), points @ points.T]
    grams.append(np.exp(-0.1 * (points[:, :1] - points[:, 0]) ** 2))
    given, weights = convert(points), np.array([0.1, 0.2, 0.3, 0.4])
    assert products(listed, [Sites(given)], v) == pytest.approx(np.array(grams) @ v, abs=1e-10)
    mixed, truth = Mixture(listed, weights), np.tensordot(weights, grams, 1)
    assert np.abs(mixed.gram(given, given) - truth).max() < 1e-12
    assert np.abs(mixed.gram(given[:7], given) - truth[:7]).max() < 1e-12


def test_learned_members_keep_the_kernel_contract():
    for hull, inputs in [(Hull([Linear(), Gaussian(1)]), X), (TaskHull(Linear(), task=2), TASKS)]:
        kernels.check_kernel(problem(hull, inputs).solve().kernel, inputs)


def test_the_default_interval_comes_from_distances_and_treats_weights_as_rows():
    points = np.array([[0.0], [1.0], [3.0]])
    bound = GaussianHull().bound_to(Sample.unweighted(points))
    assert (bound.low, bound.high) == pytest.approx((0.1 / (28 / 9), 1.0))
    counts = np.random.default_rng(1).integers(0, 4, 30)
    weighted = problem(GaussianHull().grid(3), sample_weight=counts).solve()
    repeated = Problem(
        X.repeat(counts, 0),
        Y.repeat(counts),
        loss=losses.Square(),
        kernel=GaussianHull().grid(3),
        lam=0.03,
    ).solve()
    gammas = [[k.gamma for k in each.kernel.components] for each in (weighted, repeated)]
    assert gammas[0] == pytest.approx(gammas[1], rel=1e-12)
    assert weighted.predict(X) == pytest.approx(repeated.predict(X), abs=1e-7)


def test_a_grid_is_even_in_the_logarithm():
    assert [k.gamma for k in GaussianHull(0.1, 10).grid(3).kernels] == pytest.approx([0.1, 1, 10])


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: Hull([]), "one or more"),
        (lambda: Hull(Linear()), "list"),
        (lambda: Hull([Linear]), "Call the class"),
        (lambda: Hull([0.5]), "Each member"),
        (lambda: GaussianHull(2, 1), "low ≤ high"),
        (lambda: GaussianHull(0, 1), "positive"),
        (lambda: GaussianHull(1, np.inf), "finite"),
        (lambda: GaussianHull().grid(0), "whole number"),
        (lambda: TaskHull("linear", task=0), "kernel of a TaskHull"),
        (lambda: problem(TaskHull(Linear(), task=5)), "no column 5"),
        (lambda: problem(TaskHull(Linear().on([0, 2]), task=2), TASKS), "reads the column"),
        (lambda: problem(Hull([Linear(), kernels.Custom(lambda a, b: -a @ b.T)])), "semidefinite"),
        (lambda: problem(Hull([Linear(), kernels.Spline()])), "null space"),
        (
            lambda: problem(TaskHull(Linear(), task=2), TASKS, constraints=[constraints.Convex(2)]),
            "holds tasks",
        ),
    ],
)
def test_bad_declarations_are_refused(make, words):
    with pytest.raises(InputError, match=words):
        make()


@pytest.mark.parametrize("hull", [Hull([Gaussian(0.1), Gaussian(3.0)]), GaussianHull(0.1, 3.0)])
def test_certify_takes_members_and_refuses_others(hull):
    declared, own = problem(hull), 0.3 * Gaussian(0.1) + 0.7 * Gaussian(3)
    best, fixed = declared.solve(), problem(own).solve()
    assert declared.certify(best.coef, best.offset_coef, kernel=best.kernel).optimal
    graded = declared.certify(fixed.coef, fixed.offset_coef, kernel=own)
    assert not graded.optimal
    assert graded.primal == pytest.approx(fixed.objective, rel=1e-12)
    assert graded.dual <= best.objective < graded.primal
    for other in (Gaussian(4.0), 2 * Gaussian(0.1), 0.5 * Gaussian(0.1) + 0.5 * Linear()):
        with pytest.raises(InputError, match="not a member"):
            declared.certify(fixed.coef, fixed.offset_coef, kernel=other)


def test_members_are_recognized_through_sums_and_given_matrices():
    first, second, rows = kernels.Lookup(X @ X.T), kernels.Lookup(Gaussian(1)(X)), np.arange(30)
    hull, sample = Hull([first + second, 2 * second]), Sample.unweighted(rows)
    own = 0.25 * kernels.Lookup(X @ X.T) + 1.75 * second
    assert HullForm.of(hull.bound_to(sample)).as_member(own, sample).weights == pytest.approx(
        [0.25, 0.75]
    )


def test_a_task_matrix_must_be_semidefinite_with_trace_at_most_one():
    declared = problem(TaskHull(Linear(), task=2), TASKS)
    best = declared.solve()
    assert declared.certify(best.coef, best.offset_coef, kernel=best.kernel).optimal
    for matrix in (np.eye(3), np.diag([1.0, 0.5, -0.5])):
        with pytest.raises(InputError, match="not a member"):
            declared.objective(
                best.coef, best.offset_coef, kernel=replace(best.kernel, task_matrix=matrix)
            )


def test_tasks_may_be_text_and_an_unseen_one_is_refused():
    frame = pd.DataFrame(
        {"site": np.array(["c", "a", "b"])[np.arange(30) % 3], "u": X[:, 0], "v": X[:, 1]}
    )
    by_name = problem(TaskHull(Linear(), task="site"), frame, offset=offsets.Groups("site")).solve()
    by_number = problem(TaskHull(Linear(), task=2), TASKS, offset=offsets.Groups(2)).solve()
    assert by_name.kernel.tasks == ("a", "b", "c")
    assert by_name.predict(frame) == pytest.approx(by_number.predict(TASKS), abs=1e-5)
    some = frame["site"].to_numpy() == "c"
    assert by_name.kernel(frame[some]) == pytest.approx(by_name.kernel(frame)[some][:, some])
    with pytest.raises(InputError, match="task 7"):
        problem(TaskHull(Linear(), task=2), TASKS).solve().predict([[0.0, 0.0, 7.0]])


@pytest.mark.parametrize("rows", [1, 30, 720])
def test_gram_matrices_that_share_distances_are_each_kernels_own(rows):
    points = np.random.default_rng(0).normal(size=(rows, 8))
    listed = [3 * kernels.Gaussian(0.1), kernels.Laplacian(0.5).on([1, 2]), kernels.Linear()]
    listed += [kernels.Gaussian(gamma) for gamma in (0.01, 1.0, 1e3)]
    expected = [kernel(points) for kernel in listed]
    np.testing.assert_allclose(grams(listed, points), expected, rtol=1e-12, atol=1e-14)
