"""The result of a program, and each of its functions."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from convexreg._certify.program_values import ProgramValues
from convexreg._data.schema import Column
from convexreg._form.program.form import Unknown
from convexreg._gram.sites import Term
from convexreg._runtime.arrays import Array, read_only, require_number
from convexreg._runtime.docstrings import shares_parameters
from convexreg._runtime.progress import progress_line
from convexreg._runtime.report import report
from convexreg.certificate import Certificate, Proof
from convexreg.constraints.guarantees import Guarantee, kept_by_model
from convexreg.errors import InputError
from convexreg.kernels import Kernel
from convexreg.model import Model
from convexreg.program.checks.solved import Solved
from convexreg.program.checks.uniqueness import ProgramUniqueness
from convexreg.program.function import Function
from convexreg.solution import Solution


@dataclass(frozen=True, eq=False, repr=False)
class FittedFunction:
    """``result[f]``: the function Σ coef_j·K(site_j, ·) + ψ·offset_coef that a program found.

    A site is a value, derivative or integral that the program uses, in the order they were written.
    The places of its shapes come last.
    If f has outputs, each array has a last axis of them, and ``coef`` includes the coupling.

    Attributes
    ----------
    norm : float
        The value of ``f.norm``.
    certificate : Certificate
        That of the whole program.
    """

    _function: Function
    _unknown: Unknown
    #: Of the hull's members.
    _weights: Array
    #: These three have a column for each output.
    _coef: Array
    _offset: Array
    _subgradients: Array
    norm: float
    certificate: Certificate
    _guarantees: tuple[Guarantee, ...]
    _solved: Solved | None

    @classmethod
    def _of(
        cls,
        function: Function,
        at: ProgramValues,
        certificate: Certificate,
        guarantees: Sequence[Guarantee] = (),
        solved: Solved | None = None,
    ) -> "FittedFunction":
        """Mix the function's scalar components into its outputs."""
        unknowns, outputs = at.form.unknowns, function._outputs
        own = [n for n, each in enumerate(unknowns) if each.functionals[0].function is function]
        guesses = [at.candidate.functions[n] for n in own]
        coef = np.column_stack([guess.coef for guess in guesses])
        offset = np.column_stack([guess.offset for guess in guesses])
        subgradients = np.array([at.candidate.subgradients[n] for n in own])
        with_kernel = slice(outputs.rank)
        return cls(
            function,
            unknowns[own[0]],
            guesses[0].weights,
            coef[:, with_kernel] @ outputs.mixing[:, with_kernel].T,
            offset @ outputs.mixing.T,
            np.linalg.solve(outputs.mixing.T, subgradients).T,
            math.sqrt(sum(at.functions[n].square for n in own)),
            certificate,
            kept_by_model(guarantees),
            solved,
        )

    @property
    def coef(self) -> Array:
        """c, with one entry for each site."""
        return self._shown(self._coef)

    @property
    def subgradients(self) -> Array:
        """For each site, a subgradient g of the rest of the program, constraints included.

        Under ``lam * f.norm_squared``, c = −g / (2·lam), unless other coefficients give the same f
        more accurately. For ``Maximize``, g belongs to minus the objective.
        """
        return self._shown(self._subgradients)

    @property
    def offset_coef(self) -> Array:
        """d: one for each offset function, as declared."""
        return self._shown(self._unknown.space.offset.space.to_declared() @ self._offset)

    @cached_property
    def kernel(self) -> Kernel:
        """The kernel with its defaults filled in, or the hull's member that was learned."""
        return self._unknown.space.mixed(self._weights)

    @cached_property
    def model(self) -> Model:
        """The function alone, which ``save`` writes."""
        unknown = self._unknown
        coef = np.column_stack([unknown.gathered(column) for column in self._coef.T])
        groups = zip(unknown.sites, unknown.grams[0].spans, strict=True)
        terms = tuple(Term.compact(self.kernel, sites, coef[span]) for sites, span in groups)
        several = self._function._outputs.several
        model = unknown.space.model(terms, self._offset, several, self.certificate)
        return replace(model, guarantees=self._guarantees)

    def predict(self, X: Any) -> Array:
        """f(x) + g(x) for each row of X, which need not be one of the program's.

        Parameters
        ----------
        X : array, sparse matrix or data frame
            Rows with the columns of the program's.

        Returns
        -------
        ndarray of shape (rows,) or (rows, outputs)
        """
        return self.model.predict(X)

    @shares_parameters(predict)
    def predict_bounds(self, X: Any) -> tuple[Array, Array]:
        """(lower, upper): the prediction of every exact minimizer lies between them.

        They are infinite unless the certificate has a finite ``error_bound``.
        """
        assert self._solved is not None
        values = self.predict(X)
        below, above = self._solved.prediction_errors(self._function, X)
        return values + self._shown(below), values + self._shown(above)

    @shares_parameters(Function.derivative)
    def derivative(self, X: Any, column: Column | Sequence[Column], *, order: int = 1) -> Array:
        """What ``Function.derivative`` is, at this function and at any rows.

        Returns
        -------
        ndarray of shape (rows,) or (rows, outputs)
        """
        return self.model.derivative(X, column, order=order)

    @shares_parameters(Function.integral)
    def integral(self, low: Any, high: Any) -> Array:
        """What ``Function.integral`` is, at this function and over any boxes.

        Returns
        -------
        float, or ndarray of shape (boxes,)
        """
        return self.model.integral(low, high)

    def _shown(self, columns: Array) -> Array:
        return read_only(self._function._outputs.shown(columns))

    def __repr__(self) -> str:
        fields = [("kernel", self.kernel), ("norm", self.norm), ("sites", f"{len(self.coef):,}")]
        offset = " ".join(f"{each:.6g}" for each in self.offset_coef.flat[:12])
        if offset:
            fields.append(("offset", offset))
        return report(f"Function {self._unknown.name}", fields)


