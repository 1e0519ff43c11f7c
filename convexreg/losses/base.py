"""What solvers and certificates ask of a loss."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np

from convexreg._runtime.arrays import Array, as_floats
from convexreg._runtime.docstrings import shares_parameters
from convexreg.errors import InputError

# In a quadratic model, no row's curvature is below this share of the largest.
_FLATTEST = 1e-8

_ARGUMENTS = """
Parameters
----------
y : ndarray
    Targets. Solvers give them a column for each output.
u : ndarray, or a CVXPY expression for ``expression``
    The model's values, in the shape of y.
a : ndarray
    Slopes, in the shape of y.
"""


class Pieces(NamedTuple):
    """A piecewise-quadratic loss, given by the five coefficients of its conjugate.

    ℓ*(a) = a·target + width·|a| + softness·a²/2, on lower ≤ a ≤ upper.

    ``width`` and ``softness`` are arrays only where the rows of a compiled program differ in them.
    """

    target: Array
    lower: Array | float
    upper: Array | float
    width: Array | float = 0.0
    softness: Array | float = 0.0

    def slope(self, error: Array, exceeds: Any = np.greater) -> Array:
        """The left derivative at u = target + error; with ``np.greater_equal``, the right one."""
        if isinstance(self.softness, np.ndarray):
            soft = self.softness > 0
            curved = self._curved_slope(error, np.where(soft, self.softness, 1.0))
            return np.where(soft, curved, self._kinked_slope(error, exceeds))
        if self.softness:
            return self._curved_slope(error, self.softness)
        return self._kinked_slope(error, exceeds)

    def slack(self, u: Array, a: Array | float) -> Array:
        """ℓ(u) + ℓ*(a) − a·u, in a form that does not cancel when the target is large."""
        error = u - self.target
        best = self.slope(error)
        if _is_used(self.softness):
            error = error - self.softness * (best + a) / 2
        gain = (best - a) * error
        return gain - self.width * (np.abs(best) - np.abs(a)) if _is_used(self.width) else gain

    def expression(self, a: Any) -> Any:
        """The conjugate within its bounds, for a CVXPY expression in the target's shape."""
        import cvxpy as cp

        def times(coefficient: Array | float, term: Any) -> Any:
            if isinstance(coefficient, np.ndarray):
                return cp.multiply(coefficient.reshape(a.shape), term)
            return coefficient * term

        total = cp.multiply(self.target, a)
        if _is_used(self.width):
            total += times(self.width, cp.abs(a))
        if _is_used(self.softness):
            total += times(self.softness / 2, cp.square(a))
        return total

    def _curved_slope(self, error: Array, softness: Array | float) -> Array:
        outside = np.sign(error) * np.maximum(np.abs(error) - self.width, 0.0)
        return np.clip(outside / softness, self.lower, self.upper)

    def _kinked_slope(self, error: Array, exceeds: Any) -> Array:
        below = self.lower
        if _is_used(self.width):
            in_tube = exceeds(error, -self.width) & (self.width > 0)
            below = np.where(in_tube, 0.0, self.lower)
        return np.where(exceeds(error, self.width), self.upper, below)


def _is_used(coefficient: Array | float) -> bool:
    """False for the scalar 0. Skipping its terms saves calls that would dominate a small fit."""
    return isinstance(coefficient, np.ndarray) or coefficient != 0


