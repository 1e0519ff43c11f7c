"""A program's constraints and domains, as one signed number for each scalar condition."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import cvxpy as cp
import numpy as np
from cvxpy import constraints as kinds
from cvxpy.atoms.atom import Atom
from cvxpy.atoms.elementwise.power import Power

from convexreg._form.program.atoms import nodes, rewritten
from convexreg._runtime.arrays import Array, dense


def is_linear(condition: cp.Constraint) -> bool:
    return (
        isinstance(condition, (kinds.Inequality, kinds.NonNeg, *_EQUATIONS))
        and condition.expr.is_affine()
    )


def domains(trees: Iterable[Any]) -> Iterator[cp.Constraint]:
    """The constraints that CVXPY imposes unasked. ``.domain`` itself fails on an indicator."""
    for node in nodes(trees):
        if isinstance(node, Atom):
            yield from _own_domain(node)
        elif isinstance(node, cp.Variable):
            yield from node.domain
        elif isinstance(node, cp.transforms.indicator):
            yield from node.args


def evaluable(trees: Iterable[Any]) -> list[Any]:
    """The trees with each domain left to ``domains``.

    An indicator becomes 0, and an argument that must not be negative is clipped at 0, since a
    power of −1e-11 would be NaN.
    """

    def replacement(node: Any) -> Any:
        if isinstance(node, cp.transforms.indicator):
            return cp.Constant(0.0)
        if not isinstance(node, Atom):
            return None
        limits = [each.args for each in _own_domain(node) if isinstance(each, kinds.Inequality)]
        clipped = {id(high) for low, high in limits if low.is_zero() and not high.is_constant()}
        if not any(id(arg) in clipped for arg in node.args):
            return None
        pairs = zip(node.args, rewritten(node.args, replacement), strict=True)
        return node.copy([cp.pos(new) if id(old) in clipped else new for old, new in pairs])

    return rewritten(trees, replacement)


def is_known(constraint: cp.Constraint) -> bool:
    return isinstance(constraint, (*_FORMULAS, *_EQUATIONS))


def excess(constraint: cp.Constraint) -> Array:
    """By how much each scalar condition is broken; negative where it has room.

    An equation counts as two inequalities. CVXPY's ``residual`` will not do: it has no sign, and
    for some cones it is a nested solve, with that solve's errors.
    """
    sides = [dense(side.value) for side in constraint.args]
    if isinstance(constraint, _EQUATIONS):
        difference = np.ravel(sides[0] - sum(sides[1:]), "F")
        if np.iscomplexobj(difference):
            difference = np.append(difference.real, difference.imag)
        return np.append(difference, -difference)
    formula = next(each for kind, each in _FORMULAS.items() if isinstance(constraint, kind))
    return np.ravel(formula(constraint, *sides), "F")


def _own_domain(atom: Atom) -> list[cp.Constraint]:
    # With a power cone, CVXPY lists x ≥ 0 for an even power, and does not impose it.
    exponent = atom.p.value if type(atom) is Power else None
    if exponent is not None and exponent > 0 and exponent % 2 == 0:
        return []
    return list(atom._domain())


def _lengths(cone: Any, X: Array) -> Array:
    return np.linalg.norm(np.atleast_1d(X), axis=cone.axis if np.ndim(X) > 1 else 0)


def _rotated(cone: Any, t: Array, u: Array, X: Array) -> Array:
    return _joined(_lengths(cone, X) ** 2 - 2 * t * u, -t, -u)


def _semidefinite(cone: Any, X: Array) -> Array:
    """The violations of X ⪰ 0: minus the least eigenvalue, and minus each diagonal entry.

    The diagonal counts too, since a small eigenvalue is lost in the rounding of a large one.
    """
    X = (X + np.conj(np.swapaxes(X, -1, -2))) / 2
    diagonal = np.diagonal(X, axis1=-2, axis2=-1).real
    return _joined(-np.linalg.eigvalsh(np.nan_to_num(X))[..., 0], -diagonal)


def _exponential(cone: Any, x: Array, y: Array, z: Array) -> Array:
    """y·exp(x/y) ≤ z, which at y = 0 means x ≤ 0 ≤ z."""
    least = np.where(y > 0, y * np.exp(x / y), 0.0)
    return _joined(least - z, -y, np.where(y > 0, -np.inf, x))


def _power(cone: Any, x: Array, y: Array, z: Array) -> Array:
    alpha = cone.alpha.value
    mean = np.maximum(x, 0.0) ** alpha * np.maximum(y, 0.0) ** (1 - alpha)
    return _joined(np.abs(z) - mean, -x, -y)


def _weighted_mean(cone: Any, W: Array, z: Array) -> Array:
    mean = np.prod(np.maximum(W, 0.0) ** cone.alpha.value, axis=cone.axis if W.ndim > 1 else 0)
    return _joined(np.abs(z) - mean, -W)


def _joined(*parts: Array) -> Array:
    return np.concatenate([np.ravel(part, "F") for part in parts])


_EQUATIONS = kinds.Equality, kinds.Zero
_FORMULAS: dict[type, Callable[..., Array]] = {
    kinds.Inequality: lambda _, low, high: low - high,
    kinds.NonPos: lambda _, x: x,
    kinds.NonNeg: lambda _, x: -x,
    kinds.SOC: lambda cone, t, X: _lengths(cone, X) - t,
    kinds.RSOC: _rotated,
    kinds.PSD: _semidefinite,
    kinds.ExpCone: _exponential,
    kinds.PowCone3D: _power,
    kinds.PowConeND: _weighted_mean,
}
