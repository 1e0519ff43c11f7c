import numpy as np

from convexreg._certify.tolerances import allowed_breach, allowed_gap, is_met, usual_spread
from convexreg._runtime.arrays import usual_size


def test_each_condition_has_its_own_allowance():
    allowed = allowed_breach(np.array([1.0, 1e9]))
    assert is_met(np.array([0.5, 0.5]), 0.0, allowed).tolist() == [False, True]


def test_an_error_only_counts_against_a_condition():
    allowed = allowed_breach(1.0)
    assert is_met(0.0, 0.0, allowed)
    assert not is_met(0.0, 1e-6, allowed)
    assert is_met(-1e-5, 1e-6, allowed)
    assert not is_met(np.nan, 0.0, allowed)


def test_a_large_constant_excuses_its_last_digits_up_to_a_ceiling():
    assert np.spacing(1e9) < allowed_breach(1.0, 1e9) < 20 * np.spacing(1e9)
    assert allowed_breach(1.0, 1e300) == 1e-5


def test_the_rounding_floor_has_a_ceiling():
    assert allowed_gap(1e-30, 1.0, 1e-8) == 1e-30
    assert allowed_gap(130.0, 1.0, 1e-8) == 1e-8
    assert allowed_gap(np.nan, 1.0, 1e-8) == allowed_gap(np.inf, np.inf, 1e-8) == 0.0


def test_a_far_value_or_a_large_constant_is_no_unit():
    assert usual_size(np.array([0.0, 0.0, 2.0, 1e9])) == 2.0
    assert usual_spread(1e12 + np.array([0.0, 1.0, 2.0, 1e9])) == 1.0
    assert usual_spread(np.full(3, 7.0)) == 7.0
    assert usual_spread(np.append(np.full(20, 7.0), 1e9)) == 7.0
    assert usual_spread(np.zeros(3)) == 0.0
