"""A linear kernel on sparse rows, with a smooth loss, by the Newton-CG method of ``smooth``.

K = X·X' is applied as two sparse products, and the preconditioner is built from columns of X.
"""

import numpy as np

from convexreg._form.form import Form
from convexreg._linalg.conjugate_gradients import Operator
from convexreg._runtime.arrays import Array
from convexreg._solvers.smooth.hessian import Hessian
from convexreg._solvers.smooth.newton import Newton
from convexreg._solvers.smooth.sketch import Precision, Sketch
from convexreg._solvers.smooth.system import NewtonSystem
from convexreg._solvers.sparse import sparse_features

# Two scattered reads of a non-zero take as long as this many multiplications of a dense product.
_NON_ZERO = 300.0


class ColumnSketch(Sketch):
    """A low-rank sketch of X·X' from the columns of largest norm, such as common words."""

    order: Array

    def grow(self, count: int, importance: Array) -> None:
        X = sparse_features(self.gram)
        if not self.rank:
            self.order = np.argsort(-(X.power(2).T @ importance), kind="stable")
        new = X[:, self.order[self.rank : self.rank + count]].toarray()
        self.rest = np.maximum(self.rest - np.einsum("ij,ij->i", new, new), 0.0)
        self.features = np.hstack([new, self.features], dtype=self.dtype)
        self.rank += new.shape[1]


class SparseSystem(NewtonSystem):
    def new_sketch(self, dtype: Precision) -> Sketch:
        return ColumnSketch(self.form.gram, self.form.offset.absorbed, dtype)

    def most_rank(self) -> int:
        X = sparse_features(self.form.gram)
        return int(min(super().most_rank(), 32 + 2 * X.nnz // X.shape[0]))

    def product(self, hessian: Hessian) -> tuple[Operator, float]:
        return self.streamed, _NON_ZERO * sparse_features(self.form.gram).nnz


class SparseNewton(Newton):
    system_type = SparseSystem

    def require_affordable(self, form: Form, retry: bool) -> None:
        """Its work and memory grow with the non-zeros alone."""
