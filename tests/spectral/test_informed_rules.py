"""The rules that are told the noise or the smoothness."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from convexreg import bounds, kernels, offsets, spectral
from convexreg.errors import ConvergenceWarning, InputError
from convexreg.spectral import CutOff, Landweber, Tikhonov

RNG = np.random.default_rng(0)
X, MORE = RNG.uniform(-1, 1, (60, 2)), RNG.uniform(-2, 2, (90, 2))
Y = np.sin(3 * X[:, 0]) + 0.3 * RNG.normal(size=60)
KERNEL = 2 * kernels.Gaussian(2.0)


def dimension(K, lam):
    centring = np.eye(len(K)) - 1 / len(K)
    A = centring @ K @ centring / len(K)
    return np.linalg.solve(A + lam * np.eye(len(K)), A).trace()


@pytest.mark.parametrize("filter", [Tikhonov(), Landweber(), CutOff()], ids=repr)
def test_discrepancy_takes_the_largest_lam_that_fits_to_the_noise(filter):
    lams, w = np.random.default_rng(1).permutation(np.geomspace(1e-6, 1, 25)), 1 + np.arange(60) % 3
    path = spectral.path(X, Y, kernel=KERNEL, filter=filter, lams=lams, sample_weight=w)
    close = [f.lam for f in path if np.average((f.predict(X) - Y) ** 2, weights=w) <= 0.09]
    assert path.select("discrepancy", noise=0.3).lam == max(close)
    with pytest.warns(ConvergenceWarning, match="smallest"):
        path.select("discrepancy", noise=0)


@pytest.mark.parametrize(("filter", "r"), [(Tikhonov(), 1), (CutOff(), 2)], ids=repr)
@pytest.mark.parametrize("more", [None, MORE, sparse.csr_array(MORE)], ids=type)
def test_effective_dimension_solves_its_equation(filter, r, more):
    path = spectral.path(X, Y, kernel=KERNEL, filter=filter)
    fit = path.select("effective_dimension", smoothness=2, unlabelled=more)
    K = KERNEL(X if more is None else np.vstack([X, MORE]))
    assert dimension(K, fit.lam) == pytest.approx(60 * (fit.lam / 2) ** (2 * r))
    assert fit.coef == pytest.approx(
        spectral.fit(X, Y, kernel=KERNEL, filter=filter, lam=fit.lam).coef
    )


@pytest.mark.parametrize("kernel", [kernels.Gaussian(), kernels.Nystrom(KERNEL, 20)], ids=repr)
def test_the_training_rows_again_add_nothing(kernel):
    frame = pd.DataFrame(
        {"a": X[:, 0], "b": X[:, 1], "group": np.array(["u", "v"])[np.arange(60) % 2]}
    )
    path = spectral.path(frame, Y, kernel=kernel, filter=Tikhonov(), offset=offsets.Groups("group"))
    again = path.select("effective_dimension", unlabelled=frame.iloc[:, ::-1])
    assert again.lam == pytest.approx(path.select("effective_dimension").lam)


def test_the_a_priori_rule_is_that_of_the_bounds():
    fit = spectral.path(X, Y, kernel=KERNEL, filter=Tikhonov()).select("a_priori", smoothness=0.3)
    assert fit.lam == pytest.approx(
        bounds.a_priori(Tikhonov(), 60, smoothness=0.3, kappa=2**0.5).lam
    )


def test_a_kernel_with_nothing_to_fit():
    path = spectral.path([1.0, 1.0], [3.0, 5.0], kernel=KERNEL, filter=Tikhonov())
    assert path.select("effective_dimension").predict([0.0]) == pytest.approx([4])


def test_bad_options():
    path = spectral.path(KERNEL(X), Y, kernel=kernels.Precomputed(), filter=Tikhonov())
    with pytest.raises(InputError, match="needs noise"):
        path.select("discrepancy")
    with pytest.raises(InputError, match="Lookup"):
        path.select("effective_dimension", unlabelled=KERNEL(X))
