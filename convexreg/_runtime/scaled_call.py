"""A call to one of CVXPY's solvers in units that suit it, which leaves the variables alone.

Solvers' tolerances are partly absolute, so a tiny objective looks solved and a huge one never
does. Every cone is closed under scaling, so the compiled data can be put in any units.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from convexreg._runtime.arrays import Array
from convexreg._runtime.cvxpy_call import raw_answer, solver_options

# The names under which CVXPY hands these solvers their linear costs, and their constants.
_SCALED = ("CLARABEL", "ECOS", "HIGHS", "OSQP", "SCS")
_COSTS, _CONSTANTS = ("c", "q"), ("b", "h", "G", "lower_bounds", "upper_bounds")
# Below this many entries in the constraints, Clarabel's simple factorization is its faster one.
_FEW_ENTRIES = 100_000
# Tolerances are relative only for an objective above 1, so it is put this far above.
_HEADROOM = 64.0


@dataclass(frozen=True)
class Units:
    """What the solver sees as 1. None is a typical entry of the problem's data."""

    objective: float | None = None
    variables: float | None = None

    @classmethod
    def of_objective(cls, size: float, variables: float | None = None) -> "Units":
        """The units for an objective of about this size."""
        return cls(size / _HEADROOM if size < math.inf else None, variables)


@dataclass(frozen=True, eq=False)
class Reply:
    """A solver's answer, in the problem's own units."""

    status: str
    #: By the id of each variable, and of each constraint. Empty if the solver has no answer.
    primal: dict[int, Any]
    dual: dict[int, Any]
    #: Clarabel's dual objective, less what its dual residual can hide; else −∞.
    lower_bound: float = -math.inf


def call(
    problem: Any, solver: str, accuracy: float, units: Units, seconds: float, *, quick: bool = False
) -> Reply:
    """``quick`` spares the refinement of each step, which a quadratic program rarely needs."""
    import cvxpy as cp

    options = solver_options(solver, accuracy, seconds)
    with np.errstate(all="ignore"):
        afresh = bool(problem.parameters()) and not problem.is_dpp()
        data, chain, inverse = problem.get_problem_data(
            solver, ignore_dpp=afresh, solver_opts=options
        )
        data, cost, size = _in_units(data, units) if solver in _SCALED else (data, 1.0, 1.0)
        if solver == "CLARABEL":
            options["iterative_refinement_enable"] = not quick or _has_curved_cones(data)
            options["direct_solve_method"] = "qdldl" if data["A"].nnz < _FEW_ENTRIES else "auto"
        try:
            answer = raw_answer(problem, chain, data, options)
        except (cp.SolverError, ValueError, ArithmeticError):
            return Reply("numerical failure", {}, {})
        *steps, (last, record) = zip(chain.reductions, inverse, strict=True)
        solution = last.invert(answer, record)
        if solution.status not in cp.settings.SOLUTION_PRESENT:
            failed = solution.status in cp.settings.ERROR
            return Reply("numerical failure" if failed else solution.status, {}, {})
        solution.primal_vars = _times(size, solution.primal_vars)
        solution.dual_vars = _times(cost / size, solution.dual_vars)
        for step, its_record in reversed(steps):
            solution = step.invert(solution, its_record)
        bound = -math.inf
        if solver == "CLARABEL" and solution.status != cp.USER_LIMIT:
            bound = cost * _dual_bound(data, answer) + float(record[cp.settings.OFFSET])
    return Reply(solution.status, solution.primal_vars, solution.dual_vars, bound)


def _in_units(data: dict[str, Any], units: Units) -> tuple[dict[str, Any], float, float]:
    """The data in those units, and the units as powers of two, which scale without rounding."""
    costs, constants = (
        [k for k in keys if _is_vector(data.get(k))] for keys in (_COSTS, _CONSTANTS)
    )
    size = _power_of_two(units.variables or _typical(*(data[key] for key in constants)) or 1.0)
    curvature = 0.0 if data.get("P") is None else _typical(data["P"].data)
    term = _typical(*(data[key] for key in costs)) * size or curvature * size**2 or 1.0
    cost = _power_of_two(units.objective or term / _HEADROOM)
    factors = dict.fromkeys(costs, size / cost) | dict.fromkeys(constants, 1 / size)
    factors |= {"P": size**2 / cost} if curvature else {}
    return data | {key: data[key] * factor for key, factor in factors.items()}, cost, size


def _dual_bound(data: dict[str, Any], answer: Any) -> float:
    """For ½x'Px + c'x with Ax + s = b, any z of the dual cone gives −½x'Px − b'z + r'x*.

    The residual r = Px + A'z + c is not quite 0, so the optimal x* matters. Where P has curvature
    it is within about r/P of x; elsewhere x stands in for it.
    """
    x, z = np.array(answer.x), np.array(answer.z)
    P = data.get("P", sparse.csr_array((len(x), len(x))))
    residual = np.abs(P @ x + data["A"].T @ z + data["c"])
    reach = np.abs(x) + residual / np.where(P.diagonal() > 0, P.diagonal(), np.inf)
    b = np.where(z == 0, 0.0, data["b"])  # An infinite limit has no multiplier.
    dual = -(x @ (P @ x)) / 2 - b @ z - residual @ reach
    return min(float(dual), float(answer.obj_val)) if np.isfinite(dual) else -math.inf


def _typical(*arrays: Array) -> float:
    """The median size of the entries that are finite and not 0, or 0 if there is none."""
    sizes = np.abs(np.concatenate(arrays))
    sizes = sizes[(sizes > 0) & (sizes < math.inf)]
    return float(np.median(sizes)) if sizes.size else 0.0


def _has_curved_cones(data: dict[str, Any]) -> bool:
    return bool(data["dims"].zero + data["dims"].nonneg < len(data["b"]))


def _is_vector(entry: Any) -> bool:
    return isinstance(entry, np.ndarray) and entry.ndim == 1


def _power_of_two(size: float) -> float:
    return math.ldexp(0.5, math.frexp(min(max(size, 1e-150), 1e150))[1])


def _times(factor: float, values: dict[int, Any] | None) -> dict[int, Array]:
    return {key: factor * np.asarray(each) for key, each in (values or {}).items()}
