"""Several outputs, and derivatives along several columns."""

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest

from convexreg import Function, Program, kernels, load, offsets, save
from convexreg.errors import InputError

RNG = np.random.default_rng(5)
X, NEW = RNG.uniform(-1, 1, (2, 12, 2))
Y = np.column_stack([np.sin(2 * X[:, 0]), X[:, 0] * X[:, 1], X[:, 1] + 3])
K, LAM = kernels.Gaussian(0.7), 0.05
COUPLINGS = {
    "independent": None,
    "correlated": 0.3 * np.eye(3) + 0.7,
    "singular": np.outer([1, 2, -1], [1, 2, -1]),
    "an output with no kernel": np.diag([2.0, 0.0, 1.0]),
}


def ridge(f, solver="auto", y=Y):
    return Program(cp.Minimize(cp.sum_squares(f(X) - y) + LAM * f.norm_squared)).solve(solver)


@pytest.mark.parametrize("solver", ["auto", "clarabel"])
@pytest.mark.parametrize("name", COUPLINGS)
def test_outputs_have_the_kronecker_closed_form(name, solver):
    f = Function(K, outputs=3, coupling=COUPLINGS[name])
    result = ridge(f, solver)

    B = np.eye(3) if COUPLINGS[name] is None else COUPLINGS[name]
    gram, ones = np.kron(K(X), B), np.kron(np.ones((12, 1)), np.eye(3))
    system = np.block([[gram + LAM * np.eye(36), ones], [ones.T, np.zeros((3, 3))]])
    a, intercepts = np.split(np.linalg.solve(system, np.append(Y, np.zeros(3))), [36])
    expected = (np.kron(K(NEW, X), B) @ a).reshape(12, 3) + intercepts

    fitted = result[f]
    assert result.certificate.optimal
    np.testing.assert_allclose(fitted.predict(NEW), expected, atol=1e-6)
    np.testing.assert_allclose(K(NEW, X) @ fitted.coef + fitted.offset_coef, expected, atol=1e-6)
    np.testing.assert_allclose(fitted.subgradients, 2 * (fitted.predict(X) - Y), atol=1e-6)
    assert fitted.norm**2 == pytest.approx(a @ gram @ a, rel=1e-6)


def test_outputs_share_one_gram_matrix():
    f = Function(K, outputs=3)
    first, *others = Program(cp.Minimize(cp.sum_squares(f(X) - Y) + f.norm))._routes.form.unknowns
    assert len(others) == 2 and all(each.grams is first.grams for each in others)


def test_outputs_have_a_norm_derivatives_and_integrals_and_are_saved(tmp_path):
    f = Function(K, coupling=COUPLINGS["correlated"])
    conditions = [f.norm <= 1, f.integral(0, 1) == [0, 1, 2], f.derivative(X[:2], 1)[:, 0] == 0.3]
    result = Program(cp.Minimize(cp.sum_squares(f(X) - Y)), conditions).solve()
    assert result.certificate.optimal and result[f].norm == pytest.approx(1)
    np.testing.assert_allclose(result[f].integral(0, 1), [0, 1, 2], atol=1e-7)
    np.testing.assert_allclose(result[f].derivative(X[:2], 1)[:, 0], 0.3, atol=1e-7)
    save(result[f], tmp_path / "f.model")
    assert (load(tmp_path / "f.model").predict(NEW) == result[f].predict(NEW)).all()
    assert f.outputs == 3 and "outputs=3" in repr(f) and "sites   15" in repr(result[f])


def test_gradient_and_laplacian_are_those_of_the_predictions():
    frame, f = pd.DataFrame(X, columns=["a", "b"]), Function(K, offset=offsets.Polynomial(2))
    gradient, laplacian = f.gradient(frame[["b", "a"]][:2]), f.laplacian(frame[2:4])
    cost = cp.sum_squares(f(frame) - Y[:, 0]) + LAM * f.norm_squared
    result = Program(cp.Minimize(cost), [gradient == 2 - np.eye(2), laplacian == 5]).solve()

    def moved(step):
        return result[f].predict(frame + 1e-3 * np.array(step))

    along_b = (moved([0, 1]) - moved([0, -1])) / 2e-3
    around = moved([0, 1]) + moved([0, -1]) + moved([1, 0]) + moved([-1, 0])
    np.testing.assert_allclose(along_b[:2], [1, 2], atol=1e-4)
    np.testing.assert_allclose((around - 4 * moved([0, 0]))[2:4] / 1e-6, 5, atol=1e-3)


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: Function(K, outputs=0), "outputs"),
        (lambda: Function(K, outputs=2, coupling=np.eye(3)), "each of the 2 outputs"),
        (lambda: Function(K, coupling=[[1, 2], [2, 1]]), "semidefinite"),
        (lambda: Function(K, coupling=[[1, 0.5], [0, 1]]), "symmetric"),
        (lambda: Function(kernels.Hull([K, K.on(0)]), outputs=2), "Function for each output"),
        (lambda: Function(K, outputs=2).gradient(X), "three axes"),
        (lambda: Function(K).derivative(X, [0, 1], order=9), "at most 16"),
        (
            lambda: ridge(Function(K, offset=offsets.Constant("square"), coupling=np.ones((3, 3)))),
            "add a second Function",
        ),
    ],
)
def test_bad_input_is_named(attempt, message):
    with pytest.raises(InputError, match=message):
        attempt()
