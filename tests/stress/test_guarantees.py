from dataclasses import replace

import pytest

from tests.stress import splines
from tests.stress.families import FAMILIES
from tests.stress.judge import judge


@pytest.mark.parametrize("seed", [0, 1, 2, 4, 8, 9, 12, 13, 35])
def test_spline_is_certified_and_keeps_its_shape(seed):
    assert splines.judge(splines.draw(seed))


def test_the_exact_check_catches_a_spline_that_breaks_its_shape():
    case = splines.draw(8)
    other = replace(case, shape=splines.SHAPES[0](0)).problem().solve()
    assert splines.examined(case, other.model)[1] > 1e-3


@pytest.mark.parametrize("seed", [1, 9, 13, 22])
def test_random_shape_holds_where_it_is_said_to(seed):
    assert judge(FAMILIES["shaped"](seed)) == "certified"
