import numpy as np
import pandas as pd
import pytest
from scipy.integrate import quad
from scipy.interpolate import RBFInterpolator, make_smoothing_spline

from convexreg import Problem, kernels, losses, networks, offsets
from convexreg.errors import InputError
from tests.samples import SUPERVISED, blobs, name_of, ramp, sample_for

SPLINE = {"kernel": kernels.Spline(), "offset": offsets.Polynomial(1)}


@pytest.mark.parametrize("solver", ["auto", "clarabel"])
@pytest.mark.parametrize(("origin", "unit"), [(0, 1), (2000, 50), (0, 1e-3)])
def test_cubic_spline_equals_scipys(origin, unit, solver):
    rng = np.random.default_rng(0)
    t, weights = np.sort(rng.uniform(size=40)), rng.uniform(0.5, 2, 40)
    x, y, lam = origin + unit * t, np.sin(6 * t) + 0.2 * rng.normal(size=40), 1e-5 * unit**3
    solution = networks.ls_svm(x, y, lam=lam, sample_weight=weights, **SPLINE).solve(solver)
    peer, new = (
        make_smoothing_spline(x, y, weights, lam * weights.sum()),
        np.linspace(x[0], x[-1], 200),
    )
    np.testing.assert_allclose(solution.predict(new), peer(new), atol=1e-6)
    curvature = quad(lambda at: peer(at, 2) ** 2, x[0], x[-1], points=x, limit=100)[0]
    assert solution.norm**2 == pytest.approx(curvature, rel=1e-5)
    beyond = x[-1] + unit * np.array([0.5, 3])
    np.testing.assert_allclose(
        solution.predict(beyond), peer(x[-1]) + peer(x[-1], 1) * (beyond - x[-1]), atol=1e-5
    )


def test_thin_plate_spline_equals_scipys():
    X, y = sample_for(losses.Square(), 50)
    new = 2 * blobs(30, seed=3)[0]
    peer = RBFInterpolator(X, y, smoothing=8 * np.pi * 50 * 1e-3)
    np.testing.assert_allclose(
        networks.ls_svm(X, y, lam=1e-3, **SPLINE).solve().predict(new), peer(new), atol=1e-8
    )


@pytest.mark.parametrize("columns", [1, 2])
@pytest.mark.parametrize("loss", SUPERVISED, ids=name_of)
def test_every_loss_takes_a_spline(loss, columns):
    X, y = sample_for(loss)
    problem = Problem(X[:, :columns], y, loss=loss, lam=1e-3, **SPLINE)
    solution = problem.solve()
    assert solution.objective == pytest.approx(problem.solve("clarabel").objective, rel=2e-8)
    assert problem.certify(solution.coef, solution.offset_coef).optimal


def test_semiparametric_model_on_a_frame_recovers_its_linear_terms():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "age": rng.uniform(size=200),
            "dose": rng.normal(size=200),
            "site": rng.choice(["a", "b"], 200),
        }
    )
    y = np.sin(6 * frame.age) + 2 * frame.dose + 3 * (frame.site == "b")
    offset = offsets.Polynomial(1, columns=["age", "dose"]) + offsets.Groups("site")
    solution = networks.quantile(
        frame, y, kernel=kernels.Spline().on("age"), offset=offset, lam=1e-6
    ).solve()
    *_, dose, site_a, site_b = solution.offset_coef
    assert [dose, site_b - site_a] == pytest.approx([2, 3], abs=1e-3)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"offset": offsets.Constant()}, "null space"),
        ({"offset": None}, "null space"),
        ({"offset": offsets.Basis(lambda X: X ** [0, 1], penalty=np.eye(2))}, "null space"),
        ({"X": np.ones(40)}, "distinct points"),
        ({"X": ramp()[0] ** [1, 2, 3]}, "one or two columns"),
        ({"kernel": kernels.Spline() * kernels.Gaussian(1)}, "not multiplied"),
    ],
)
def test_spline_that_is_not_well_posed_is_refused(changes, words):
    with pytest.raises(InputError, match=words):
        networks.ls_svm(**{"X": ramp()[0], "y": ramp()[1], "lam": 1, **SPLINE, **changes})
