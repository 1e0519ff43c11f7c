"""Declaring a problem, and what can be asked of it."""

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from convexreg import Problem, constraints, kernels, losses, memory_budget, networks, offsets
from convexreg.errors import InputError
from tests.samples import CONIC, blobs, name_of, sample_for

X, Y = blobs(20)
GAUSSIAN = kernels.Gaussian(0.5)


def svm(**changes):
    return Problem(
        **{"X": X, "y": Y, "loss": losses.Hinge(), "kernel": GAUSSIAN, "lam": 0.01, **changes}
    )


def spoiled(array, value):
    array = np.array(array)
    array[3] = value
    return array


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"X": spoiled(X, np.nan)}, r"X\[3, 0\] is NaN"),
        ({"X": spoiled(X, np.inf)}, r"X\[3, 0\] is inf"),
        ({"X": sparse.csr_array(spoiled(X, np.nan))}, r"X\[3, 0\] is NaN"),
        ({"X": pd.DataFrame(spoiled(X, np.nan), columns=["a", "b"])}, "'a'.*NaN"),
        ({"X": spoiled(X, 1e200)}, "Rescale"),
        ({"X": X[:, :, None]}, "shape"),
        ({"X": X[:, :0]}, "shape"),
        ({"X": X[:0], "y": Y[:0]}, "no rows"),
        ({"X": X * 1j}, "real numbers"),
        ({"X": [[1, 2], [3]]}, "real numbers"),
        ({"X": pd.DataFrame({"a": X[:, 0], "b": "text"})}, "'b' holds text"),
        ({"y": spoiled(Y, np.nan)}, "NaN"),
        ({"y": Y[1:]}, "20 rows"),
        ({"y": None}, "needs y"),
        ({"y": (Y + 1) / 2}, r"labels -1 and \+1"),
        ({"y": np.where(Y > 0, "yes", "no")}, "labels"),
        ({"loss": losses.OneClass()}, "takes no y"),
        ({"loss": losses.Hinge}, "Call the class"),
        ({"loss": "hinge"}, r"losses.Hinge\(\)"),
        ({"kernel": "rbf"}, r"kernels.Gaussian\(\)"),
        ({"kernel": GAUSSIAN.on(2)}, "no column 2"),
        ({"kernel": GAUSSIAN.on("age")}, "no column 'age'"),
        ({"kernel": kernels.Precomputed()}, "square"),
        ({"kernel": kernels.Custom(lambda X, Z: -X @ Z.T)}, "negative eigenvalue"),
        ({"offset": True}, "offsets.Constant"),
        ({"constraints": ["increasing"]}, "constraints.Increasing"),
        *(({"lam": lam}, "lam must be") for lam in (-1, np.nan, np.inf, "1", True)),
        ({"lam": None}, "Give lam"),
        ({"max_norm": 1}, "not both"),
        ({"lam": None, "max_norm": -1}, "max_norm must be"),
        ({"sample_weight": spoiled(np.ones(20), -1)}, r"sample_weight\[3\].*negative"),
        ({"sample_weight": np.zeros(20)}, "zero"),
        ({"sample_weight": np.ones(3)}, "shape"),
        ({"class_weight": {0: 1}}, "class_weight"),
        ({"class_weight": {1: -1}}, "class_weight"),
        ({"class_weight": {1: 0, -1: 0}}, "class_weight"),
    ],
)
def test_bad_declaration_says_what_to_change(changes, words):
    with pytest.raises(InputError, match=words):
        svm(**changes)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda problem: problem.solve("simplex"), "no solver 'simplex'.*clarabel"),
        (lambda problem: problem.solve(None), "solver must be"),
        (lambda problem: problem.solve(tol=0), "tol must be"),
        (lambda problem: problem.solve(time_limit=-1), "time_limit must be"),
        (lambda problem: problem.solve(formulation="sdp"), "hulls"),
        (lambda problem: problem.path([1, -1]), "lam must be"),
        (lambda problem: problem.path(0.1), "list"),
        (lambda problem: problem.solve().predict(np.ones((2, 3))), "3 columns"),
        (lambda problem: problem.solve().predict([[0, np.nan]]), "NaN"),
        (lambda problem: memory_budget(0).__enter__(), "gigabytes"),
    ],
)
def test_bad_call_says_what_to_change(call, words):
    with pytest.raises(InputError, match=words):
        call(svm())


