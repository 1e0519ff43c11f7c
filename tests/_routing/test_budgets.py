"""The memory budget and the time limit cover a whole solve, however many parts it has."""

import time
import tracemalloc
from contextlib import suppress

import numpy as np
import pytest

from convexreg import Problem, constraints, kernels, losses, memory_budget
from convexreg._formulas.partials import Partial
from convexreg._gram.section_sums import SectionSum
from convexreg._gram.sites import Sites, Term
from convexreg._runtime.memory import counted, counting_memory, fits, require_memory
from convexreg._solvers.basis.coordinates import FactorBasis
from convexreg.errors import ConvergenceWarning, TooLargeError

RNG = np.random.default_rng(0)
X = RNG.random((1600, 30))
Y = np.sin(6 * X[:, 0]) + 0.3 * RNG.normal(size=len(X))


def additive(terms, y=Y, **options):
    kernel = sum(kernels.Gaussian(30.0).on(j) for j in range(terms))
    return Problem(X[:, :terms], y, loss=losses.Square(), kernel=kernel, lam=1e-3, **options)


def test_an_array_counts_against_the_budget_until_it_is_freed():
    with memory_budget(1e-6), counting_memory():
        kept = counted(np.zeros(100))
        assert fits(150) and not fits(250)
        with pytest.raises(TooLargeError, match="beside the 8e-07 GB in use"), counting_memory():
            require_memory(250, "This")
        del kept
        assert fits(950)


@pytest.fixture
def peaks(monkeypatch):
    """The memory in use after each factor of a term is made."""
    found, factorize = [], FactorBasis.of

    def recorded(*arguments):
        basis = factorize(*arguments)
        found.append(tracemalloc.get_traced_memory()[0])
        return basis

    monkeypatch.setattr(FactorBasis, "of", recorded)
    return found


def test_the_factors_of_many_terms_share_the_budget(peaks):
    problem = additive(30, constraints=[constraints.Increasing(0)])
    tracemalloc.start()
    try:
        with memory_budget(0.004), suppress(TooLargeError, ConvergenceWarning):
            problem.solve("native", time_limit=1)
    finally:
        tracemalloc.stop()
    assert 2 < len(peaks) < 15  # Each takes 0.4 MB.


def test_outputs_that_cannot_be_solved_side_by_side_take_turns(peaks):
    problem = additive(2, Y[:, None] + RNG.normal(size=(len(X), 10)))
    expected = problem.solve().objective
    peaks.clear()
    tracemalloc.start()
    try:
        with memory_budget(0.006):
            solution = problem.solve()
    finally:
        tracemalloc.stop()
    assert len(peaks) == 20 and max(peaks) < 6e6
    assert solution.certificate.optimal and solution.objective == pytest.approx(expected, rel=1e-8)


@pytest.mark.parametrize(("terms", "outputs"), [(8, 1), (1, 8)])
def test_no_term_and_no_output_is_begun_after_the_deadline(monkeypatch, peaks, terms, outputs):
    problem = additive(terms, Y[:, None] + RNG.normal(size=(len(X), outputs)))
    monkeypatch.setattr(time, "monotonic", lambda: float(len(peaks)))  # A second for each factor.
    with pytest.warns(ConvergenceWarning, match="raise time_limit"):
        problem.solve(time_limit=2.5)
    assert len(peaks) == 3


@pytest.mark.parametrize("orders", [(0, 1), (1, 1), (0, 2), (1, 2), (2, 2)])
def test_the_fast_products_of_derivatives_agree_with_the_entries(orders):
    rows = Sites(X[:, :1])
    left, right = (Sites(X[:, [j]], Partial(0, order)) for j, order in enumerate(orders))
    gaussian, coef = kernels.Gaussian(30.0), RNG.normal(size=(len(X), 1))
    sections = SectionSum.of([Term(gaussian, rows, 0 * coef), Term(gaussian, right, coef)])
    entries = left.gram(gaussian, right)
    rounding = np.finfo(float).eps * np.abs(entries).max() * np.abs(coef).sum()
    assert np.abs(sections.at(left) - entries @ coef).max() < rounding

    problem = Problem(X[:, :1], Y, loss=losses.Square(), kernel=kernels.Nystrom(gaussian, 8), lam=1)
    nystrom = problem._form.kernel
    assert np.allclose(left.apply(nystrom, right, coef), left.gram(nystrom, right) @ coef)
