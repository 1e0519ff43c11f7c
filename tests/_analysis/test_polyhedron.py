"""The extent of a polyhedron rests on witnesses, and never on the linear program's word."""

import numpy as np
import pytest
from scipy import optimize

from convexreg import Problem, losses, offsets
from convexreg._analysis.polyhedron import Polyhedron

#: −1 ≤ x + y ≤ 2 and −3 ≤ x − y ≤ 4, so that −2 ≤ x ≤ 3.
ROWS, LOW, HIGH = np.array([[1.0, 1], [1, -1]]), np.array([-1.0, -3]), np.array([2.0, 4])
FIRST = np.array([1.0, 0])


@pytest.mark.parametrize("unit", [1, 1e-12, 1e12])
def test_the_units_of_a_row_do_not_matter(unit):
    scale = np.array([1, unit])
    extent = Polyhedron(scale[:, None] * ROWS, scale * LOW, scale * HIGH).extent(FIRST)
    assert np.allclose(extent, [-2, 3])


def test_an_infinite_end_has_a_ray():
    extent = Polyhedron(ROWS, LOW, np.array([2, np.inf])).extent(FIRST)
    assert np.allclose(extent, [-2, np.inf])


def stays(found):
    found.x = 0 * found.x


def overshoots(found):
    found.x = 2 * found.x


def has_no_multipliers(found):
    found.x, found.ineqlin.marginals = 0 * found.x, 0 * found.ineqlin.marginals


def fails(found):
    found.x, found.status = None, 4


@pytest.mark.parametrize("fault", [stays, overshoots, has_no_multipliers, fails])
def test_a_wrong_linear_program_gives_no_wrong_range(monkeypatch, fault):
    # A line fits the median of each pair: any value in [0, 1] at x = 0, and in [0, 2] at x = 1.
    options = {"loss": losses.Absolute(), "kernel": None, "offset": offsets.Polynomial(1)}
    solution = Problem([0.0, 0, 1, 1], [0.0, 1, 0, 2], **options).solve()
    truth, linprog = np.array([[0, 1], [-1, 2]]), optimize.linprog
    assert np.allclose(solution.uniqueness().offset_range, truth)

    def faulty(*arguments, **options):
        found = linprog(*arguments, **options)
        fault(found)
        return found

    monkeypatch.setattr(optimize, "linprog", faulty)
    reached, bounds = Polyhedron(ROWS, LOW, HIGH).extent(FIRST)
    assert bounds[0] - 1e-12 <= -2 <= reached[0] + 1e-12
    assert reached[1] - 1e-12 <= 3 <= bounds[1] + 1e-12
    verdict = solution.uniqueness()
    if fault is overshoots:  # The ratio test takes the point back.
        assert np.allclose(verdict.offset_range, truth)
    else:
        assert verdict.unique is None and np.isnan(verdict.offset_range).all()
