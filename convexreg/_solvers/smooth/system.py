"""The linear system of a Newton step, by conjugate gradients with a Nyström preconditioner:

    (K + absorbed·absorbed' + H⁻¹)·Δc + normals·Δβ = H⁻¹·(v − c),    normals'·Δc = 0

K is only multiplied by. A cost model doubles the preconditioner's rank for as long as the steps
that this saves cost more than building it.
"""

import math
from typing import TYPE_CHECKING

import numpy as np

from convexreg._form.form import Form
from convexreg._linalg.conjugate_gradients import Operator, conjugate_gradients
from convexreg._runtime.arrays import Array
from convexreg._runtime.memory import budget_bytes
from convexreg._solvers.base import Settings
from convexreg._solvers.smooth.hessian import Hessian
from convexreg._solvers.smooth.sketch import Precision, Sketch

if TYPE_CHECKING:
    from convexreg._solvers.smooth.triangle import TriangleStrips

#: Up to this many rows, the Gram matrix is held in double precision and solves go on to rounding.
FEW_ROWS = 1500
#: A cautious count of operations a second, to tell whether some work would outlast a deadline.
RATE = 3e10
_FIRST_RANK = 32
# A solve that reaches the first limit starts again, with a preconditioner of higher rank.
_MOST_STEPS = 60, 1000
# Costs are in multiplications of a matrix product: those of reading a byte of K from memory, of
# computing an entry of K, and of Python's overhead in a step.
_BYTE, _ENTRY, _STEP = 7.0, 60.0, 1e7
# A smooth kernel's spectrum falls ever faster, so each doubling gains more than the last.
_DECAY_EXPONENT = 1.5
# A preconditioner is kept while no row's log curvature has moved this far. Few rows come near the
# largest move, so it costs fewer steps than a new one would.
_DRIFT = 1.5
# Single precision serves while its errors stay well below H⁻¹. In the preconditioner they add up
# like the trace of H·K, and in K like the root of that times its largest term.
_SINGLE_ROOT, _SINGLE_TRACE = 1e5, 3e6


