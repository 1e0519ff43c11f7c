"""A program's lower bound from the dual point of its statement on Gram factors.

The factor F enters the dual only through ‖F'v‖², where v is the multiplier of the equation
values = F·θ. The dual of the true program has v'Kv there. So whatever F was, a dual point gives a
bound once it is charged the difference. That is simple where a norm is used once, in a square or in
a cone. Any other program needs ``relaxation``, at the cost of a second solve.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from convexreg._certify.relaxation import square_rounding
from convexreg._cones.compiled import CompiledProblem, Reply
from convexreg._form.program.form import FactoredProgram, ProgramForm
from convexreg._form.variables import Coordinates
from convexreg._runtime.arrays import RESOLUTION, Array

# Under a cone the check must factor F too. Past this many entries, the relaxation is cheaper.
_MOST_UNDER_A_CONE = 20_000


@dataclass(frozen=True, eq=False)
class _InSquare:
    """θ is in the cost, as curvature·‖θ‖²/2."""

    columns: Array
    curvature: float

    def charge(self, square: float, w: Array, z: Array) -> float:
        with_factor = self.curvature * float(w[self.columns] @ w[self.columns]) / 2
        return max(square / (2 * self.curvature) - with_factor, 0.0)


@dataclass(frozen=True, eq=False)
class _InCone:
    """θ is in the cone ‖θ‖ ≤ t. The multiplier of t must be at least √(v'Kv)."""

    row_of_t: int

    def charge(self, square: float, w: Array, z: Array) -> float:
        return 0.0 if math.sqrt(square) <= (1 - RESOLUTION) * z[self.row_of_t] else math.inf


def bound_from_factors(
    form: ProgramForm, factored: FactoredProgram, compiled: CompiledProblem, reply: Reply
) -> float:
    """The bound, or −∞ if there is none of this kind."""
    if compiled.problem is not factored.problem or any(len(own) > 1 for own in factored.parts):
        return -math.inf
    cones = compiled.program.cones
    if compiled.solver != "CLARABEL" and (cones.exp.size or cones.psd):
        return -math.inf  # Other solvers order the rows of these cones in other ways.
    uses = list(filter(None, (_only_use(compiled, part) for (part,) in factored.parts)))
    if len(uses) < len(factored.parts):
        return -math.inf
    scaled, point = reply.scaled, reply.dual_point
    w, z = scaled.original_primal(point.w), scaled.original_dual(point.z)
    duals = compiled.values(replace(reply, z=point.z))[1]
    bound = scaled.units.objective * point.bound
    for unknown, stated, use in zip(form.unknowns, factored.statements, uses, strict=True):
        (gram,), v = unknown.grams, np.ravel(duals[stated.values.link.id])
        square = max(float(v @ (gram @ v)), 0.0) + square_rounding(gram, v)
        bound -= use.charge(square, w, z)
    return bound if math.isfinite(bound) else -math.inf


def _only_use(compiled: CompiledProblem, part: Coordinates) -> _InSquare | _InCone | None:
    """How CVXPY's form uses θ apart from F·θ, if it is in one of the two simple ways."""
    columns, program = compiled.columns(part.theta), compiled.program
    if not columns.size or program.c[columns].any():
        return None
    in_cost = np.isin(program.P.indices, columns).sum()
    entries = program.A[:, columns].tocoo()
    in_cones = entries.row >= len(program.cones.zero)
    if np.count_nonzero(~in_cones) != np.count_nonzero(part.gram.factor[0]):
        return None
    curvatures = program.P.diagonal()[columns]
    if not in_cones.any() and in_cost == len(columns) and np.ptp(curvatures) == 0 < curvatures[0]:
        return _InSquare(columns, float(curvatures[0]))
    rows = entries.row[in_cones]
    is_plain = len(rows) == len(columns) and (entries.data[in_cones] == -1).all()
    if in_cost or not is_plain or entries.nnz > _MOST_UNDER_A_CONE:
        return None
    # The cone's other rows must hold one entry of θ each, and nothing else.
    is_alone = (np.diff(program.A.indptr)[rows] == 1).all() and not program.b[rows].any()
    cones = (cone for table in program.cones.soc for cone in table)
    if is_alone and any(np.array_equal(cone[1:], rows) for cone in cones):
        return _InCone(int(rows[0]) - 1)
    return None