@pytest.mark.parametrize("solver", ["closed_form", "native", "clarabel"])
def test_callers_arrays_are_neither_written_nor_kept(solver):
    K, y, weights = GAUSSIAN(X), Y.copy(), np.arange(20.0)
    for array in (K, y, weights):
        array.flags.writeable = False
    problem = networks.ls_svm(K, y, kernel=kernels.Precomputed(), C=1, sample_weight=weights)
    before = problem.solve(solver).coef
    for array in (K, y, weights):
        array.flags.writeable = True
        array[:] = 1.0
    np.testing.assert_array_equal(problem.solve(solver).coef, before)


@pytest.mark.parametrize(
    "kind",
    [np.ndarray.tolist, np.asfortranarray, sparse.csr_matrix, sparse.coo_array, pd.DataFrame],
)
def test_every_kind_of_table_gives_one_answer(kind):
    found = svm(X=kind(X), kernel=kernels.Gaussian()).solve().predict(kind(X + 1))
    np.testing.assert_allclose(
        found, svm(kernel=kernels.Gaussian()).solve().predict(X + 1), atol=1e-9
    )


def test_frame_is_matched_by_name_and_precomputed_by_position():
    expected, frame = svm().solve().predict(X + 1), pd.DataFrame(X, columns=["a", "b"])
    np.testing.assert_allclose(
        svm(X=frame).solve().predict(frame[["b", "a"]] + 1), expected, atol=1e-9
    )
    given = svm(X=GAUSSIAN(X), kernel=kernels.Precomputed()).solve()
    np.testing.assert_allclose(given.predict(GAUSSIAN(X + 1, X)), expected, atol=1e-9)


@pytest.mark.parametrize(
    ("problem", "parts"),
    [
        (
            svm(),
            [
                "(1/n) Σ max(0, 1 − y_i·u_i) + lam·‖f‖²",
                "f(x_i) + b",
                "Gaussian(gamma=0.5)",
                "C = 2.5",
            ],
        ),
        (svm(offset=offsets.Constant("square"), sample_weight=np.arange(20)), ["Σ q_i·", "lam·b²"]),
        (svm(lam=None, max_norm=2), ["‖f‖ ≤ 2"]),
        (networks.svdd(X, kernel=GAUSSIAN), ["lam·b", "K(x_i, x_i)/4"]),
    ],
)
def test_problem_prints_as_its_formula(problem, parts):
    assert [part for part in parts if part not in str(problem)] == []


@pytest.mark.parametrize(
    "loss",
    [losses.Square(), losses.Hinge(), losses.Logistic(), losses.Pinball([0.2, 0.8])],
    ids=name_of,
)
def test_path_equals_separate_solves_in_the_order_given(loss):
    X, y = sample_for(loss, 50)
    lams = [1e-2, 1.0, 1e-4, 1e-2, 1e-3]
    for lam, solution in zip(lams, svm(X=X, y=y, loss=loss).path(lams), strict=True):
        assert solution.lam == lam and solution.certificate.optimal
        alone = svm(X=X, y=y, loss=loss, lam=lam).solve()
        np.testing.assert_allclose(solution.predict(X), alone.predict(X), atol=1e-6)


def test_progress_goes_to_standard_error_and_only_when_wanted(capsys):
    svm().solve()
    capsys.readouterr()  # The first solve ever says that it compiles.
    svm().solve()
    assert capsys.readouterr() == ("", "")
    svm().solve(progress=True)
    printed = capsys.readouterr()
    assert printed.err and not printed.out


def test_solver_names_take_any_case():
    assert svm().solve("Clarabel").solver == "clarabel"


