import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import linprog

from convexreg._certify.proof.numbers import rational
from convexreg._certify.proof.simplex import least_move


@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.integers(0, 10**6), st.integers(1, 5), st.integers(1, 9), st.booleans())
def test_a_move_is_found_exactly_when_there_is_one(seed, equations, variables, reachable):
    """Small integers make ties, dependent rows and variables with no room."""
    rng = np.random.default_rng(seed)
    A = rng.integers(-2, 3, (equations, variables))
    low, high = -rng.integers(0, 3, variables), rng.integers(0, 3, variables)
    goal = A @ rng.integers(low, high + 1) if reachable else rng.integers(-3, 4, equations)
    x = least_move(*map(rational, (A, goal, low, high, np.ones(variables))))
    theirs = linprog(np.zeros(variables), A_eq=A, b_eq=goal, bounds=np.column_stack([low, high]))
    assert (x is not None) == theirs.success
    if x is not None:
        assert (A @ x == goal).all()
        assert ((low <= x) & (x <= high)).all()


def test_a_tiny_residual_takes_a_tiny_move_when_every_variable_is_at_a_bound():
    rng = np.random.default_rng(0)
    A, up = rng.normal(size=(4, 60)), rng.random(60) < 0.5
    goal = 1e-17 * rng.normal(size=4)
    x = least_move(*map(rational, (A, goal, up - 1.0, up * 1.0, np.ones(60))))
    assert (rational(A) @ x == rational(goal)).all()
    assert abs(x).max() < rational(1e-15)
