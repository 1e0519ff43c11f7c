"""A CVXPY problem compiled for one solver, and solved in units that suit that solver."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import cvxpy as cp
import numpy as np
from cvxpy.reductions.solution import Solution
from scipy import sparse

from convexreg._cones.program import ConeProgram, Cones, rescaled
from convexreg._cones.scaling import ScaledProgram, Units
from convexreg._cones.witnesses.conic import DualPoint, dual_point
from convexreg._runtime.arrays import Array
from convexreg._runtime.cvxpy_call import raw_answer, solver_options
from convexreg._runtime.spans import spans_of, split_into

# The names under which CVXPY hands these solvers their blocks of rows: (matrix, right side).
_BLOCKS = ("A", "b"), ("G", "h"), ("F", "G")
_SCALED = "CLARABEL", "ECOS", "HIGHS", "OSQP", "SCS"
# Below this many entries in the constraints, Clarabel's simple factorization is its faster one.
_FEW_ENTRIES = 100_000
_FEW_VARIABLES = 200


@dataclass(frozen=True, eq=False)
class Reply:
    """A solver's answer to a scaled program. Under "infeasible" z is a ray; under "unbounded" x."""

    status: str
    scaled: ScaledProgram
    x: Array
    z: Array

    @property
    def has_point(self) -> bool:
        claimed = self.status not in cp.settings.INF_OR_UNB
        return claimed and bool(np.isfinite(self.x).all() and np.isfinite(self.z).all())

    @cached_property
    def dual_point(self) -> DualPoint:
        """Checked, and in the scaled program's units."""
        return dual_point(self.scaled.program, self.x, self.z)

    @property
    def objective(self) -> float:
        return self.scaled.units.objective * self.scaled.program.objective(self.x)


