"""CVXPY expressions evaluated in ball arithmetic, with each atom written afresh."""

from collections.abc import Callable, Mapping
from functools import reduce
from typing import Any

import cvxpy as cp
import numpy as np
from cvxpy.atoms.affine.add_expr import AddExpression
from cvxpy.atoms.affine.binary_operators import DivExpression, MulExpression
from cvxpy.atoms.affine.hstack import Hstack
from cvxpy.atoms.affine.index import index, special_index
from cvxpy.atoms.affine.promote import Promote
from cvxpy.atoms.affine.sum import Sum
from cvxpy.atoms.affine.transpose import transpose
from cvxpy.atoms.affine.unary_operators import NegExpression
from cvxpy.atoms.affine.vstack import Vstack
from cvxpy.atoms.quad_form import QuadForm
from flint import arb
from scipy import sparse

from convexreg._certify.proof.numbers import ball, ball_product, exp, positive, root
from convexreg._certify.proof.refusal import uncovered
from convexreg._form.program.atoms import brief
from convexreg._runtime.arrays import Array, dense
from convexreg._runtime.spans import split_into

_larger: Any = np.frompyfunc(arb.max, 2, 1)
_smaller: Any = np.frompyfunc(arb.min, 2, 1)
#: Atoms that only copy their arguments' entries to other places.
_REARRANGING = (
    *(index, special_index, cp.reshape, transpose, Promote, cp.broadcast_to, cp.conj),
    *(Hstack, Vstack, type(cp.concatenate([[0], [0]]))),
)


class BallValues:
    """The values of expressions, given balls for their variables and placeholders by ``id()``."""

    def __init__(self, leaves: Mapping[int, Array]) -> None:
        self._known = dict(leaves)

    def of(self, node: cp.Expression) -> Array:
        if id(node) not in self._known:
            self._known[id(node)] = np.asarray(self._evaluate(node), object).reshape(node.shape)
        return self._known[id(node)]

    def _evaluate(self, node: cp.Expression) -> Array:
        kind = type(node)
        if kind is MulExpression:
            return self._product(*node.args)
        if kind is QuadForm:
            values, matrix = node.args
            return (self.of(values) * self._product(matrix, values)).sum()
        if kind in _REARRANGING:
            return _rearranged(node, [self.of(arg) for arg in node.args])
        if node.is_constant() and kind not in _ARITHMETIC:  # It is taken as its float64 value.
            return ball(dense(node.value).astype(float))
        if kind not in _FORMULAS:
            raise uncovered(f"{brief(node)}, an atom that it has no formula for")
        return _FORMULAS[kind](node, *map(self.of, node.args))

    def _product(self, left: cp.Expression, right: cp.Expression) -> Array:
        columns = self.of(right).reshape(right.shape[0], -1)
        if type(left) is cp.Constant and sparse.issparse(left.value):
            entries = sparse.coo_array(left.value)
            total = np.full((left.shape[0], columns.shape[1]), arb(0))
            np.add.at(
                total, entries.row, entries.data[:, None].astype(float) * columns[entries.col]
            )
        else:
            total = ball_product(self.of(left).reshape(-1, len(columns)), columns)
        return total.reshape(left.shape[:-1] + right.shape[1:])


def _rearranged(node: cp.Expression, arguments: list[Array]) -> Array:
    """Evaluate an atom that only moves entries, by running it on the entries' indices."""
    entries = np.concatenate([each.ravel() for each in arguments])
    sizes = [each.size for each in arguments]
    parts = zip(split_into(np.arange(len(entries), dtype=float), sizes), arguments, strict=True)
    numbers = node.numeric([own.reshape(each.shape) for own, each in parts])
    return entries[np.asarray(numbers).astype(np.intp)]


def _total(node: Any, entries: Array) -> Array:
    return np.asarray(entries, object).sum(axis=node.axis, keepdims=node.keepdims)


def _extreme(choice: Any, node: Any, entries: Array) -> Array:
    if node.axis is None:
        return np.asarray(choice.reduce(entries.ravel()))
    return np.asarray(choice.reduce(entries, axis=node.axis))


def _huber(node: Any, u: Array) -> Array:
    limit = arb(float(node.M.value))
    beyond = positive(abs(u) - limit)
    within = abs(u) - beyond
    return within * within + beyond * 2 * limit


def _square(node: Any, u: Array) -> Array:
    if node.p.value != 2:
        raise uncovered(f"{brief(node)}, a power other than the square")
    return u * u


def _length(node: Any, u: Array) -> Array:
    if node.p != 2:
        raise uncovered(f"{brief(node)}, a norm that it has no formula for")
    return root(_total(node, u * u))


def _sum_largest(node: Any, u: Array) -> Array:
    """An upper bound on the sum of the k largest entries: k·t + Σ pos(u − t), at the k-th t."""
    level = sorted(each.mid() for each in u.ravel())[-int(np.ceil(node.k))]
    return positive(u - level).sum() + level * float(node.k)


def _add(node: Any, first: Array, *rest: Array) -> Array:
    return sum(rest, first)


_ARITHMETIC: dict[type, Callable[..., Array]] = {
    AddExpression: _add,
    NegExpression: lambda node, u: -u,
    cp.multiply: lambda node, left, right: left * right,
    DivExpression: lambda node, left, right: left / right,
    Sum: _total,
}
_FORMULAS: dict[type, Callable[..., Array]] = {
    **_ARITHMETIC,
    cp.maximum: lambda node, *pieces: reduce(_larger, pieces),
    cp.minimum: lambda node, *pieces: reduce(_smaller, pieces),
    cp.max: lambda node, u: _extreme(_larger, node, u),
    cp.min: lambda node, u: _extreme(_smaller, node, u),
    cp.norm_inf: lambda node, u: _extreme(_larger, node, abs(u)),
    cp.abs: lambda node, u: abs(u),
    cp.norm1: lambda node, u: _total(node, abs(u)),
    type(cp.square(0)): _square,
    type(cp.power(0, 2, approx=False)): _square,
    type(cp.pnorm([0, 0], 2)): _length,
    cp.quad_over_lin: lambda node, u, divisor: _total(node, u * u) / divisor,
    type(cp.huber(0)): _huber,
    cp.logistic: lambda node, u: positive(u) + np.log1p(exp(-abs(u))),
    cp.exp: lambda node, u: exp(u),
    cp.sum_largest: _sum_largest,
}