class Loss(ABC):
    """A convex function ℓ(y, u) of u, applied elementwise.

    Subclass it, with the five abstract methods, to give a new loss a rigorous certificate;
    ``check_loss`` tests them against each other. ``Custom`` needs only the CVXPY expression.
    A loss that also defines ``curvature`` gets Newton's method.

    Attributes
    ----------
    targets : {"real", "labels", "none"}
        What y holds: real numbers, which is the default, labels ±1, or nothing.
    strictly_convex : bool
        Whether ℓ is strictly convex in u, for the verdicts on existence and uniqueness.

    Examples
    --------
    >>> import cvxpy as cp
    >>> import numpy as np
    >>> from scipy.special import xlogy
    >>> from convexreg import Problem, losses
    >>> class Exponential(losses.Loss):
    ...     targets, strictly_convex = "labels", True
    ...     def value(self, y, u): return np.exp(-y * u)
    ...     def subdifferential(self, y, u): return -y * np.exp(-y * u), -y * np.exp(-y * u)
    ...     def curvature(self, y, u): return np.exp(-y * u)
    ...     def conjugate(self, y, a): return xlogy(-y * a, -y * a) + y * a
    ...     def slopes(self, y): return np.where(y > 0, -np.inf, 0), np.where(y > 0, 0, np.inf)
    ...     def expression(self, y, u): return cp.exp(-cp.multiply(y, u))
    >>> losses.check_loss(Exponential())
    >>> solution = Problem([0, 1, 2], [1, -1, 1], loss=Exponential(), kernel=None).solve()
    >>> solution.solver, solution.certificate.rigorous, solution.offset_coef.round(4)
    ('native', True, array([0.3466]))
    """

    #: What y holds: real numbers, labels ±1, the classes 0, 1, ..., or nothing.
    targets: ClassVar[Literal["real", "labels", "classes", "none"]] = "real"
    strictly_convex: ClassVar[bool] = False
    #: What u stands for: y itself or a score, the logarithm of y's mean, or a class's log-odds.
    link: ClassVar[Literal["identity", "log", "logit"]] = "identity"
    #: False where the conjugate is a numerical estimate.
    exact_conjugate: ClassVar[bool] = True
    #: False for the rows of a compiled program, which CVXPY's solvers are never given.
    has_expression: ClassVar[bool] = True
    #: False if it couples the outputs of a row. Its values and gaps then count by their row's sum.
    separable: ClassVar[bool] = True
    #: How a free offset can lower it without end, for the verdict that there is no minimizer.
    escape: ClassVar[str] = "an offset raises some margins and lowers none"
    #: Whether it has ``dual_pieces``, and whether it is (u − y)² itself.
    piecewise_quadratic: ClassVar[bool] = False
    quadratic: ClassVar[bool] = False

    @abstractmethod
    @shares_parameters(_ARGUMENTS)
    def value(self, y: Array, u: Array) -> Array:
        """ℓ(y, u)."""

    @abstractmethod
    @shares_parameters(_ARGUMENTS)
    def subdifferential(self, y: Array, u: Array) -> tuple[Array, Array]:
        """The left and right derivatives of ℓ in u."""

    @abstractmethod
    @shares_parameters(_ARGUMENTS)
    def conjugate(self, y: Array, a: Array) -> Array:
        """ℓ*(y, a) = sup over u of a·u − ℓ(y, u), for a within ``slopes``."""

    @abstractmethod
    @shares_parameters(_ARGUMENTS)
    def slopes(self, y: Array) -> tuple[Array, Array]:
        """The limits of ℓ's slope as u → −∞ and +∞: the ends of the conjugate's domain."""

    @abstractmethod
    @shares_parameters(_ARGUMENTS)
    def expression(self, y: Array, u: Any) -> Any:
        """ℓ(y, u) as an elementwise CVXPY expression of u."""

    def __call__(self, y: Any, u: Any) -> Any:
        """The loss as an elementwise CVXPY expression, for the cost of a ``Program``.

        Parameters
        ----------
        y : array, float or None
            Targets, as ``Problem`` takes them: one for each row of u, or for each entry.
        u : cvxpy.Expression
            Affine, such as ``f(X)``. A loss with several levels or classes needs a column for each.

        Returns
        -------
        cvxpy.Expression
            With the shape of u.

        Examples
        --------
        >>> import cvxpy as cp
        >>> from convexreg import losses
        >>> losses.Pinball(0.9)([1.0, 1.0], cp.Constant([0.0, 2.0])).value.round(2)
        array([0.9, 0.1])
        """
        import cvxpy as cp

        u = u if isinstance(u, cp.Expression) else cp.Constant(as_floats("u", u))
        if u.ndim > 2:
            raise InputError(f"u must have a row for each target, got the shape {u.shape}.")
        columns = u if u.ndim == 2 else cp.reshape(u, (u.size, 1), order="F")
        targets = self._targets_like(y, columns.shape, u.shape)
        losses = self.expression(targets, columns)
        return losses if u.ndim == 2 else cp.reshape(losses, u.shape, order="F")

    def _targets_like(self, y: Any, shape: tuple[int, int], given: tuple[int, ...]) -> Array:
        """y as ``expression`` takes it, beside a matrix of values with this shape."""
        if np.ndim(y) == 0 and y is not None:
            y = np.full(shape[0], y)
        targets = self.read_targets(checked_targets(self, y, shape[0])[0], np.arange(shape[0]))
        if targets.shape[1] not in (1, shape[1]):
            raise InputError(
                f"{self!r} with this y needs u of the shape {targets.shape}, got {given}. Use a "
                f"Function with outputs={targets.shape[1]}."
            )
        return np.broadcast_to(targets, shape)

    def fenchel_young_gap(self, y: Array, u: Array, a: Array) -> Array:
        """ℓ(u) + ℓ*(a) − a·u, which is never negative, and 0 only if a is a subgradient at u."""
        return self.value(y, u) + self.conjugate(y, a) - a * u

    def gap_within(self, y: Array, u: Array, a: Array, error: Array) -> tuple[Array, Array]:
        """The Fenchel-Young gap at u, and its largest value within ``error`` of u."""
        gap, above, below = (self.fenchel_young_gap(y, at, a) for at in (u, u + error, u - error))
        return gap, np.maximum(above, below)

    @shares_parameters(_ARGUMENTS)
    def curvature(self, y: Array, u: Array) -> Array:
        """The second derivative of ℓ in u. Defining it declares the loss smooth."""
        raise NotImplementedError

    def largest_curvature(self, y: Array) -> float:
        return np.inf

    def dual_pieces(self, y: Array) -> Pieces:
        """The coefficients of the conjugate, for a piecewise-quadratic loss."""
        raise NotImplementedError

    def piecewise_quadratic_rows(self, y: Array) -> Array:
        """Which rows have a piecewise-quadratic loss."""
        return np.full(y.shape, self.piecewise_quadratic)

    def strictly_convex_rows(self, y: Array) -> Array:
        return np.full(y.shape, self.strictly_convex)

    def quadratic_model(self, y: Array, u: Array) -> Pieces:
        """A smooth loss to second order at u, with its slopes kept within the loss's own."""
        curvature = self.curvature(y, u)
        curvature = np.maximum(curvature, _FLATTEST * curvature.max() + np.finfo(float).tiny ** 0.5)
        centre = u - self.subdifferential(y, u)[0] / curvature
        return Pieces(centre, *self.slopes(y), softness=1 / curvature)

    def level_range(self, y: Array, u: Array, a: Array) -> tuple[Array, Array]:
        """How far each u may fall and rise with a still a subgradient: 0 if strictly convex."""
        return np.zeros(u.shape), np.zeros(u.shape)

    def conjugate_expression(self, y: Array, a: Any) -> Any:
        """ℓ*(y, a) as a CVXPY expression of a, or None if there is none."""
        return None

    @property
    def smooth(self) -> bool:
        return type(self).curvature is not Loss.curvature

    @property
    def is_uniform(self) -> bool:
        """Whether the rows differ in no more than their targets and their limiting slopes."""
        return True

    @property
    def has_level_ranges(self) -> bool:
        """Whether ``level_range`` is exact."""
        return self.piecewise_quadratic or self.strictly_convex

    @property
    def has_quadratic_model(self) -> bool:
        return self.separable and self.has_native_solver

    @property
    def has_native_solver(self) -> bool:
        return self.piecewise_quadratic or self.smooth

    @shares_parameters(_ARGUMENTS)
    def mean(self, u: Array) -> Array:
        """What a model's values stand for, on the scale of y: u itself, unless there is a link."""
        return u

    def read_targets(self, y: Array, rows: Array) -> Array:
        """y as the other methods take it, or an error that names one of the ``rows``."""
        return y

    def require_sound(self, y: Array) -> None:
        """Refuse targets on which the loss is not what it claims to be."""
        return

    def output_order(self, outputs: int) -> Array:
        """The outputs' indices in order of rising level, as for several quantiles."""
        return np.arange(outputs)

    def row_formula(self) -> str:
        return f"{type(self).__name__}(y_i, u_i)"

    def outputs_per_target(self) -> int | None:
        """How many models the loss fits to each target, if it adds an axis."""
        return None

    def for_output(self, index: int) -> "Loss":
        """The loss of one output."""
        return self


