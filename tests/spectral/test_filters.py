import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import eval_jacobi

from convexreg.errors import InputError
from convexreg.spectral import (
    Custom,
    CutOff,
    IteratedTikhonov,
    Landweber,
    NuMethod,
    Tikhonov,
    check_filter,
)

Z = np.geomspace(1e-4, 1, 200)
BUILT_IN = [Tikhonov(), IteratedTikhonov(3), CutOff(), Landweber(), Landweber(0.5)]
BUILT_IN += [NuMethod(0.5), NuMethod(1), NuMethod(2)]


def test_values_worked_by_hand():
    assert Tikhonov()([0, 0.3], 0.2) == pytest.approx([5, 2])
    assert IteratedTikhonov(2)([0, 0.2], 0.2) == pytest.approx([10, 3.75])
    assert CutOff()([0, 0.1, 0.2, 0.5], 0.2) == pytest.approx([0, 0, 5, 2])
    assert Landweber()([0, 0.5, 1], 1 / 3) == pytest.approx([3, 1.75, 1])


@pytest.mark.parametrize("decay", [0, 0.3, 0.9])
def test_landweber_is_its_product(decay):
    rates = np.arange(1.0, 41) ** -decay
    expected = (1 - np.prod(1 - np.outer(rates, Z), axis=0)) / Z
    assert Landweber(decay)(Z, 1 / rates.sum()) == pytest.approx(expected, rel=1e-10)


@pytest.mark.parametrize("nu", [0.25, 0.5, 1, 2.5])
@pytest.mark.parametrize("steps", [1, 2, 30])
def test_nu_method_is_a_jacobi_polynomial(nu, steps):
    jacobi = eval_jacobi(steps, 2 * nu - 0.5, -0.5, 1 - 2 * np.append(Z, 0))
    assert 1 - Z * NuMethod(nu)(Z, steps**-2) == pytest.approx(jacobi[:-1] / jacobi[-1], abs=1e-11)


@pytest.mark.parametrize("filter", BUILT_IN, ids=repr)
def test_measured_constants_respect_the_stated_ones(filter):
    measured = check_filter(filter)
    assert measured.qualification == filter.qualification
    assert filter.B / 2 <= measured.B * 1.001 <= filter.B * 1.001001
    assert filter.D / 2 <= measured.D * 1.001 <= filter.D * 1.001001
    assert all(value <= filter.gamma(p) * (1 + 1e-4) for p, value in measured.gamma.items())


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.floats(0.1, 4), st.integers(1, 200), st.floats(0, 1))
def test_nu_method_meets_definition_5(nu, steps, share):
    filter, lam, p = NuMethod(nu), steps**-2, share * nu
    g = filter(Z, lam)
    assert abs(g).max() <= filter.B / lam and abs(Z * g).max() <= filter.D
    assert (abs(1 - Z * g) * Z**p).max() <= filter.gamma(p) * lam**p + 1e-13


def test_a_custom_filter_has_measured_constants():
    flow = Custom(lambda z, lam: -np.expm1(-z / lam) / z)
    assert (flow.B, flow.D, flow.qualification) == pytest.approx((1, 1, math.inf), rel=1e-4)
    assert flow.gamma(1) == pytest.approx(1 / math.e, rel=1e-3)
    assert Custom(lambda z, lam: z / (z**2 + lam**2)).qualification == 2
    assert Tikhonov().gamma(1.5) == math.inf


@pytest.mark.parametrize(
    "g",
    [
        lambda z, lam: 1 / z,
        lambda z, lam: 0 * z,
        lambda z, lam: 0.5 / (z + lam),
        lambda z, lam: 1 / (z + lam**2),
        lambda z, lam: 1 / (z + lam**0.5),
        lambda z, lam: 1 / lam + 0 * z,
        lambda z, lam: (z > lam**0.5) / z,
    ],
)
def test_what_is_no_regularization_is_rejected(g):
    with pytest.raises(InputError, match="no regularization"):
        check_filter(Custom(g))


@pytest.mark.parametrize(
    "make",
    [
        lambda: Landweber(1),
        lambda: NuMethod(0),
        lambda: IteratedTikhonov(1.5),
        lambda: Custom(3),
        lambda: check_filter(Tikhonov),
        lambda: Custom(lambda z, lam: 1.0)(Z, 0.1),
        lambda: Custom(lambda z, lam: np.log(z - 0.5))(Z, 0.1),
    ],
)
def test_bad_filters(make):
    with pytest.raises(InputError):
        make()