@dataclass(frozen=True, eq=False, repr=False)
class ProgramResult:
    """What ``Program.solve`` returns. ``result[f]`` is the function that it found for f.

    Attributes
    ----------
    certificate : Certificate
        ``primal`` is the objective, and ``dual`` a bound on the optimum: from above under
        ``Maximize``. ``constraint_residual`` is the largest violation.
    solver : str
        The name of the solver whose answer this is.
    guarantees : tuple of Guarantee
        For each ``shape.on(f)``, where it holds: on a whole interval or box, or at stated points.
    """

    _functions: Mapping[Function, FittedFunction]
    certificate: Certificate
    solver: str
    guarantees: tuple[Guarantee, ...]
    _solved: Solved

    @property
    def objective(self) -> float:
        """The objective at the returned functions and variables."""
        return self.certificate.primal

    def uniqueness(self) -> ProgramUniqueness:
        """Whether this is the only solution, and the range of each variable's optimal values."""
        return self._solved.uniqueness()

    @shares_parameters(Solution.prove)
    def prove(self, *, tol: float | None = None, progress: bool | None = None) -> Proof:
        """Bound the optimum, and the objective at this answer, in ball arithmetic.

        The bound on the answer reads your own expressions. That on the optimum trusts the compiler.

        Returns
        -------
        Proof

        Raises
        ------
        InputError
            Unless the program compiled, reads values only, has kernels that ``Solution.prove``
            covers, and has no constraints but those of slack variables.
        """
        tol = self.certificate.tol if tol is None else require_number("tol", tol, at_most=0.5)
        with progress_line(progress) as tell:
            return self._solved.prove(tol, tell)

    def __getitem__(self, function: Function) -> FittedFunction:
        if not isinstance(function, Function) or function not in self._functions:
            names = ", ".join(each.name for each in self._functions) or "none"
            raise InputError(
                f"{function!r} is not one of this program's functions ({names}). Give the Function "
                "itself, as program.functions lists them; a CVXPY variable has its .value."
            )
        return self._functions[function]

    def __repr__(self) -> str:
        verdict = "certified optimal" if self.certificate.optimal else "NOT proved optimal"
        fields = [
            ("objective", f"{self.objective:.10g}"),
            ("relative gap", f"{self.certificate.relative_gap:.1e}"),
            ("solver", self.solver),
            *((f"‖{each.name}‖", f"{fit.norm:.6g}") for each, fit in self._functions.items()),
            *(("shape", each) for each in self.guarantees),
        ]
        return report(f"Program result: {verdict}", fields)
