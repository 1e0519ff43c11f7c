"""An unknown function, whose values and norm are CVXPY expressions."""

import numbers
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import cvxpy as cp
from numpy.typing import ArrayLike

from convexreg._data.schema import Column, Schema
from convexreg._form.program.atoms import Functional, IdReservation, Norm, NormSquared
from convexreg._form.program.requests import AtPoints, Request
from convexreg._form.program.spaces import FunctionSpace, bind_space
from convexreg._gram.requests import OverBoxes, derivative_columns
from convexreg._gram.sites import Sites
from convexreg._runtime.arrays import require_instance
from convexreg._runtime.docstrings import shares_parameters
from convexreg.errors import InputError
from convexreg.kernels import Kernel
from convexreg.kernels.base import Zero
from convexreg.kernels.hull import KernelSet
from convexreg.model import Model
from convexreg.offsets import Constant
from convexreg.offsets.declarations import Offset, Sum
from convexreg.program.outputs import Outputs

_CONSTANT = Constant()


class Function:
    """An unknown function f + g for a ``Program``: f in a kernel's space, and an offset g.

    Its values, derivatives and integrals are affine CVXPY expressions, and its norm is a convex
    one. They have a ``.value`` once a program that uses them is solved.

    Parameters
    ----------
    kernel : Kernel, hull or None
        The space of f: any fixed kernel, a hull whose member the solve also chooses, or
        None for the offset alone. Default widths, Nyström's centres and the offset's scaling are
        bound at the solve, from the objective's points, or from all if it has fewer than three.
    offset : Offset or None, default=offsets.Constant()
        The space of g. A spline needs ``offsets.Polynomial(1)``.
    name : str, default="f"
        What expressions and messages call the function.
    outputs : int, default=None
        The number of outputs, m. Values then have a last axis of m, and each output has its own
        offset. None is one scalar output.
    coupling : array of shape (m, m), default=None
        A positive semidefinite matrix B, for the kernel B·K(x, x′): the covariance of the outputs.
        None is the identity, under which they are independent.

    Attributes
    ----------
    kernel, offset, name, outputs
        As declared.

    Examples
    --------
    >>> from convexreg import Function, kernels
    >>> f = Function(kernels.Gaussian(0.5))
    >>> f([0.0, 1.0, 2.0]).shape, f.integral(0, 2).shape, f.norm.curvature
    ((3,), (), 'CONVEX')
    """

    def __init__(
        self,
        kernel: Kernel | KernelSet | None,
        *,
        offset: Offset | None = _CONSTANT,
        name: str = "f",
        outputs: int | None = None,
        coupling: ArrayLike | None = None,
    ) -> None:
        examples = "kernels.Gaussian(), kernels.Hull([k1, k2]) or None"
        require_instance("kernel", kernel, Kernel | KernelSet | None, examples)
        require_instance("offset", offset, Offset | None, "offsets.Constant(), or None")
        require_instance("name", name, str, '"f"')
        self._outputs = Outputs.of(outputs, coupling)
        if isinstance(kernel, KernelSet) and self._outputs.count > 1:
            raise InputError(
                "The outputs of one Function cannot share a learned kernel. Give it a fixed "
                "kernel, such as solution.kernel, or make a Function for each output."
            )
        self._kernel, self._offset, self._name = kernel, offset, name
        self._number = cp.Variable().id  # Orders functions as they were made.
        self._ids = IdReservation()

    @property
    def kernel(self) -> Kernel | KernelSet | None:
        """The kernel, as declared; ``result[f].kernel`` has its defaults filled in."""
        return self._kernel

    @property
    def offset(self) -> Offset | None:
        """The offset, as declared."""
        return self._offset

    @property
    def name(self) -> str:
        """What expressions and messages call the function."""
        return self._name

    @property
    def outputs(self) -> int | None:
        """The number of outputs, or None for a scalar function."""
        return self._outputs.count if self._outputs.several else None

    def __call__(self, X: Any) -> Any:
        """The values f(x) + g(x).

        Parameters
        ----------
        X : array, sparse matrix, data frame or float
            Rows, as ``Problem`` reads them: a 1-D array is one column. Equal rows, in one call or
            in several, cost the solver no more than one.

        Returns
        -------
        cvxpy.Expression
            Affine, of shape (rows,) or (rows, outputs). One number as X drops the axis of rows.
        """
        return self._at(X, self._read(X))

    @shares_parameters(Model.derivative)
    def derivative(self, X: Any, column: Column | Sequence[Column], *, order: int = 1) -> Any:
        """The partial derivatives of f + g along one column, or mixed ones along several.

        Gaussian, periodic, linear and polynomial kernels have every order, Matérn kernels the total
        orders below ``nu``, and a spline of one column the first. Sums, products and ``Nystrom``
        inherit them, and a subclass of ``Kernel`` has those of its ``gram_derivative``.

        Returns
        -------
        cvxpy.Expression
            Affine, with the shape of ``f(X)``.
        """
        columns = derivative_columns(column, order)
        return self._at(X, replace(self._read(X), columns=columns))

    @shares_parameters(Model.derivative)
    def gradient(self, X: Any) -> Any:
        """The first derivatives of f + g along each numeric column of X.

        Returns
        -------
        cvxpy.Expression
            Affine, of shape (rows, columns).
        """
        if self._outputs.several:
            raise InputError(
                f"{self.name} has several outputs, so its gradient would have three axes. Take "
                f"{self.name}.derivative(X, column) for each column."
            )
        slopes = self._along_each_column(X, order=1)
        return cp.vstack(slopes).T if slopes[0].ndim else cp.hstack(slopes)

    @shares_parameters(Model.derivative)
    def laplacian(self, X: Any) -> Any:
        """The sum of the second derivatives of f + g along each numeric column of X.

        Returns
        -------
        cvxpy.Expression
            Affine, with the shape of ``f(X)``.
        """
        return _added(self._along_each_column(X, order=2))

    @shares_parameters(Model.integral)
    def integral(self, low: Any, high: Any) -> Any:
        """The integral of f + g over the box low ≤ x ≤ high, in closed form.

        It takes the kernels and offsets that ``Model.integral`` takes.

        Returns
        -------
        cvxpy.Expression
            Affine: a scalar, or one entry for each box, with a last axis if there are outputs.
        """
        boxes = OverBoxes.read(low, high)
        return self._functional(boxes, boxes.low.shape[:-1], ".integral(low, high)")

    @cached_property
    def norm(self) -> Any:
        """‖f‖, without the free offset, as a convex CVXPY expression.

        An offset under a squared penalty counts: with ``Constant("square")`` this is √(‖f‖² + b²).
        """
        norms = self._norms(Norm, ".norm")
        return cp.pnorm(cp.hstack(norms), 2) if len(norms) > 1 else norms[0]

    @cached_property
    def norm_squared(self) -> Any:
        """‖f‖² and the offset's own penalty, if it has one: what lam multiplies in ``Problem``."""
        return _added(self._norms(NormSquared, ".norm_squared"))

    def __repr__(self) -> str:
        outputs = f", outputs={self.outputs}" if self.outputs else ""
        return f"Function({self.kernel!r}, offset={self.offset!r}, name={self.name!r}{outputs})"

    def _read(self, X: Any) -> AtPoints:
        if isinstance(X, cp.Expression):
            raise InputError(
                f"{self.name} takes fixed points, got the CVXPY expression {X}: a function is not "
                "convex in its argument. Give numbers, and a new Program for new points."
            )
        return AtPoints.read([X] if isinstance(X, numbers.Real) else X)

    def _at(self, X: Any, request: AtPoints) -> cp.Expression:
        scalar = isinstance(X, numbers.Real)
        shape = () if scalar else (request.rows.shape[0],)
        return self._functional(request, shape, _call_text(X if scalar else "X", request.columns))

    def _at_sites(self, sites: Sites, schema: Schema) -> cp.Expression:
        """At points that the schema has already encoded."""
        return self._at(None, AtPoints(schema, sites.points, sites.partial.listed))

    def _along_each_column(self, X: Any, order: int) -> list[cp.Expression]:
        request = self._read(X)
        names, positions = request.schema.names, request.schema.numeric_positions()
        if not positions:
            raise InputError("X has no numeric column to differentiate along.")
        columns: list[Column] = [names[position] if names else position for position in positions]
        return [self._at(X, replace(request, columns=(column,) * order)) for column in columns]

    def _functional(self, request: Request, shape: tuple[int, ...], text: str) -> cp.Expression:
        components = [
            Functional(cp.Variable(shape), self, self._label(number) + text, request, number)
            for number in range(self._outputs.count)
        ]
        return self._outputs.expression(components)

    def _norms(self, kind: type[Norm], text: str) -> list[cp.Expression]:
        return [
            kind(cp.Variable(), self, self._label(number) + text, None, number)
            for number in range(max(self._outputs.rank, 1))
        ]

    def _label(self, component: int) -> str:
        return f"{self.name}[{component}]" if self._outputs.several else self.name

    def _space(self, requests: Sequence[Request], in_cost: Sequence[Request]) -> FunctionSpace:
        kernel = Zero() if self.kernel is None else self.kernel
        offset = Sum() if self.offset is None else self.offset
        space = bind_space(kernel, offset, requests, in_cost)
        if self._outputs.coupled and (len(space.offset.root) or space.offset.linear.any()):
            raise InputError(
                f"The outputs of {self.name} are coupled, which would couple the penalty of "
                f"{self.offset!r} too. Use a free offset, or offset=None and add a second "
                f"Function(None, offset={self.offset!r}, outputs={self.outputs})."
            )
        return space


def _added(terms: Sequence[cp.Expression]) -> cp.Expression:
    return sum(terms[1:], terms[0])


def _call_text(points: object, columns: tuple[Column, ...]) -> str:
    """How a value or a derivative is printed, after the function's name."""
    if not columns:
        return f"({points})"
    if len(set(columns)) > 1:
        return f".derivative({points}, {list(columns)!r})"
    order = f", order={len(columns)}" if len(columns) > 1 else ""
    return f".derivative({points}, {columns[0]!r}{order})"
