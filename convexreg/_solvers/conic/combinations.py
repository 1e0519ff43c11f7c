"""Coordinates for a function that a program reads only through a few combinations of its sites.

Three hundred bonds may pay on six thousand dates. If the rows of C span what the program reads,
an optimal function is an expansion on those rows, and only C·K·C' has to be factored. We choose C
to be the identity on some of the sites, and give the solver each combination as the value at its
site and 0 at the others. The program cannot tell the difference, and the judge uses true values.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import cvxpy as cp
import numpy as np
from scipy import linalg, sparse

from convexreg._form.program.atoms import placeholders
from convexreg._form.program.form import ProgramForm, Unknown
from convexreg._form.variables import Coordinates
from convexreg._gram.combined import Combinations
from convexreg._gram.joint import JointGram
from convexreg._linalg.cholesky import pivoted_cholesky_of
from convexreg._runtime.arrays import EPS, Array, dense
from convexreg._runtime.memory import fits

# Below this many sites, finding the combinations costs more than it saves.
_FEWEST_SITES = 200


@dataclass(frozen=True, eq=False, kw_only=True)
class CombinedGram(JointGram):
    """A Gram matrix that factors only C·K·C', for the combinations C that a program reads.

    The factor's rows are placed at the ``basic`` sites, on which C is the identity.
    """

    C: sparse.csr_array
    basic: Array

    @classmethod
    def of(cls, form: ProgramForm, unknown: Unknown) -> "CombinedGram | None":
        """None unless the program reads at most half as many combinations as there are sites."""
        gram, *others = unknown.grams
        if others or len(gram) < _FEWEST_SITES or not gram.norms.all():
            return None
        readings = list(_readings(form, unknown))
        count = sum(each.size for each in readings)
        if 2 * count > min(len(gram), gram.features) or not fits(48.0 * count * len(gram)):
            return None
        # In units of each site's norm, and with rows of like size, so that no unit decides a rank.
        A = np.vstack([_jacobian(each, unknown) for each in readings]) * gram.norms
        A /= np.abs(A).max(axis=1, keepdims=True).clip(min=1e-300)
        R, order = linalg.qr(A, mode="r", pivoting=True)
        rank = np.count_nonzero(np.abs(R.diagonal()) > count * EPS)
        basic, C = order[:rank], np.zeros((rank, len(gram)))
        C[:, order] = linalg.solve_triangular(R[:rank, :rank], R[:rank])
        C = sparse.csr_array(gram.norms[basic, None] * C / gram.norms)
        return cls(gram.kernel, gram.sites, gram.noise, C=C, basic=basic) if rank else None

    @cached_property
    def factor(self) -> tuple[Array, Array]:
        rows, combined = np.arange(len(self.basic)), np.zeros((len(self.basic),) * 2)
        Combinations(self, self.C).add_block(rows, rows, 1.0, combined)
        small, pivots = pivoted_cholesky_of(combined, self.noise)
        factor = np.zeros((len(self), small.shape[1]))
        factor[self.basic] = small
        return factor, self.basic[pivots]


@dataclass(frozen=True, eq=False)
class CombinedCoordinates(Coordinates):
    gram: CombinedGram

    def coef(self, theta: Array) -> Array:
        return self.gram.C.T @ super().coef(theta)[self.gram.basic]


def _readings(form: ProgramForm, unknown: Unknown) -> Iterator[cp.Expression]:
    """The largest affine expressions, free of Parameters, through which the function is read."""
    own, seen = set(map(id, unknown.functionals)), set()
    waiting = [form.cost, *(side for each in form.constraints for side in each.args)]
    while waiting:
        node = waiting.pop()
        if id(node) in seen or isinstance(node, cp.Problem):
            continue
        seen.add(id(node))
        is_affine = isinstance(node, cp.Expression) and node.is_affine() and node.is_real()
        if not is_affine or node.parameters():
            waiting += node.args
        elif own.intersection(map(id, placeholders([node]))):
            yield node


def _jacobian(reading: cp.Expression, unknown: Unknown) -> Array:
    """A row for each entry of the reading, and a column for each distinct site."""
    for leaf in reading.variables():
        leaf.save_value(np.zeros(leaf.shape))
    gradients, transposed = reading.grad, np.zeros((len(unknown.grams[0]), reading.size))
    for atom, span in zip(unknown.functionals, unknown.spans, strict=True):
        if atom.args[0] in gradients:
            block = dense(gradients[atom.args[0]]).reshape(atom.size, reading.size)
            np.add.at(transposed, unknown.index[span], block)
    return transposed.T
