"""From an unknown function to CVXPY variables, for ``Problem`` and ``Program`` alike.

With K = F F', the values of f at the sites are F·θ and ‖f‖ = ‖θ‖. One equation ties them, with
the offset, to a variable of values, and its dual variables are the representer coefficients.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import linalg, sparse

from convexreg._form.offset_frame import OffsetFrame
from convexreg._gram.joint import JointGram
from convexreg._runtime.arrays import EPS, Array


@dataclass(frozen=True, eq=False)
class Coordinates:
    """The CVXPY variable θ that stands for f: its values at the sites are F·θ, for K = F·F'."""

    gram: JointGram
    theta: Any

    @classmethod
    def of(cls, gram: JointGram, *outputs: int, name: str = "theta") -> "Coordinates":
        return cls(gram, variable(gram.factor[0].shape[1], *outputs, name=name))

    @property
    def values(self) -> Any:
        return sparse.csc_array(self.gram.factor[0]) @ self.theta

    def coef(self, theta: Array) -> Array:
        """Coefficients, on the pivots alone, of the function with these coordinates."""
        factor, pivots = self.gram.factor
        coef = np.zeros((len(factor), *theta.shape[1:]))
        coef[pivots] = linalg.solve_triangular(factor[pivots], theta, trans="T", lower=True)
        return coef


@dataclass(frozen=True, eq=False)
class Values:
    """A CVXPY variable u for the model's values at the sites, and the equation that defines it.

    The offset has the variables β for its free functions, and γ for its penalized ones.
    """

    frame: OffsetFrame
    u: Any
    beta: Any
    gamma: Any
    #: The equation of the values. Its dual variables are minus the rest's subgradients in u.
    link: Any

    @classmethod
    def of(cls, frame: OffsetFrame, kernel_values: Any) -> "Values":
        size, *outputs = kernel_values.shape
        total, parts = kernel_values, []
        # An intercept is 1 at each value and 0 at each derivative, and is its own variable.
        intercept = frame.basis.shape[1] == 1 and np.isin(frame.basis, (0, 1)).all()
        for mixing, name in (frame.free, "beta"), (frame.penalized, "gamma"):
            if intercept and mixing.size:
                b = variable(1, *outputs, name="b")
                total = total + (b if frame.basis.all() else frame.basis @ b)
                parts.append(b if mixing.item() == 1 else b / mixing.item())
            else:
                parts.append(variable(mixing.shape[1], *outputs, name=name))
                if mixing.size:
                    total = total + _without_noise(frame.basis @ mixing) @ parts[-1]
        u = variable(size, *outputs, name="u")
        return cls(frame, u, parts[0], parts[1], u == total)

    @property
    def linear_penalty(self) -> Any:
        """r'd, of the offset's penalty d'Rd + r'd = ‖γ‖² + r'd."""
        import cvxpy as cp

        return cp.sum(2 * self.frame.rhs @ self.beta) if self.frame.rhs.any() else 0.0

    @property
    def offset(self) -> Array:
        """The offset's coefficients d, once the problem is solved."""
        return self.frame.free @ value(self.beta) + self.frame.penalized @ value(self.gamma)


def _without_noise(functions: Array) -> Array:
    """Zero the entries that are only rounding error from orthonormalizing the functions.

    Left in, they would break exact ties between optimal offsets.
    """
    sizes = np.abs(functions)
    largest = np.minimum(sizes.max(axis=1, keepdims=True), sizes.max(axis=0))
    return np.where(sizes < 4 * EPS * largest, 0.0, functions)


def variable(*shape: int, name: str | None = None) -> Any:
    """A CVXPY variable, or an empty array where CVXPY would refuse one."""
    import cvxpy as cp

    return cp.Variable(shape, name) if all(shape) else np.zeros(shape)


def value(solved: Any) -> Array:
    return np.asarray(solved.value) if solved.size else solved
