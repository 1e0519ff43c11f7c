"""The declaration of a regularization network, and all that can be asked of it."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from convexreg._analysis.existence import Existence
from convexreg._certify.evaluation import Evaluation
from convexreg._certify.judge import Graded, grade
from convexreg._form.binding import Layout, bind
from convexreg._form.candidate import Candidate
from convexreg._form.form import Form
from convexreg._form.formula import formula
from convexreg._form.nystrom import under_full_kernel
from convexreg._routing import solving
from convexreg._routing.comparison import Comparison, compare
from convexreg._routing.cvxpy_problem import CvxpyProblem, at_enough_locations
from convexreg._routing.existence import decide_existence
from convexreg._runtime.arrays import Array, as_settings, require_number
from convexreg._runtime.docstrings import shares_parameters
from convexreg._solvers.base import Settings
from convexreg.certificate import Certificate
from convexreg.constraints.base import Constraint
from convexreg.errors import ConvexRegError, InputError
from convexreg.kernels import Kernel
from convexreg.kernels.hull import KernelSet
from convexreg.losses import Loss
from convexreg.model import Model
from convexreg.offsets import Constant
from convexreg.offsets.declarations import Offset
from convexreg.solution import Solution, judgement

if TYPE_CHECKING:
    import cvxpy

    from convexreg.program import Program

_CONSTANT = Constant()


class Problem:
    """Minimize Σ q_i·ℓ(y_i, f(x_i) + g(x_i)) + lam·‖f‖² over f and an offset g.

    q holds the sample weights, divided by their sum, times the class weights. Give ``lam``
    (Tikhonov), or ``max_norm`` to minimize the loss subject to ‖f‖ ≤ max_norm (Ivanov).

    Parameters
    ----------
    X : array, sparse matrix or data frame of shape (n, columns)
        The inputs. A 1-D array is one column. Nothing is standardized, and nothing is modified.
    y : array of shape (n,) or (n, outputs), default=None
        The targets: −1 and +1 for a margin loss, and None for one class. Several outputs share
        the kernel and lam, and their objectives add up.
    loss : losses.Loss
        ℓ, such as ``losses.Hinge()``.
    kernel : kernels.Kernel, a hull of kernels, or None
        The space of f. From a hull, the best member is learned. None fits the offset alone.
    lam : float, default=None
        The weight of ‖f‖². scikit-learn's C is 1 / (2·lam·Σ sample_weight). With 0, the objective
        is ‖f‖² and the loss must vanish: the hard margin, or the least-norm interpolant.
    max_norm : float, default=None
        A bound on ‖f‖, in place of ``lam``.
    offset : one of ``offsets`` or None, default=offsets.Constant()
        The space of g: by default a free intercept. None is no offset.
    sample_weight : array of shape (n,), default=None
        A weight of 3 equals three copies of the row, and a weight of 0 drops it.
    class_weight : "balanced" or dict, default=None
        A factor for each label, such as ``{1: 3.0, -1: 1.0}``. As in scikit-learn, the products
        with the sample weights are not normalized again.
    constraints : list of ``constraints``, default=()
        Convex conditions on f + g.

    Examples
    --------
    >>> from convexreg import Problem, kernels, losses
    >>> problem = Problem([-1.0, 1.0], [-1, 1], loss=losses.Hinge(), kernel=kernels.Linear(), lam=1)
    >>> solution = problem.solve()
    >>> solution.certificate.optimal, round(solution.objective, 6)
    (True, 0.75)
    """

    _diagonal_shift: ClassVar[float] = 0.0
    _solution_type: ClassVar[type[Solution]] = Solution

    def __init__(
        self,
        X: Any,
        y: Any = None,
        *,
        loss: Loss,
        kernel: Kernel | KernelSet | None,
        lam: float | None = None,
        max_norm: float | None = None,
        offset: Offset | None = _CONSTANT,
        sample_weight: Any = None,
        class_weight: Any = None,
        constraints: Sequence[Constraint] = (),
    ) -> None:
        self._lam = None if lam is None else require_number("lam", lam, zero=True)
        self._kernel, self._offset = kernel, offset
        listed = constraints or ()
        self._constraints = tuple(listed) if isinstance(listed, Iterable) else (listed,)
        form, self._layout = bind(
            X,
            y,
            loss=loss,
            kernel=kernel,
            offset=offset,
            sample_weight=sample_weight,
            class_weight=class_weight,
            constraints=self._constraints,
        )
        if self._diagonal_shift:
            form = form.observing(diagonal_shift=self._diagonal_shift)
        self._declared = self._regularized(form, max_norm)

    @property
    def _form(self) -> Form:
        for fingerprint in self._layout.fingerprints:
            fingerprint.require_unchanged()
        return self._declared.current()

    @property
    def loss(self) -> Loss:
        """The loss, as declared."""
        return self._declared.declared_loss

    @property
    def kernel(self) -> Kernel | KernelSet | None:
        """The kernel or hull, as declared; ``solution.kernel`` has its defaults filled in."""
        return self._kernel

    @property
    def offset(self) -> Offset | None:
        """The offset, as declared."""
        return self._offset

    @property
    def lam(self) -> float | None:
        """The weight of ‖f‖², also where a network was given C or nu."""
        return self._lam

    def solve(
        self,
        solver: str = "auto",
        *,
        tol: float | None = None,
        time_limit: float | None = None,
        polish: bool = True,
        formulation: str | None = None,
        progress: bool | None = None,
    ) -> Solution:
        """Solve, and certify the answer. One that misses ``tol`` is returned with a warning.

        Parameters
        ----------
        solver : str, default="auto"
            "closed_form", "native", "alternating" (for hulls), or a CVXPY solver's name. "auto"
            tries the fastest that applies, and moves on if it fails to certify.
        tol : float, default=None
            The relative gap to certify. None is 1e-8, or 1e-6 for a hull.
        time_limit : float, default=None
            Seconds, checked between steps. Without it, the work is still bounded.
        polish : bool, default=True
            False keeps the solver's own answer: no exact zeros, no rule to choose among optimal
            offsets, and no falling back on the offset alone.
        formulation : {"socp", "qcqp", "sdp"}, default=None
            How a CVXPY solver is given a hull.
        progress : bool, default=None
            Whether to show progress on standard error. None shows it in a terminal, after 1.5 s.

        Returns
        -------
        Solution

        Raises
        ------
        NoMinimizerError, InfeasibleError
            If there is no solution.
        TooLargeError
            If the work would not fit in ``memory_budget``.
        """
        options = tol, time_limit, polish, formulation, progress
        with solving.settings_for(self._form, *options) as settings:
            return self._solve(self._form, solver, settings, None)

    @shares_parameters(solve)
    def path(
        self,
        lams: Iterable[float],
        *,
        solver: str = "auto",
        tol: float | None = None,
        progress: bool | None = None,
    ) -> list[Solution]:
        """A solution for each lam, in the order given; each starts from that of the next larger.

        Parameters
        ----------
        lams : list of float
            The weights of ‖f‖².

        Returns
        -------
        list of Solution
        """
        if self._form.regularizer.radius < math.inf:
            raise InputError("path varies lam, so declare the problem with lam and not max_norm.")
        values = as_settings("lams", list(lams) if isinstance(lams, Iterable) else lams)
        if values.ndim != 1:
            raise InputError(f"lams must be a list of numbers, got {lams!r}.")
        forms = [self._with_lam(require_number("lam", float(lam), zero=True)) for lam in values]
        if len(forms) > 2 and self._form.gram.repays_holding:
            self._form.gram.hold_if_room(0.25)
        solutions, start = {}, None
        with solving.settings_for(self._form, tol, progress=progress) as settings:
            for index in np.argsort(-values, kind="stable"):
                solutions[index] = self._solve(forms[index], solver, settings, start)
                start = judgement(solutions[index]).candidate
        return [replace(solutions[index], _has_lam=True) for index in np.arange(len(forms))]

    def objective(
        self, coef: Any, offset_coef: Any = None, *, kernel: Kernel | None = None
    ) -> float:
        """P at any coefficients.

        Parameters
        ----------
        coef : array of shape (n,) or (n, outputs)
            c, with one entry for each row of X.
        offset_coef : array, default=None
            d, with one entry for each offset function.
        kernel : kernels.Kernel, default=None
            Under a hull, the member that the coefficients go with.

        Returns
        -------
        float
        """
        candidate = self._candidate(coef, offset_coef, kernel)
        form = candidate.completed(self._form)
        with np.errstate(over="ignore", invalid="ignore"):
            return Evaluation.of(form, candidate.coef, candidate.offset).objective

    @shares_parameters(objective, solve)
    def certify(
        self,
        coef: Any,
        offset_coef: Any = None,
        *,
        dual: Any = None,
        kernel: Kernel | None = None,
        tol: float | None = None,
    ) -> Certificate:
        """Grade any coefficients, from any library, a ``Solution``, or a program's ``result[f]``.

        Parameters
        ----------
        coef : array of shape (n,) or (n, outputs), Solution, Model or result[f]
            c. A Nyström solution is graded against this problem's full kernel, in one pass.
        dual : array, default=None
            A dual point, scaled like ``coef``. Without one, ``coef`` itself is tried and then a
            solver's, since every feasible dual point gives a valid bound.

        Returns
        -------
        Certificate

        Examples
        --------
        >>> from convexreg import kernels, networks
        >>> problem = networks.svm([-1.0, 1.0], [-1, 1], kernel=kernels.Linear(), lam=1)
        >>> problem.certify([-0.25, 0.25], [0.0]).optimal, problem.certify([-1, 1], [0]).optimal
        (True, False)
        """
        form, layout, tol = self._form, self._layout, solving.tolerance(self._form, tol)
        if not isinstance(coef, Solution) and isinstance(getattr(coef, "model", coef), Model):
            program = self.to_program()  # Only a program grades a function on other points.
            return program.certify({program.functions[0]: coef}, tol=tol)
        if isinstance(coef, Solution):
            theirs = judgement(coef)
            full = under_full_kernel(theirs.form, theirs.candidate, form) if dual is None else None
            if full:
                return grade(form, full, tol).certificate
            candidate = self._adopt(coef)
        else:
            candidate = self._candidate(coef, offset_coef, kernel)
        if dual is not None:
            point = self._gathered(layout.read("dual", dual, layout.rows, form.outputs))
            return grade(form, replace(candidate, dual=point), tol).certificate
        own = grade(form, candidate, tol)
        if own.certificate.optimal:
            return own.certificate
        try:
            best = solving.solve(self._form, "auto", Settings(tol / 8)).graded.candidate
        except ConvexRegError:
            return own.certificate
        helped = grade(form, candidate.with_dual_of(best), tol)
        return (helped if helped.beats(own) else own).certificate

    def existence(self) -> Existence:
        """Whether a minimizer exists, why, and if not, the direction in which P keeps falling."""
        verdict = decide_existence(self._form)
        if verdict.direction is None:
            return verdict
        direction = self._form.offset.bound.space.to_declared() @ verdict.direction
        return replace(
            verdict, direction=self._layout.shown(direction / np.abs(direction).max()) + 0.0
        )

    def compare(self, *, time_limit: float | None = None) -> Comparison:
        """Each solver's own answer, side by side.

        Parameters
        ----------
        time_limit : float, default=None
            Seconds for each solver.

        Returns
        -------
        Comparison
        """
        return compare(self._form, time_limit)

    @shares_parameters(solve)
    def to_cvxpy(self, *, formulation: str | None = None) -> CvxpyProblem[Solution]:
        """The primal as a ``cvxpy.Problem``, to inspect or to solve with options of your own.

        Returns
        -------
        CvxpyProblem

        Examples
        --------
        >>> from convexreg import kernels, networks
        >>> handed = networks.svm([-1.0, 1.0], [-1, 1], kernel=kernels.Linear(), lam=1).to_cvxpy()
        >>> _ = handed.problem.solve(solver="CLARABEL")
        >>> handed.solution().certificate.optimal
        True
        """
        return CvxpyProblem(self._form, self._layout, formulation, self._solution)

    def dual(self) -> "cvxpy.Problem":
        """The dual, as a ``cvxpy.Problem`` whose optimal value is min P.

        Its variable ``a`` holds the subgradients of the rows of positive weight, and ``mu`` the
        constraints' multipliers. F is a factor of the Gram matrix, and Psi the offset's basis. A
        shape is imposed at the points that a solve finds to be enough.

        Returns
        -------
        cvxpy.Problem

        Examples
        --------
        >>> from convexreg import kernels, networks
        >>> dual = networks.svm([-1.0, 1.0], [-1, 1], kernel=kernels.Linear(), lam=1).dual()
        >>> round(float(dual.solve("CLARABEL")), 6), dual.var_dict["a"].value.round(6)
        (0.75, array([ 1., -1.]))
        """
        from convexreg._routing.dual_problem import dual_problem

        form = self._form
        settings = Settings(solving.tolerance(form, None))
        return dual_problem(at_enough_locations(form, settings)[0])

    def to_program(self) -> "Program":
        """The same problem, P itself, as a ``Program`` to extend.

        Its ``functions`` hold one for each output, with this problem's widths, centres and offset.
        A shape stays a shape, which the program proves on the same region.

        Returns
        -------
        Program

        Raises
        ------
        InputError
            For a hull that several outputs share.

        Examples
        --------
        >>> from convexreg import Program, kernels, networks
        >>> base = networks.svm([-1.0, 1.0], [-1, 1], kernel=kernels.Linear(), lam=1).to_program()
        >>> (f,) = base.functions
        >>> extended = Program(base.objective, [*base.constraints, f.derivative(0, 0) >= 1])
        >>> round(base.solve().objective, 6), round(extended.solve().objective, 6)
        (0.75, 1.0)
        """
        from convexreg.program.from_problem import as_program

        form, losses = self._as_written()
        return as_program(
            form, self._layout, (self._kernel, self._offset), losses, self._constraints
        )

    def __repr__(self) -> str:
        return formula(self._form, self._layout, self._kernel, self._offset, self._constraints)

    def _as_written(self) -> tuple[Form, Callable[[Any, Any], Any]]:
        """The form on the user's rows and offset, and its rows' losses in CVXPY."""
        return self._form, self._form.loss.expression

    def _gathered(self, coef: Array) -> Array:
        """Coefficients of the user's rows as those of the form's."""
        return coef[self._layout.kept]

    def _with_lam(self, lam: float) -> Form:
        return self._form.with_lam(lam)

    def _regularized(self, form: Form, max_norm: float | None) -> Form:
        penalized = form.offset.has_penalty
        if max_norm is None:
            if self._lam is None and (self._kernel is not None or penalized):
                raise InputError("Give lam, the weight of ‖f‖², or max_norm, a bound on ‖f‖.")
            return form.with_lam(1.0 if self._lam is None else self._lam)
        if self._lam is not None:
            raise InputError(f"Give lam or max_norm, not both: got {self._lam:g} and {max_norm}.")
        if penalized or self._kernel is None:
            raise InputError(
                "max_norm bounds the kernel's part, so it needs a kernel and an offset with no "
                "penalty. Give lam instead."
            )
        radius = require_number("max_norm", max_norm)
        # The equivalent lam is at most the loss of the zero model over max_norm².
        at_zero = abs(float(np.mean(form.loss.value(form.y, np.zeros(form.y.shape)))))
        guess = at_zero if 0 < at_zero < math.inf else 1.0
        return replace(
            form, regularizer=form.regularizer.as_bound(guess / (16 * radius**2), radius)
        )

    def _solve(
        self, form: Form, solver: str, settings: Settings, start: Candidate | None
    ) -> Solution:
        outcome = solving.solve(form, solver, settings, start)
        solving.warn_if_doubtful(outcome, settings, stacklevel=3)
        return self._solution(outcome.graded, outcome.solver)

    def _solution(self, graded: Graded, solver: str) -> Solution:
        has_lam = self._lam is not None or self._form.regularizer.radius < math.inf
        return self._solution_type(graded, self._layout, self._constraints, solver, has_lam)

    def _candidate(self, coef: Any, offset_coef: Any, kernel: Kernel | None) -> Candidate:
        form, layout = self._form, self._layout
        if kernel is not None:
            form = form.with_kernel(form.regularizer.member(kernel))
        elif form.regularizer.learns_kernel:
            raise InputError("Under a hull, give kernel: the member that the coefficients go with.")
        given = layout.read("coef", coef, layout.rows, form.outputs)
        if np.delete(given, layout.kept, axis=0).any():
            raise InputError("coef must be 0 in the rows of zero weight, which count as dropped.")
        space = form.offset.bound.space
        offset = space.from_declared() @ layout.read(
            "offset_coef", offset_coef, space.size, form.outputs
        )
        own = self._gathered(given)
        padded = np.pad(own, ((0, form.size - form.rows), (0, 0)))
        return replace(Candidate.zero(form), coef=padded, offset=offset, dual=own)

    def _adopt(self, solution: Solution) -> Candidate:
        """A solution's candidate; from another problem, only its coefficients are taken."""
        theirs = judgement(solution).candidate
        if solution._layout is self._layout:
            return theirs
        if theirs.coef[len(theirs.dual) :].any():
            raise InputError(
                "This solution has terms from another problem's constraints, so its coefficients "
                "do not describe it here. Certify it with its own problem."
            )
        kernel = solution.kernel if self._form.regularizer.learns_kernel else None
        return self._candidate(solution.coef, solution.offset_coef, kernel)


def standard_form(problem: Problem) -> tuple[Form, Layout]:
    """For the rest of the package: a problem as the solvers and the judge see it."""
    return problem._form, problem._layout


def solution_of(problem: Problem, graded: Graded, solver: str) -> Solution:
    """For the rest of the package: a point that the judge has graded, as the problem's solution."""
    return problem._solution(graded, solver)
