"""Whether a program has no feasible point, or a cost that never stops falling."""

from collections.abc import Sequence
from dataclasses import replace
from enum import Enum, auto
from typing import Any

import cvxpy as cp
import numpy as np
from cvxpy.atoms.affine.affine_atom import AffAtom
from cvxpy.atoms.elementwise.power import Power
from scipy import sparse

from convexreg._certify.program_values import ProgramValues
from convexreg._certify.relaxation import relaxations
from convexreg._cones.compiled import CompiledProblem, Reply
from convexreg._cones.program import rescaled
from convexreg._cones.witnesses import conic
from convexreg._cones.witnesses.linear import farkas_ray
from convexreg._form.program.atoms import rewritten
from convexreg._form.program.conditions import domains
from convexreg._form.program.form import ProgramForm, StatedFunction
from convexreg._runtime.arrays import RESOLUTION, Array, dense

_ACCURACY = 1e-10
_PRESOLVE_PASSES = 4
# A step along a direction so long that the program's constants vanish beside it.
_FAR = 1e100
_STRICTLY_CURVED = cp.exp, cp.logistic, cp.log, cp.entr, cp.xexp, cp.log_sum_exp, Power


class Escape(Enum):
    """What is known of directions along which the cost falls toward a limit."""

    NONE = auto()
    #: There is one that relaxes a cone which seems to bind.
    LIKELY = auto()
    #: There is one along which the cost falls strictly, from every feasible point.
    PROVED = auto()


def rows_contradict(
    compiled: CompiledProblem, statements: Sequence[StatedFunction], at: ProgramValues
) -> bool:
    """Whether the linear rows have an exact Farkas ray, whatever values the functions may take.

    Beside large numbers, a contradiction can lie within the judge's tolerance. One that the
    values' rounding explains, as between 0 and sin(π), does not count.
    """
    program = compiled.program
    errors = np.zeros(len(program.c))
    is_kept = np.ones(len(program.b), bool)
    for stated, function in zip(statements, at.functions, strict=True):
        errors[compiled.columns(stated.values.u)] = RESOLUTION * function.units
        is_kept[compiled.rows(stated.values.link)] = False
    equations, inequalities = (
        rows[is_kept[rows]] for rows in (program.cones.zero, program.cones.nonneg)
    )
    rows = np.concatenate([equations, equations, inequalities])
    signs = np.where(np.arange(len(rows)) < len(equations), -1.0, 1.0)
    matrix = rescaled(program.A[rows], rows=signs)
    bound = signs * program.b[rows] + abs(matrix) @ errors
    used = _rows_that_can_cancel(matrix, rows)
    return farkas_ray(matrix[used], bound[used])[0] is not None


def _rows_that_can_cancel(matrix: sparse.csr_array, origins: Array) -> Array:
    """Presolve: no ray uses a row with an entry that no row of another origin can cancel.

    That leaves nothing of most programs, which spares them the linear program.
    """
    entries, width = matrix.tocoo(), matrix.shape[1]
    is_used = np.ones(len(origins), bool)
    is_first = np.zeros(len(origins), bool)
    is_first[np.unique(origins, return_index=True)[1]] = True
    for _ in range(_PRESOLVE_PASSES):
        live = is_used[entries.row]
        positive, negative, distinct = (
            np.bincount(entries.col[live & kind], minlength=width)
            for kind in (entries.data > 0, entries.data < 0, is_first[entries.row])
        )
        is_lone = (positive == 0) | (negative == 0) | (distinct == 1)
        is_used[entries.row[is_lone[entries.col]]] = False
    return np.flatnonzero(is_used)


def is_infeasible(form: ProgramForm, ray: Sequence[Array], deadline: float) -> bool:
    """Whether a relaxation, built on a solver's ray, has a Farkas ray of its own.

    The solver's ray is not enough: it is for Gram factors, which drop the directions that only a
    function of huge norm can use.
    """
    implied = [each for each in domains([form.cost]) if each.is_dcp()]
    conditions = replace(form, cost=cp.Constant(0.0), constraints=(*form.constraints, *implied))
    for relaxed in relaxations(conditions, ray, ()):
        for reply in relaxed.attempts(_ACCURACY, deadline, feasibility=True):
            if conic.proves_infeasible(reply.scaled.program, reply.z):
                return True
            if reply.status == cp.OPTIMAL:
                break
    return False


def escape(compiled: CompiledProblem, deadline: float) -> Escape:
    """Whether the cost keeps falling along some ray, and so never attains its infimum.

    That is proved if it never rises along the ray, and is strictly convex on it.
    """
    scaled = compiled.in_data_units
    found = conic.level_direction(scaled.program)
    if found is None:
        return Escape.NONE
    direction, relaxed_cones = found
    no_dual = np.zeros(len(scaled.program.b))
    steps, _ = compiled.values(Reply(cp.UNBOUNDED, scaled, _FAR * direction, no_dual))
    if _is_strictly_convex(compiled.problem.objective.expr, steps):
        return Escape.PROVED
    reply = next(compiled.attempts(_ACCURACY, deadline))
    program = reply.scaled.program
    binding = (conic.binds_off_its_face(program, reply.x, reply.z, r) for r in relaxed_cones)
    return Escape.LIKELY if reply.has_point and any(binding) else Escape.NONE


def _is_strictly_convex(cost: cp.Expression, steps: dict[int, Any]) -> bool:
    """Whether a term of the cost is a strictly curved atom whose affine argument moves."""
    for leaf in cost.variables():
        leaf.save_value(steps.get(leaf.id, np.zeros(leaf.shape)))

    def marked(node: cp.Expression) -> cp.Expression | None:
        """Replace a term by a huge constant where it is strictly curved along the step, else 0."""
        if node.is_constant():
            return node
        if isinstance(node, AffAtom):
            return None
        curved = isinstance(node, _STRICTLY_CURVED) and not node.is_affine()
        if not (curved and node.args[0].is_affine()):
            return cp.Constant(np.zeros(node.shape))
        change = dense(node.args[0].value)
        size = np.abs(change)
        if isinstance(node, cp.log_sum_exp):  # It is linear along a shift of all its entries.
            size = size.max(axis=node.axis, keepdims=node.keepdims)
            change = np.ptp(change, axis=node.axis, keepdims=node.keepdims)
        moves = np.abs(change) > np.maximum(conic.DISTINCT * size, _FAR**0.5)
        return cp.Constant(np.where(moves, _FAR if node.is_convex() else -_FAR, 0.0))

    return bool(rewritten([cost], marked)[0].value > _FAR**0.5)