class NewtonSystem:
    def __init__(self, form: Form, settings: Settings) -> None:
        self.form, self.settings = form, settings
        gram = form.gram
        self.squares = gram.norms**2 + (form.offset.absorbed**2).sum(axis=1)
        self.in_single_range = form.rows > FEW_ROWS and 1e-12 < self.squares.max() < 1e12
        self.sketch = self.new_sketch(np.float32 if self.in_single_range else np.float64)
        self._strips: TriangleStrips | None = None
        self._last: tuple[Hessian, Operator] | None = None
        #: Steps of conjugate gradients for each digit of the gap and unit of ``_root_condition``.
        self._steps_per_digit = 0.7
        #: The factor by which the last doubling of the rank lowered ``_root_condition``.
        self._decay = 0.5

    def exact(self, coef: Array) -> Array:
        """(K + absorbed·absorbed')·coef, by the product that the judge will ask for too."""
        return self.form.gram @ coef + self._absorbed(coef)

    def solve(
        self, hessian: Hessian, dual_residual: Array, forcing: float, goal: float
    ) -> tuple[Array, Array]:
        """Solve for the Newton step: the change Δc, and the change of the fitted values.

        It ends once the duality gap of Newton's quadratic model, over lam, is below ``goal`` or
        below ``forcing`` times the model's decrease. Any forcing below 1 gives descent.
        """
        diagonal = hessian.diagonal
        right = hessian.beyond_offset(dual_residual / diagonal)
        product, cost = self.product(hessian)
        first = float((diagonal * right**2).sum())
        # The state of conjugate gradients, which ``unsolved`` keeps up to date.
        steps, solved = 0, False
        residual, left = right, first

        def multiply(change: Array) -> Array:
            return hessian.beyond_offset(
                product(change) + self._absorbed(change) + change / diagonal
            )

        def unsolved(step: int, change: Array, rest: Array) -> Array:
            nonlocal steps, left, residual, solved
            steps, residual = step, rest.reshape(right.shape)
            left = float((diagonal * residual**2).sum())
            met = dual_residual - diagonal * residual
            gain = float((met * (met - change.reshape(right.shape)) / diagonal).sum())
            solved = left <= max(forcing * gain, goal) or (step > 0 and self.settings.expired)
            return np.array([not solved and step < most])

        for most in _MOST_STEPS:
            precondition = self._preconditioner(hessian, cost, _digits(first, goal))
            change = conjugate_gradients(
                _on_one_column(multiply, right.shape),
                _on_one_column(precondition, right.shape),
                right.reshape(-1, 1),
                unsolved,
                most + 1,
            )
            if steps > 2:
                self._steps_per_digit = max(
                    steps / self._root_condition(hessian) / _digits(first, left), 0.7
                )
            if solved:
                break
            self._last = None
        change = change.reshape(right.shape)
        return change, hessian.centred((dual_residual - change) / diagonal - residual)

    def new_sketch(self, dtype: Precision) -> Sketch:
        return Sketch(self.form.gram, self.form.offset.absorbed, dtype)

    def most_rank(self) -> int:
        """The largest rank at which the sketch and Woodbury's matrix fit in memory beside K."""
        room = 0.35 * budget_bytes()
        return int(min(room / (24 * self.form.rows), (room / 32) ** 0.5 / self.form.outputs))

    def product(self, hessian: Hessian) -> tuple[Operator, float]:
        """The fastest product with K that is precise enough for this Hessian, and its cost."""
        gram, rows = self.form.gram, self.form.rows
        if rows <= FEW_ROWS and gram.rank > 32:
            gram.hold_if_room(0.5)
        if gram.held is not None or rows <= FEW_ROWS:
            return self.streamed, 4 * _BYTE * rows**2
        if gram.thin or gram.rank <= 256:
            return self.streamed, 2 * _ENTRY * rows * gram.rank
        from convexreg._solvers.smooth.triangle import TriangleStrips

        curvatures = hessian.row_traces * self.squares
        error_growth = math.sqrt(curvatures.max() * curvatures.sum())
        dtype = np.float32 if self.in_single_range and error_growth < _SINGLE_ROOT else np.float64
        if self._strips is None or not np.can_cast(dtype, self._strips.dtype):
            self._strips = None  # Frees its memory first.
            self._strips = TriangleStrips(gram, dtype, 0.6 * budget_bytes())
        triangle = self._strips
        entry = _BYTE * np.dtype(triangle.dtype).itemsize + _ENTRY * (1 - triangle.held_share)
        return triangle.__matmul__, entry * rows**2 / 2

    def streamed(self, coef: Array) -> Array:
        """K @ coef, without storing the product for the judge."""
        return self.form.gram.product(None, np.arange(self.form.rows), coef)

    def _absorbed(self, coef: Array) -> Array | float:
        absorbed = self.form.offset.absorbed
        return absorbed @ (absorbed.T @ coef) if absorbed.size else 0.0

    def _preconditioner(self, hessian: Hessian, product_cost: float, digits: float) -> Operator:
        """A preconditioner for this Hessian: the last one, if no curvature has moved much."""
        if self._last and np.abs(np.log(hessian.diagonal / self._last[0].diagonal)).max() < _DRIFT:
            return self._last[1]
        if self.sketch.dtype is np.float32 and hessian.row_traces @ self.squares > _SINGLE_TRACE:
            self.sketch = self.new_sketch(np.float64)
        self._last = None  # It holds the smaller sketch.
        self._grow(hessian, _STEP + product_cost * (2 + self.form.outputs) / 3, digits)
        self._last = hessian, self.sketch.preconditioner(hessian)
        return self._last[1]

    def _root_condition(self, hessian: Hessian) -> float:
        """An estimate of the root of the condition number, which sets the number of steps."""
        remainder = float(hessian.row_traces @ self.sketch.rest) / self.form.outputs
        return math.sqrt(1 + remainder / max(self.sketch.rank, 1))

    def _grow(self, hessian: Hessian, step_cost: float, digits: float) -> None:
        """Double the sketch's rank while the steps saved outweigh the costlier setups."""
        rows, outputs = self.form.rows, self.form.outputs
        sketch, most = self.sketch, self.most_rank()
        while sketch.rank < most:
            rank = sketch.rank
            size, root_condition = rank * outputs, self._root_condition(hessian)
            # A setup serves until some curvature drifts, which is sooner with several outputs.
            setups_left = (1 + digits / 6) * min(outputs, 3)
            setups = setups_left * (rows * size**2 / min(outputs, 2) + size**3)
            saved = (
                digits * self._steps_per_digit * root_condition * (1 - self._decay**_DECAY_EXPONENT)
            )
            if rank and (
                self._steps_per_digit * root_condition < 1 or saved * step_cost < 3 * setups
            ):
                return
            if rank and 4 * setups > RATE * self.settings.seconds_left:
                return
            sketch.grow(min(max(rank, _FIRST_RANK), most - rank), hessian.row_traces)
            if sketch.rank == rank:
                return
            self._decay = min(self._root_condition(hessian) / root_condition, 0.8)


def _digits(gap: float, goal: float) -> float:
    """The decimal digits between a gap and its goal, kept between ½ and 30."""
    return min(max(math.log10(gap / goal), 0.5), 30.0) if gap > 0 < goal else 30.0


def _on_one_column(operator: Operator, shape: tuple[int, ...]) -> Operator:
    """The operator on a matrix, as one on a single column, so that CG treats it as one system."""
    return lambda column: operator(column.reshape(shape)).reshape(-1, 1)