class CompiledProblem:
    """The problem at its Parameters' present values. Solving leaves its variables alone."""

    def __init__(self, problem: cp.Problem, solver: str, alike: Sequence[Any] = ()) -> None:
        """The entries of each of the ``alike`` variables share one unit."""
        self.problem, self.solver = problem, solver
        afresh = bool(problem.parameters()) and not problem.is_dpp()
        # The memory of CVXPY's default backend grows as the square of the number of variables.
        backend = cp.COO_CANON_BACKEND if len(problem.variables()) > _FEW_VARIABLES else None
        self._data, self._chain, self._inverse = problem.get_problem_data(
            solver, ignore_dpp=afresh, canon_backend=backend, solver_opts={}
        )
        layout = self._data[cp.settings.PARAM_PROB]
        self._constraints, self._stacked = layout.constraints, layout.x
        self._groups = np.arange(layout.x.size)
        for columns in map(self.columns, alike):
            self._groups[columns] = columns[:1]
        self._blocks = [(A, b) for A, b in _BLOCKS if sparse.issparse(self._data.get(A))]
        self._costs = "q" if "q" in self._data else "c"
        self.program = self._read()

    def columns(self, variable: cp.Variable | Array) -> Array:
        """Where a variable lies in x, if anywhere. An empty array stands for an empty variable."""
        starts = self._data[cp.settings.PARAM_PROB].var_id_to_col
        if not (isinstance(variable, cp.Variable) and variable.id in starts):
            return np.zeros(0, int)
        return starts[variable.id] + np.arange(variable.size)

    def rows(self, constraint: cp.Constraint) -> slice:
        """Where a linear constraint lies among the rows."""
        numbers = [each.id for each in self._constraints]
        return spans_of(each.size for each in self._constraints)[numbers.index(constraint.id)]

    @cached_property
    def in_data_units(self) -> ScaledProgram:
        return self._scaled(self.program, self._data_units)

    @cached_property
    def _data_units(self) -> Units:
        return Units.estimated(self.program, self._groups)

    def attempts(
        self, accuracy: float, deadline: float, *, objective: float = 0.0, feasibility: bool = False
    ) -> Iterator[Reply]:
        """Answers in the units of the data, then of the answers so far, then as written.

        ``objective`` is its size, if that is known. Under ``feasibility`` the cost is dropped.
        """
        program = self.program.without_objective() if feasibility else self.program
        is_plain = not (objective or feasibility)
        units = self._data_units if is_plain else Units.estimated(program, self._groups, objective)
        for finer in (1.0, 1e-1, 1e-2) if self.solver in _SCALED else ():
            scaled = self.in_data_units if is_plain and finer == 1 else self._scaled(program, units)
            if feasibility:  # With no cost at all, an interior-point method drifts far out.
                identity = sparse.eye_array(len(program.c), format="csr")
                scaled = replace(scaled, program=replace(scaled.program, P=identity))
            reply = self._solve(scaled, finer * accuracy, deadline, quick=finer == 1)
            yield reply
            if time.monotonic() >= deadline:
                return
            if reply.has_point:
                units = units.around(scaled.original_primal(reply.x), reply.objective)
            else:  # A solution far larger than its units looks like no solution.
                units = Units(1e4 * units.variables, 1e4 * units.objective)
        yield self._solve(ScaledProgram.as_written(program), 1e-2 * accuracy, deadline, quick=False)

    def _scaled(self, program: ConeProgram, units: Units) -> ScaledProgram:
        return ScaledProgram.of(program, units, ordered=self.solver == "CLARABEL")

    def values(self, reply: Reply) -> tuple[dict[int, Any], dict[int, Any]]:
        """The answer by the id of each of the problem's variables, and of each constraint."""
        x, z = reply.scaled.original_primal(reply.x), reply.scaled.original_dual(reply.z)
        parts = split_into(z, [each.size for each in self._constraints])
        duals = {
            each.id: part.item() if part.size == 1 else part
            for each, part in zip(self._constraints, parts, strict=True)
        }
        solution = Solution(cp.OPTIMAL, 0.0, {self._stacked.id: x}, duals, {})
        # The last step is the solver's own, which ``_solve`` has undone.
        for step, record in zip(self._chain.reductions[-2::-1], self._inverse[-2::-1], strict=True):
            solution = step.invert(solution, record)
        return solution.primal_vars, solution.dual_vars

    def _read(self) -> ConeProgram:
        data, count = self._data, len(self._groups)
        if self.solver not in _SCALED:  # Its data is not understood, and is passed on as it is.
            cones = Cones(data[cp.settings.PARAM_PROB].cone_dims)
            P, A = sparse.csr_array((count, count)), sparse.csr_array((cones.size, count))
            return ConeProgram(P, np.zeros(count), 0.0, A, np.zeros(cones.size), cones)
        blocks = [sparse.csr_array(data[A]) for A, _ in self._blocks]
        A = sparse.vstack(blocks or [sparse.csr_array((0, count))], "csr")
        b = np.concatenate([np.empty(0), *(data[b] for _, b in self._blocks)])
        # A row with an infinite limit becomes 0 ≤ 1, or 0 ≤ −1.
        finite = ~np.isinf(b)
        A = rescaled(A, rows=1.0 * finite)
        P = sparse.csr_array((count, count) if data.get("P") is None else data["P"])
        constant = float(self._inverse[-1][cp.settings.OFFSET])
        cones = Cones(data["dims"])
        return ConeProgram(
            P, data[self._costs], constant, A, np.where(finite, b, np.sign(b)), cones
        )

    def _written(self, scaled: ScaledProgram) -> dict[str, Any]:
        """The solver's data for the scaled program."""
        data, program, start = dict(self._data), scaled.program, 0
        data[self._costs] = program.c
        if data.get("P") is not None:
            data["P"] = sparse.csc_array(program.P)
        for A, b in self._blocks:
            rows = slice(start, start + len(data[b]))
            data[A], data[b], start = sparse.csc_array(program.A[rows]), program.b[rows], rows.stop
        for limits in ("lower_bounds", "upper_bounds"):
            if data.get(limits) is not None:
                data[limits] = data[limits] / scaled.units.variables
        return data

    def _solve(self, scaled: ScaledProgram, accuracy: float, deadline: float, quick: bool) -> Reply:
        """Run the solver once. ``quick`` skips iterative refinement, which a QP rarely needs."""
        program = scaled.program
        options = solver_options(self.solver, accuracy, deadline - time.monotonic())
        if self.solver == "CLARABEL":
            options["iterative_refinement_enable"] = not quick or bool(program.cones.curved)
            options["direct_solve_method"] = "qdldl" if program.A.nnz < _FEW_ENTRIES else "auto"
        data = self._written(scaled) if self.solver in _SCALED else self._data
        x, z = np.full(len(program.c), np.nan), np.full(len(program.b), np.nan)
        try:
            answer = raw_answer(self.problem, self._chain, data, options)
        except (cp.SolverError, ValueError, ArithmeticError):
            return Reply("numerical failure", scaled, x, z)
        solution = self._chain.solver.invert(answer, self._inverse[-1])
        if self.solver == "CLARABEL":  # CVXPY drops its rays, and its last point if it stalls.
            x, z = np.array(answer.x), np.array(answer.z)
        elif solution.status in cp.settings.SOLUTION_PRESENT:
            (x,) = map(np.ravel, solution.primal_vars.values())
            duals = [np.ravel(solution.dual_vars[each.id]) for each in self._constraints]
            z = np.concatenate([np.empty(0), *duals])
        failed = solution.status in cp.settings.ERROR
        return Reply("numerical failure" if failed else solution.status, scaled, x, z)
