"""Shapes are frozen values."""

from functools import partial

import numpy as np
import pytest

from convexreg import kernels, networks
from convexreg.constraints import Bounded, Increasing, NonCrossing
from tests.samples import ramp


@pytest.mark.parametrize("shape", [partial(Increasing, 0), partial(Bounded, 0.0), NonCrossing])
def test_shape_keeps_its_own_copy_of_over(shape):
    ends, rows, array = [0, 1], [[0.0], [1.0]], np.zeros((2, 1))
    interval, listed, table = shape(over=ends), shape(over=rows), shape(over=array)
    ends[1] = rows[1][0] = array[1] = 5
    assert {interval, listed} == {shape(over=(0, 1)), shape(over=[[0.0], [1.0]])}
    assert not table.over.any()


def test_shape_holds_at_points_given_as_a_list():
    shape = Bounded(upper=0.2, over=[[0.5], [1.0]])
    solution = networks.ls_svm(*ramp(), kernel=kernels.Gaussian(), C=1, constraints=[shape]).solve()
    assert solution.predict([[0.5], [1.0]]).max() <= 0.2 + 1e-8
