"""Why a program is refused: the term at fault, and the way out."""

from collections.abc import Callable, Sequence
from typing import Any

import cvxpy as cp
import numpy as np
from cvxpy.atoms.affine.add_expr import AddExpression
from cvxpy.atoms.affine.binary_operators import DivExpression
from cvxpy.atoms.elementwise.elementwise import Elementwise
from cvxpy.constraints import Equality, Inequality
from scipy import sparse

from convexreg._form.program.atoms import Norm, brief, nodes, placeholders, rewritten, terms
from convexreg._form.program.conditions import is_known
from convexreg.errors import InputError

_BROADCASTING = AddExpression, DivExpression, cp.multiply, Elementwise, Equality, Inequality


def require_well_formed(objective: Any, constraints: Sequence[Any]) -> None:
    """Refuse what CVXPY would accept, and then misread or fail on."""
    for tree in (*terms(objective.expr), *constraints):
        for node in nodes([tree]):
            if isinstance(node, cp.Constant):
                _require_no_nan(node.value, tree)
            elif isinstance(node, _BROADCASTING):
                _require_no_outer_broadcast(node, tree)
            elif isinstance(node, cp.FiniteSet):
                raise InputError(
                    "FiniteSet is not convex, so no dual bound certifies it. Relax it to an "
                    "interval, or solve a Program for each of its values."
                )
            elif isinstance(node, cp.Constraint) and not is_known(node):
                raise InputError(
                    f"{type(node).__name__} approximates a cone, so a point cannot be checked "
                    "against it. Use cp.ExpCone or cp.rel_entr."
                )
            else:
                _require_no_hidden_function(node)


def require_finite_cost(cost: cp.Expression) -> None:
    """For a solve that has failed. Until then, an infinity may be harmless, as in a maximum."""
    for term in terms(cost):
        if any(np.isinf(_entries(each.value)).any() for each in term.constants()):
            raise InputError(f"The data of {brief(term)} holds an infinity. Drop or replace it.")


def _entries(data: Any) -> Any:
    return data.tocoo().data if sparse.issparse(data) else data


def _require_no_nan(data: Any, tree: Any) -> None:
    if np.isnan(_entries(data)).any():
        raise InputError(f"The data of {brief(tree)} holds NaN. Drop or fill those rows.")


def _require_no_outer_broadcast(node: Any, tree: Any) -> None:
    """Refuse operands of shapes (n,) and (n, 1), which is almost always a slip."""
    operands = [arg.args[0] if isinstance(arg, cp.broadcast_to) else arg for arg in node.args]
    shapes = {operand.shape for operand in operands}
    for n in (shape[0] for shape in shapes if len(shape) == 1):
        if n > 1 and (n, 1) in shapes:
            raise InputError(
                f"{brief(tree)} combines the shapes ({n},) and ({n}, 1), which broadcast to "
                f"({n}, {n}). Flatten the column, as in y.ravel(). If you mean all pairs, index "
                "the vector with [None, :]."
            )


def _require_no_hidden_function(node: Any) -> None:
    """Refuse a function inside an atom that hides it from us, such as ``perspective``."""
    held = [node.objective, *node.constraints] if isinstance(node, cp.Problem) else node.get_data()
    inner = [each for each in held or () if isinstance(each, cp.utilities.Canonical)]
    for atom in placeholders(inner)[:1]:
        raise InputError(
            f"{atom.text} is inside perspective or partial_optimize, which read CVXPY variables "
            f"only. Put a variable u in its place, and add the constraint u == {atom.text}, or "
            f"u >= {atom.text} for a norm."
        )


def require_convex(objective: Any, constraints: Sequence[Any]) -> None:
    kind = type(objective)
    if not objective.is_dcp():
        term = next(term for term in terms(objective.expr) if not kind(term).is_dcp())
        needed = "convex" if kind is cp.Minimize else "concave"
        rule = f"is not {needed} by CVXPY's rules, as each term under {kind.__name__} must be"
        raise _refusal(
            f"The objective's term {brief(term)}", term, rule, lambda t: kind(t).is_dcp()
        )
    for number, each in enumerate(constraints):
        if not each.is_dcp():
            rule = "is not convex <= concave or affine == affine, by CVXPY's rules"
            raise _refusal(f"Constraint {number}, {brief(each)},", each, rule, lambda c: c.is_dcp())
    if cp.Problem(objective, list(constraints)).is_mixed_integer():
        raise InputError(
            "Integer and boolean variables are not convex, so no dual bound certifies them. "
            "Relax them to an interval, or solve a Program for each of their values."
        )


def _refusal(subject: str, tree: Any, rule: str, accepts: Callable[[Any], bool]) -> InputError:
    unsigned = [p.name() for p in tree.parameters() if not (p.is_nonneg() or p.is_nonpos())]
    hint = f" If {unsigned[0]} is never negative, declare it with nonneg=True." if unsigned else ""
    norms = [atom for atom in placeholders([tree]) if isinstance(atom, Norm)]
    numbers = {id(atom): cp.Variable(nonneg=True) for atom in norms}
    if norms and accepts(rewritten([tree], lambda node: numbers.get(id(node)))[0]):
        return InputError(
            f"{subject} can reward a larger {norms[0].text}. The representer theorem needs a "
            "smaller norm never to be worse: only then does a solution lie in the span of the "
            f"points. Add the norm to a cost, or bound it from above.{hint}"
        )
    inner = _innermost_unknown(tree)
    where = (
        f" The trouble starts at {brief(inner)}." if inner is not None and inner is not tree else ""
    )
    return InputError(
        f"{subject} {rule}.{where} The representer theorem's coefficients are subgradients, and "
        "its certificate a dual bound, which only a convex program has. Build the term from "
        f"CVXPY's convex atoms, such as cp.logistic, cp.log_sum_exp or cp.sum_squares.{hint}"
    )


def _innermost_unknown(tree: Any) -> Any:
    """The first expression of unknown curvature whose arguments have a known one."""
    for part in tree.args:
        if isinstance(part, cp.Expression) and not part.is_dcp():
            deeper = _innermost_unknown(part)
            return part if deeper is None else deeper
    return None
