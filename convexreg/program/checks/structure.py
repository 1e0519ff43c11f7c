"""What the general route can tell of a program from the way that it is written."""

from dataclasses import replace

import cvxpy as cp
import numpy as np
from cvxpy.atoms.affine.affine_atom import AffAtom

from convexreg._analysis.existence import is_coercive
from convexreg._compiler.affine import NotSeparable
from convexreg._compiler.atoms import is_square
from convexreg._compiler.compiler import Compiler
from convexreg._compiler.penalties import has_kernel
from convexreg._compiler.reader import Reader
from convexreg._form.form import Form
from convexreg._form.program.atoms import NormSquared, rewritten, terms
from convexreg._form.program.conditions import is_linear
from convexreg._form.program.form import ProgramForm, Unknown
from convexreg.errors import TooLargeError


def is_strongly_convex(program: ProgramForm) -> bool:
    """Whether the cost holds a positive multiple of each squared norm, beside convex terms."""
    with_kernel = [unknown for unknown in program.unknowns if has_kernel(unknown)]
    return all(_weight_of_square(program.cost, unknown) > 0 for unknown in with_kernel)


def has_free_part(program: ProgramForm) -> bool:
    """Whether it has variables, or offsets that no norm penalizes."""
    frames = [unknown.frame for unknown in program.unknowns]
    return bool(program.variables) or any(each.free.size or each.idle.size for each in frames)


def coercive_relaxation(program: ProgramForm) -> Form | None:
    """The part of the program that compiles, if its level sets are bounded.

    Adding closed constraints and non-negative convex terms then leaves a minimizer, if any point
    is left.
    """
    written = [each for each in program.constraints if each.id not in program.proved_elsewhere]
    kept = [each for each in terms(program.cost) if not _is_dispensable(program, each)]
    cost = sum(kept, cp.Constant(0.0))
    relaxed = replace(program, cost=cost, constraints=tuple(filter(is_linear, written)))
    if program.has_continuum or len(relaxed.variables) < len(program.variables):
        return None
    try:
        form = Compiler(relaxed).compile().form
    except (NotSeparable, TooLargeError):
        return None
    return form if is_coercive(form) else None


def _is_dispensable(program: ProgramForm, term: cp.Expression) -> bool:
    """Whether a term of the cost is never negative, and does not compile."""
    # An offset's linear penalty makes norm_squared negative, which CVXPY does not know.
    if not term.is_nonneg() or any(each.space.offset.linear.any() for each in program.unknowns):
        return False
    try:
        Reader(replace(program, cost=term, constraints=()))
    except NotSeparable:
        return True
    return False


def _weight_of_square(cost: cp.Expression, unknown: Unknown) -> float:
    """The coefficient of ‖f‖² in the cost, where other nonlinear terms count as 0."""
    square = cp.Parameter()
    norms = {id(atom) for atom in unknown.norms}
    squares = {id(atom) for atom in unknown.norms if type(atom) is NormSquared}

    def linear_part(node: cp.Expression) -> cp.Expression | None:
        if id(node) in squares or (is_square(node) and id(node.args[0]) in norms - squares):
            return square
        if node.is_constant():
            return node
        return None if isinstance(node, AffAtom) else cp.Constant(np.zeros(node.shape))

    (linear,) = rewritten([cost], linear_part)
    square.value = 0.0
    at_zero = float(np.sum(linear.value))
    square.value = 1.0
    return float(np.sum(linear.value)) - at_zero
