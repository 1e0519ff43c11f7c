"""General source conditions, and the smaller results."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from convexreg import bounds, losses, spectral
from convexreg.errors import InputError
from convexreg.spectral import CutOff, IteratedTikhonov, Landweber, NuMethod, Tikhonov
from convexreg.spectral.sources import IndexFunction

FILTERS = [Tikhonov(), IteratedTikhonov(2), CutOff(), Landweber(), NuMethod(2)]


def logarithmic(t):
    return 1 / np.log(np.e / t)


def wavy(t):
    return t + np.sin(20 * t) / 20


def order(filter, norm, **source):
    """The power of lam at which the bound falls, with so many rows that only the bias is left."""
    high, low = (
        bounds.filter_error(filter, 10**40, lam=lam, source_norm=1, norm=norm, **source).value
        for lam in (1 / 400, 1 / 1600)
    )
    return math.log(high / low, 4)


@pytest.mark.parametrize(
    ("filter", "in_l2", "in_rkhs"),
    [(CutOff(), 3, 2.5), (Landweber(), 3, 2.5), (Tikhonov(), 1, 1), (NuMethod(2), 2, 2)],
    ids=str,
)
@pytest.mark.parametrize("source", [{"smoothness": 3}, {"source": lambda t: t**2.5}], ids=list)
def test_only_the_filter_saturates(filter, in_l2, in_rkhs, source):
    assert order(filter, "L2", **source) == pytest.approx(in_l2, abs=0.03)
    assert order(filter, "rkhs", **source) == pytest.approx(in_rkhs, abs=0.03)


@settings(derandomize=True, deadline=None, max_examples=8)
@given(st.sampled_from(FILTERS), st.floats(0.6, 4), st.floats(0.5, 3), st.integers(2, 14))
def test_a_power_is_a_smoothness(filter, r, kappa, digits):
    n, sources = 10**digits, [{"smoothness": r}, {"source": lambda t: t ** (r - 0.5)}]
    for norm in ("L2", "rkhs"):
        known = {"kappa": kappa, "norm": norm}
        errors = [
            bounds.filter_error(filter, n, lam=0.1, source_norm=2, **known, **s) for s in sources
        ]
        assert errors[1].value == pytest.approx(errors[0].value, rel=0.01)
        first, second = (bounds.a_priori(filter, n, **known, **s) for s in sources)
        if first.lam < kappa**2 / 2:
            assert (second.lam, second.exponent) == pytest.approx((first.lam, first.exponent))
    assert "estimate" in repr(errors[1]) and "estimate" not in repr(errors[0])


@pytest.mark.parametrize("phi", [np.sqrt, logarithmic, wavy, np.square])
def test_the_modulus_bounds_the_change_of_an_operator(phi):
    rng, w, seen = np.random.default_rng(0), IndexFunction(phi, 1.0).modulus(0.01), []

    def apply(A):
        z, U = np.linalg.eigh(A)
        return U * phi(z.clip(1e-300, 1)) @ U.T

    for z in [[0, 0], [0.99, 0.99], *rng.uniform(0, 0.99, (200, 2))]:
        v = rng.normal(size=2)
        change = apply(np.diag(z) + 0.01 * np.outer(v, v) / (v @ v)) - apply(np.diag(z) * 1.0)
        seen.append(np.linalg.norm(change, 2))
    assert 0.97 * w < max(seen) <= w * (1 + 1e-6)  # w comes from a grid.


@pytest.mark.parametrize("filter", FILTERS, ids=repr)
@pytest.mark.parametrize("phi", [logarithmic, wavy, np.square])
def test_the_bound_holds_and_the_worst_target_comes_near_it(filter, phi):
    """Sixty equally likely points, whose covariance has the eigenvalues z."""
    rng, n, lam, z = np.random.default_rng(0), 10**12, 1 / 49, np.geomspace(1e-4, 0.1, 30)
    z[-1] = 1.0  # A constant eigenfunction, whose eigenvalue is near κ².
    functions = np.linalg.qr(np.column_stack([np.ones(60), rng.normal(size=(60, 29))]))[0]
    features = functions[:, ::-1] * np.sqrt(60 * z)
    features /= np.linalg.norm(features, axis=1).max()
    z = (features**2).mean(axis=0)
    seen, U = np.linalg.eigh(features.T * rng.multinomial(n, np.ones(60) / 60) @ features / n)
    error = U * (1 - seen * filter(seen, lam)) @ U.T * phi(z)
    for norm, metric in (("rkhs", 1.0), ("L2", np.sqrt(z)[:, None])):
        known = {"source": phi, "source_norm": 1, "noise": 0, "norm": norm, "theorem": 4}
        bound = bounds.filter_error(filter, n, lam=lam, **known).value
        assert bound / 12 < np.linalg.norm(metric * error, 2) <= bound


@pytest.mark.parametrize(
    "phi", [logarithmic, lambda t: 3 * math.sqrt(t), lambda t: t / (1 + t), lambda t: t**20]
)
def test_theorem_5(phi):
    lam = bounds.a_priori(CutOff(), 10**6, source=phi).lam
    assert lam * phi(lam) == pytest.approx(1e-3)


def test_a_source_that_no_qualification_covers_is_met_by_the_filters_own_bias():
    sharp, soft = (
        bounds.a_priori(each, 10**12, source=lambda t: np.exp(-1 / t)).lam
        for each in (CutOff(), Landweber())
    )
    assert sharp * math.exp(-1 / sharp) == pytest.approx(1e-6)
    assert soft * math.exp(-2 / math.sqrt(soft)) == pytest.approx(1e-6, rel=0.02)


@pytest.mark.parametrize(
    ("filter", "phi", "covers", "in_l2"),
    [
        (Tikhonov(), np.sqrt, True, True),
        (Tikhonov(), logarithmic, True, True),
        (Tikhonov(), lambda t: 1 - math.exp(-t), True, False),
        (Tikhonov(), lambda t: t * np.log(np.e / t), True, False),
        (Tikhonov(), lambda t: t * logarithmic(t), False, False),
        (Landweber(), lambda t: t**7, True, True),
        (Landweber(), lambda t: np.exp(-1 / t), False, False),
    ],
)
def test_definition_6(filter, phi, covers, in_l2):
    found = spectral.check_filter(filter, source=phi)
    assert (found.covers, found.covers_in_l2) == (covers, in_l2)
    assert ("saturates" in repr(found)) == (not in_l2)


def test_the_covering_constant():
    # t/φ(t) = 1/(1 + t) falls by half.
    found = spectral.check_filter(Tikhonov(), source=lambda t: t + t**2)
    assert found.covering_constant == pytest.approx(0.5)


@pytest.mark.parametrize(
    "phi",
    [lambda t: 1 + t, lambda t: -t, lambda t: 0, lambda t: np.sin(4 * t), lambda t: 1 / t, 2.0,
     lambda t: np.expm1(t) / t, lambda t: [t, t], lambda t: t + 1e-3, lambda t: 1 / math.log(1 / t),
     lambda t: t * math.sqrt(0.5 - t)],
)  # fmt: skip
def test_what_is_no_index_function_is_refused(phi):
    for call in (
        lambda: bounds.filter_error(CutOff(), 100, lam=0.1, source=phi, source_norm=1),
        lambda: bounds.a_priori(CutOff(), 100, source=phi),
        lambda: spectral.check_filter(CutOff(), source=phi),
    ):
        with pytest.raises(InputError, match="source must"):
            call()


@pytest.mark.parametrize("filter", FILTERS, ids=str)
def test_a_smoother_target_never_has_a_larger_bias(filter):
    given = {"lam": 1e-3, "source_norm": 1, "theorem": 6, "lipschitz": 3}
    smooth, smoother = (
        bounds.filter_error(filter, 10**40, smoothness=r, **given) for r in (3, 1e3)
    )
    assert smoother.value <= smooth.value


def test_corollary_6_meets_the_condition_of_theorem_7():
    rate = bounds.a_priori(Tikhonov(), 10_000, smoothness=0.3)
    assert (rate.source, rate.lam) == ("Corollary 6", pytest.approx(0.124, abs=1e-3))
    known = {"smoothness": 0.3, "kappa": 3, "eta": 0.2}
    lam = bounds.a_priori(Tikhonov(), 777, **known).lam
    assert bounds.filter_error(Tikhonov(), 777, lam=lam, source_norm=1, theorem=7, **known).note


def test_rates_worked_by_hand():
    for filter, r, exponent in [
        (Tikhonov(), 1, 1 / 6),
        (Tikhonov(), 9, 1 / 4),
        (CutOff(), 3, 5 / 14),
    ]:
        rate = bounds.a_priori(filter, 100, smoothness=r, norm="rkhs")
        assert rate.exponent == pytest.approx(exponent)
    best = bounds.minimax_rate(1, 2, n=32)
    assert (best.exponent, best.lam) == pytest.approx((0.4, 0.25)) and "Ω" in repr(best)
    # 2s/(2p + 8s + ps), and α/(3α + 1).
    first = bounds.gaussian_rate(losses.Square(), 100, sobolev=2, dimension=3)
    second = bounds.gaussian_rate(losses.Hinge(), 100, geometric_noise=2)
    assert (first.exponent, second.exponent) == pytest.approx((4 / 28, 2 / 7))


def test_corollary_1_adds_half_of_theorem_2():
    ball = {"max_norm": 1, "log_covering": lambda radius: 3.0}
    excess, risk = (bounds.erm(losses.Hinge(), 10**4, **ball, training_loss=t) for t in (None, 0.2))
    assert risk.value == pytest.approx(0.2 + excess.value / 2)


def test_the_deviation_of_the_noise():
    # K = 1, and the noise is ±1 in one row out of a hundred.
    counts = np.random.default_rng(0).multinomial(10**4, [0.005, 0.005, 0.99], 2000)
    means = abs(counts[:, 0] - counts[:, 1]) / 10**4
    bound = bounds.mean_deviation(10**4, noise=1, noise_std=0.1, eta=0.1).value
    assert bound == pytest.approx(2 * 0.0011 * math.log(20))
    assert np.mean(means > bound) <= 0.1 < np.mean(means > bound / 5)


def test_a_bound_says_where_it_departs_from_print():
    known = {"lam": 0.2, "smoothness": 1, "source_norm": 1}
    for theorem, word in [(4, "own"), (6, "4√2"), (7, "ln(4/η)")]:
        assert word in bounds.filter_error(Tikhonov(), 10**4, theorem=theorem, **known).note
    assert "not as printed" not in repr(bounds.covariance_deviation(10))


def test_bad_input():
    for call, message in [
        (lambda: bounds.a_priori(CutOff(), 9), "smoothness"),
        (lambda: bounds.a_priori(CutOff(), 9, smoothness=1, source=np.sqrt), "not both"),
        (lambda: bounds.a_priori(CutOff(), 9, smoothness=0.5, norm="rkhs"), "above ½"),
        (lambda: bounds.minimax_rate(1, 1), "decay above 1"),
        (lambda: bounds.gaussian_rate(losses.Hinge(), 9, sobolev=1, dimension=1), "geometric"),
        (lambda: bounds.gaussian_rate(losses.Square(), 9, sobolev=1), "dimension"),
    ]:
        with pytest.raises(InputError, match=message):
            call()