def checked_targets(loss: Loss, y: Any, rows: int) -> tuple[Array, bool]:
    """y with a column for each output, and whether the user's arrays have an axis of outputs."""
    if rows == 0:
        raise InputError("X has no rows. Give at least one.")
    if loss.targets not in (("real", "labels", "none") if loss.separable else ("classes",)):
        kinds = '"real", "labels" or "none"' if loss.separable else '"classes"'
        raise InputError(f"{loss!r}: targets must be {kinds}, got {loss.targets!r}.")
    if loss.targets == "none":
        if y is not None:
            raise InputError(f"{loss!r} takes no y. Leave it out.")
        return np.ones((rows, 1)), False
    if y is None:
        raise InputError(f"{loss!r} needs y, with one value for each row of X.")
    wanted = {"labels": "labels −1 and +1", "classes": "classes 0, 1, ..."}.get(loss.targets)
    name = f"y ({wanted} for {loss!r})" if wanted else "y"
    targets = as_floats(name, y)
    if targets.ndim not in (1, 2) or len(targets) != rows or targets.size == 0:
        raise InputError(
            f"y has shape {targets.shape}, but X has {rows} rows. Give shape ({rows},), or "
            f"({rows}, T) for several targets."
        )
    if loss.targets == "labels" and (np.abs(targets) != 1).any():
        raise InputError(
            f"{loss!r} needs the labels -1 and +1, but y holds {np.unique(targets)[:5].tolist()}. "
            "Use np.where(y == positive, 1, -1), or estimators.KernelClassifier for any labels."
        )
    copies = loss.outputs_per_target()
    if copies and targets.size > rows:
        raise InputError(f"{loss!r} fits several outputs to one target, but y has several.")
    return np.tile(targets.reshape(rows, -1), copies or 1), targets.ndim == 2 or bool(copies)
