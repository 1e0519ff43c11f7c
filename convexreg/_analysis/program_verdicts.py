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

from convexreg._certify.relaxation import relaxations
from convexreg._cones.compiled import CompiledProblem, Reply
from convexreg._cones.witnesses import conic
from convexreg._cones.witnesses.linear import farkas_ray
from convexreg._form.program.atoms import placeholders, rewritten
from convexreg._form.program.conditions import domains, is_linear
from convexreg._form.program.form import ProgramForm
from convexreg._runtime.arrays import Array, dense

_ACCURACY = 1e-10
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


def variables_contradict(form: ProgramForm, broken: Sequence[object]) -> bool:
    """Whether the linear constraints on the variables alone have an exact Farkas ray.

    Between large numbers, such as dates, a contradiction can lie within the judge's tolerance. So
    it is sought whenever one of these constraints is among the ``broken``, however slightly.
    """
    linear = [each for each, _ in form.conditions if is_linear(each) and not placeholders([each])]
    if not {*map(id, linear)} & {*map(id, broken)}:
        return False
    problem = cp.Problem(cp.Minimize(0), [each for each in linear if each.variables()])
    if not problem.constraints:
        return False
    data = problem.get_problem_data(cp.SCS, ignore_dpp=True)[0]
    # SCS's rows start with the equations A·x = b, and then the inequalities A·x ≤ b.
    equations, rows = data["dims"].zero, data["dims"].zero + data["dims"].nonneg
    A, b = sparse.csr_array(data["A"])[:rows], data["b"][:rows]
    matrix, bound = sparse.vstack([A, -A[:equations]], "csr"), np.append(b, -b[:equations])
    finite = np.isfinite(bound)
    return farkas_ray(matrix[finite], bound[finite])[0] is not None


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
