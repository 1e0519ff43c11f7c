"""The result of a solve."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from convexreg._analysis.enclosure import prediction_errors
from convexreg._analysis.uniqueness import Uniqueness, offset_ranges, uniqueness
from convexreg._certify.judge import Graded
from convexreg._certify.proof import require_flint
from convexreg._data.schema import Column
from convexreg._form.binding import Layout
from convexreg._routing.solving import exact
from convexreg._routing.uncertainty import Uncertainty
from convexreg._runtime.arrays import Array, read_only, require_number
from convexreg._runtime.docstrings import shares_parameters
from convexreg._runtime.progress import progress_line
from convexreg._runtime.report import report
from convexreg.certificate import Certificate, Proof
from convexreg.constraints.base import Constraint
from convexreg.constraints.guarantees import Guarantee, decoded, guarantee_of, kept_by_model
from convexreg.kernels import Kernel, Precomputed
from convexreg.kernels.base import Zero
from convexreg.model import Model


@dataclass(frozen=True, eq=False, repr=False)
class Solution:
    """A model u(x) = Σ coef_i·K(x_i, x) + ψ(x)·offset_coef, with its certificate.

    With several targets or quantiles, arrays have a trailing axis of outputs. The coefficients,
    subgradients, support and multipliers are read-only: copy one to change it.

    Attributes
    ----------
    solver : str
        The name of the solver whose answer this is.

    Examples
    --------
    >>> from convexreg import kernels, networks
    >>> solution = networks.svm([-1.0, 1.0], [-1, 1], kernel=kernels.Linear(), lam=0.25).solve()
    >>> solution.coef.round(6), solution.predict([3.0]).round(6), solution.uniqueness().unique
    (array([-0.5,  0.5]), array([3.]), True)
    """

    _graded: Graded
    _layout: Layout
    _constraints: tuple[Constraint, ...]
    solver: str
    #: False if the problem is an offset alone with no lam, so that the form's is a placeholder.
    _has_lam: bool = True

    @property
    def certificate(self) -> Certificate:
        """The duality gap, and the residual of each condition of the representer theorem."""
        return self._graded.certificate

    @property
    def objective(self) -> float:
        """P at this model; under ``max_norm`` the mean loss alone, and at lam = 0 ‖f‖² alone."""
        return self.certificate.primal

    @property
    def norm(self) -> float:
        """‖f‖ = √(c'Kc)."""
        return self._graded.evaluation.norm

    @property
    def lam(self) -> float:
        """The problem's lam, or 0 if it has none.

        Under ``max_norm`` it is the equivalent one: 0 if the bound is slack.
        """
        form = self._graded.form
        idle = form.hard or form.regularizer.is_slack(self.norm) or not self._has_lam
        return 0.0 if idle else form.lam

    @property
    def kernel(self) -> Kernel | None:
        """The kernel with its defaults filled in, or the hull's member that was learned."""
        kernel = self._graded.form.kernel
        if self._layout.precomputed:
            return Precomputed()
        return None if kernel == Zero() else kernel

    @cached_property
    def coef(self) -> Array:
        """c: one for each row of X, and exactly 0 off the support."""
        coef = self._graded.candidate.coef[: self._graded.form.rows]
        return read_only(self._layout.spread(coef))

    @cached_property
    def offset_coef(self) -> Array:
        """d: one for each offset function, as declared."""
        declared = self._graded.form.offset.bound.space.to_declared()
        return read_only(self._layout.shown(declared @ self._graded.candidate.offset))

    @cached_property
    def subgradients(self) -> Array:
        """a_i ∈ ∂ℓ(y_i, u_i), and 0 in rows of zero weight.

        c_i = −q_i·a_i / (2·lam), unless ``coef`` gives the same f on fewer rows, as for Nyström.
        At lam = 0 they are normals to the constraints, with c_i = −q_i·a_i / 2.
        """
        return read_only(self._layout.spread(self._graded.subgradients))

    @cached_property
    def support(self) -> Array:
        """The numbers of the rows whose coefficient is not 0."""
        return read_only(np.flatnonzero(self.coef.reshape(len(self.coef), -1).any(axis=1)))

    @property
    def multipliers(self) -> tuple[Array, ...]:
        """An array for each constraint: the objective's gain for each unit of loosening."""
        found = self._graded.candidate.multipliers
        return tuple(
            read_only(np.concatenate([found[part.rule][part.multipliers] for part in parts]))
            for parts in self._layout.rule_parts
        )

    @property
    def history(self) -> Array:
        """Under a hull, a row of (objective, relative gap) for each round of kernel learning."""
        return np.array(self._graded.candidate.history).reshape(-1, 2)

    @cached_property
    def guarantees(self) -> tuple[Guarantee, ...]:
        """For each constraint, where it holds: on a whole interval or box, or at stated points."""
        return tuple(decoded(each, self._layout.schema) for each in self._guarantees())

    @cached_property
    def model(self) -> Model:
        """The fitted function alone, with the guarantees of its shapes."""
        form, found = self._graded.form, self._graded.candidate
        model = self._layout.model(form, found.coef, found.offset, self.certificate)
        return replace(model, guarantees=kept_by_model(self._guarantees()))

    def _guarantees(self) -> list[Guarantee]:
        rules, layout = self._graded.form.constraints, self._layout
        holds, found = self._graded.feasible, []
        for constraint, parts in zip(self._constraints, layout.rule_parts, strict=True):
            own = [part.declared or rules[part.rule] for part in parts]
            found.append(guarantee_of(constraint, own, layout.schema, holds))
        return found

    def predict(self, X: Any) -> Array:
        """The real value f(x) + g(x) for each row of X. A classifier's label is its sign.

        Parameters
        ----------
        X : array, sparse matrix or data frame
            Rows with the columns of the problem's X.
        """
        return self.model.predict(X)

    @shares_parameters(Model.derivative)
    def derivative(self, X: Any, column: Column | Sequence[Column], *, order: int = 1) -> Array:
        """A partial derivative of ``predict``, as ``Model.derivative`` gives it."""
        return self.model.derivative(X, column, order=order)

    @shares_parameters(Model.integral)
    def integral(self, low: Any, high: Any) -> Array:
        """The integral of ``predict`` over a box, as ``Model.integral`` gives it."""
        return self.model.integral(low, high)

    @shares_parameters(predict)
    def predict_bounds(self, X: Any) -> tuple[Array, Array]:
        """(lower, upper): the prediction of every exact minimizer lies between them."""
        points = self._uncertainty.points(X)
        values = self.predict(X)
        below, above = map(self._layout.shown, prediction_errors(self._graded, points))
        return values + below, values + above

    def prove(self, *, tol: float | None = None, progress: bool | None = None) -> Proof:
        """Bound min P from below and P at this model from above, in ball arithmetic.

        Every float is read as an exact rational, and nothing that the solver or the certificate
        computed is trusted. An unfinished solution gets a large gap that is true. Each pair of a
        row and a support vector costs about a microsecond for each term of the kernel, and
        several hundred times that for a Matérn kernel whose nu is not a whole number plus ½.
        Ctrl-C stops the work.

        Parameters
        ----------
        tol : float, default=None
            The relative gap that counts as optimal; by default, the certificate's.
        progress : bool, default=None
            Whether to show progress. None shows it in a terminal, once the work runs long.

        Returns
        -------
        Proof
            ``lower``, ``upper``, ``gap``, ``relative_gap`` and ``optimal``.

        Raises
        ------
        InputError
            For constraints, lam=0, a loss or kernel of your own, a precomputed, spline or Nyström
            kernel, or any hull but a ``Hull`` of plain kernels.
        ImportError
            Without python-flint, which ``pip install "convexreg[proof]"`` installs.

        Examples
        --------
        >>> from convexreg import kernels, networks
        >>> problem = networks.svm([-1.0, 1.0], [-1, 1], kernel=kernels.Linear(), lam=1)
        >>> proof = problem.solve().prove()
        >>> proof.optimal, proof.lower <= 0.75 <= proof.upper
        (True, True)
        """
        tol = self.certificate.tol if tol is None else require_number("tol", tol, at_most=0.5)
        require_flint()
        from convexreg._certify.proof.prover import prove

        with progress_line(progress) as tell:
            return prove(self._graded, self._layout, tol, tell)

    def predict_terms(self, X: Any) -> Array:
        """A column for each term of a sum or component of a hull, and a last one for the offset.

        They add up to ``predict``. If the offset holds a free constant, each term has mean 0 on
        the training rows. A spline's term includes its straight line.

        Parameters
        ----------
        X : array, sparse matrix or data frame
            Rows with the training columns.

        Returns
        -------
        ndarray of shape (rows, terms + 1) or (rows, terms + 1, outputs)

        Examples
        --------
        >>> from convexreg import kernels, networks
        >>> X, y = [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 4, 2, 6]
        >>> kernel = kernels.Linear().on(0) + kernels.Linear().on(1)
        >>> solution = networks.ls_svm(X, y, kernel=kernel, lam=1e-6).solve()
        >>> solution.predict_terms([[1, 0]]).round(3)
        array([[ 1., -2.,  3.]])
        """
        terms = self._uncertainty.terms(X, self.predict(X))
        return terms if self._layout.several else terms[..., 0]

    def standard_error(self, X: Any, *, term: int | None = None) -> Array:
        """The statistical uncertainty of f(x) + g(x), without the noise in a new y.

        It is the posterior's standard deviation, with the penalty read as a Gaussian process
        prior and a flat prior on the free offset. For the square loss and S rows::

            s²/(S·lam) · (K(x, x) − b'M⁻¹b),    s² = S·P/(S − rank Ψ)
            b = (K(x, rows), ψ(x)),    M = [[K + S·lam·I, Ψ], [Ψ', 0]]

        The logistic, multinomial, Poisson and Gamma losses use Laplace's method, on the scale of
        u; Gamma's dispersion is Pearson's. Other losses are refused. Whole weights count as rows,
        and others as precisions. lam and the kernel count as known, so they should be well tuned.
        Under constraints it is the unconstrained model's, with a warning.

        Parameters
        ----------
        X : array, sparse matrix or data frame
            Rows with the training columns.
        term : int, default=None
            A column of ``predict_terms``, in place of the whole function.

        Returns
        -------
        ndarray of shape (rows,) or (rows, outputs)

        Examples
        --------
        >>> from convexreg import Problem, losses
        >>> solution = Problem([[0], [1]], [1, 3], loss=losses.Square(), kernel=None).solve()
        >>> solution.standard_error([[0]]).round(6)  # That of a mean
        array([1.])
        """
        points, number = self._uncertainty.points(X), self._uncertainty.term_number(term)
        return self._layout.shown(self._uncertainty.posterior().standard_errors(points, number))

    @shares_parameters(standard_error)
    def band(
        self, X: Any, *, level: float = 0.95, simultaneous: bool = False, term: int | None = None
    ) -> tuple[Array, Array]:
        """The fit, less and plus a multiple of ``standard_error``.

        A band covers the truth on average over x, and misses at features that are sharper than
        the kernel. It is statistics, where ``predict_bounds`` is a proof about the optimizer.

        Parameters
        ----------
        level : float, default=0.95
            The posterior probability within the band.
        simultaneous : bool, default=False
            Cover all the rows of X at once. The multiple then comes from 10,000 seeded draws.

        Returns
        -------
        lower, upper : ndarray

        Examples
        --------
        >>> from convexreg import Problem, losses
        >>> solution = Problem([[0], [1]], [1, 3], loss=losses.Square(), kernel=None).solve()
        >>> [end.round(2) for end in solution.band([[0]])]
        [array([0.04]), array([3.96])]
        """
        points, number = self._uncertainty.points(X), self._uncertainty.term_number(term)
        reach = self._uncertainty.posterior().half_widths(points, level, simultaneous, number)
        values = self.predict(X) if number is None else self.predict_terms(X)[:, number]
        return values - self._layout.shown(reach), values + self._layout.shown(reach)

    @property
    def degrees_of_freedom(self) -> float | Array:
        """The trace of the hat matrix, under the losses that ``standard_error`` takes.

        Several targets have one each. The multinomial loss has one for all its classes.
        """
        traces = self._uncertainty.posterior().freedom
        apart = self._layout.several and self._graded.form.loss.separable
        return traces.copy() if apart else float(traces[0])

    @cached_property
    def _uncertainty(self) -> Uncertainty:
        return Uncertainty(self._graded, self._layout, self.lam)

    def uniqueness(self) -> Uniqueness:
        """Whether this is the only minimizer and, if not, the range of the optimal offsets."""
        return uniqueness(exact(self._graded), self._layout.several)

    def _fields(self) -> list[tuple[str, Any]]:
        certificate = self.certificate
        fields = [
            ("objective", f"{self.objective:.10g}"),
            ("relative gap", f"{certificate.relative_gap:.1e}"),
            ("solver", self.solver),
            ("kernel", self.kernel),
            ("lam", self.lam),
            ("‖f‖", self.norm),
            ("support", f"{len(self.support):,} of {self._layout.rows:,} rows"),
        ]
        if self.offset_coef.size:
            shown = np.array2string(
                self.offset_coef.T, precision=6, threshold=12, max_line_width=999
            )
            ranges = offset_ranges(self._graded)
            tied = " (not unique: see uniqueness())" if (ranges[:, 0] < ranges[:, 1]).any() else ""
            fields.append(("offset", shown.replace("\n", "") + tied))
        return fields + [("constraint", guarantee) for guarantee in self.guarantees]

    def __repr__(self) -> str:
        verdict = "certified optimal" if self.certificate.optimal else "NOT proved optimal"
        return report(f"Solution: {verdict}", self._fields())


class Ball(Solution):
    """An SVDD solution: a ball in the kernel's space. ``predict`` is (radius² − distance²) / 4."""

    @property
    def centre(self) -> Array:
        """α, which sums to 1: the centre is Σ α_i·K(x_i, ·), or α @ X for the linear kernel."""
        return 2 * self.coef

    @property
    def radius(self) -> float:
        """√(4·(b + ‖f‖²))."""
        return 2 * math.sqrt(max(float(self.offset_coef[0]) + self.norm**2, 0.0))

    def _fields(self) -> list[tuple[str, Any]]:
        return [*super()._fields(), ("radius", self.radius)]


def judgement(solution: Solution) -> Graded:
    """For the rest of the package: all that the judge found about a solution."""
    return solution._graded