def test_compare_sets_every_solver_beside_the_closed_form():
    comparison = svm(loss=losses.Square()).compare()
    rows = {row.solver: row for row in comparison.rows}
    assert rows["closed_form"].distance == 0
    for name in ["native", *CONIC]:
        assert rows[name].objective == pytest.approx(rows["closed_form"].objective, rel=1e-8)
        assert (
            rows[name].distance < 1e-3 and rows[name].relative_gap < 1e-6 and rows[name].seconds > 0
        )
        assert name in repr(comparison)


def test_compare_gives_the_reason_of_a_solver_that_declines():
    rows = {row.solver: row for row in svm(loss=losses.Logistic()).compare().rows}
    assert "cones" in rows["osqp"].reason and np.isnan(rows["osqp"].objective)
    assert rows["native"].reason is None


@pytest.mark.parametrize("shapes", [[], [constraints.Increasing(0)]], ids=["free", "increasing"])
def test_cvxpy_problem_comes_back_as_a_certified_solution(shapes):
    problem = svm(X=X[:, :1], loss=losses.SquaredHinge(), constraints=shapes)
    handed, best = problem.to_cvxpy(), problem.solve()
    assert isinstance(handed.problem, cp.Problem)
    assert handed.problem.solve(solver="CLARABEL") / 20 == pytest.approx(best.objective, rel=1e-6)
    np.testing.assert_allclose(handed.fitted.value, best.predict(X[:, :1]), atol=1e-3)
    assert handed.solution().certificate.optimal


@pytest.mark.parametrize("solved_first", [False, True])
def test_cvxpy_problem_with_added_constraints_is_refused(solved_first):
    handed = svm().to_cvxpy()
    if solved_first:
        handed.problem.solve(solver="CLARABEL")
    changed = cp.Problem(
        handed.problem.objective, [*handed.problem.constraints, handed.fitted >= 0]
    )
    changed.solve(solver="CLARABEL")
    with pytest.raises(InputError, match=r"constraints\.At"):
        handed.solution()
    handed.problem = changed
    with pytest.raises(InputError, match=r"constraints\.At"):
        handed.solution()


def test_compare_has_a_row_for_the_closed_form_and_under_a_hull_for_alternating():
    fixed = {row.solver: row for row in svm().compare().rows}
    assert "square loss" in fixed["closed_form"].reason and "alternating" not in fixed
    hull = svm(loss=losses.Square(), kernel=kernels.Hull([GAUSSIAN, kernels.Linear()]))
    rows = {row.solver: row for row in hull.compare().rows}
    assert "fixed kernel" in rows["closed_form"].reason
    assert rows["alternating"].objective == pytest.approx(rows["native"].objective, rel=2e-6)


def test_cvxpy_problem_prints_its_size_and_status():
    handed = svm().to_cvxpy()
    assert "unsolved" in repr(handed) and len(repr(handed)) < 200
    handed.problem.solve(solver="CLARABEL")
    assert "optimal" in repr(handed)


def test_offset_alone_has_no_kernel_and_no_lam_beside_a_column_of_text():
    frame = pd.DataFrame({"x": X[:, 0], "site": np.resize(["a", "b", "c"], len(X))})
    problem = svm(
        X=frame, loss=losses.Square(), kernel=None, lam=None, offset=offsets.Groups("site")
    )
    solution = problem.solve()
    assert solution.kernel is None and not solution.support.size and solution.certificate.optimal
    assert solution.lam == 0.0
    assert problem.path([0.5])[0].lam == svm(kernel=None, lam=0.5).solve().lam == 0.5


def test_arrays_of_a_solution_are_read_only():
    solution = svm(constraints=[constraints.Bounded(upper=0.5)]).solve()
    arrays = solution.coef, solution.offset_coef, solution.subgradients, solution.support
    for array in (*arrays, *solution.multipliers):
        with pytest.raises(ValueError, match="read-only"):
            array[0] = 1
