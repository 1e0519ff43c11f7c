"""A fitted machine in LIBSVM's layout."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse

from convexreg._data.schema import Schema
from convexreg._fitting.multiclass import class_code
from convexreg._gram.sites import Sites, Term
from convexreg._runtime.arrays import Array, Matrix
from convexreg.certificate import Certificate
from convexreg.kernels import Kernel, Precomputed
from convexreg.model import Model
from convexreg.offsets.declarations import intercept
from convexreg.offsets.expansion import SharedExpansion


@dataclass(frozen=True, eq=False)
class Machine:
    """The support vectors, class by class, each with a coefficient against every other class.

    A regression, or one class, has one group of rows and one coefficient for each.
    """

    support: Array
    counts: Array
    dual_coef: Array
    #: For each binary problem, its intercept and its steps of SMO.
    intercept: Array
    steps: Array
    certificate: Certificate

    @classmethod
    def of(
        cls, coef: Array, labels: Array, intercept: Array, steps: Array, certificate: Certificate
    ) -> Self:
        """``coef`` has a row for each training row, and ``labels`` the number of its class."""
        used = np.flatnonzero(coef.any(axis=1))
        support = used[labels[used].argsort(kind="stable")].astype(np.int32)
        counts = np.bincount(labels[used], minlength=labels.max() + 1).astype(np.int32)
        dual_coef = np.ascontiguousarray(coef[support].T)
        return cls(support, counts, dual_coef, intercept, steps.astype(np.int32), certificate)

    def model(self, kernel: Kernel, X: Matrix) -> Model:
        """A model of the training inputs X, with an output for each binary problem."""
        points = self.support[:, None] * 1.0 if isinstance(kernel, Precomputed) else X[self.support]
        groups = _groups(self.counts)
        coef = self.dual_coef.T.copy()  # Laid out as in a model file, to round alike.
        terms = tuple(Term(kernel, Sites(points[g]), coef[g]) for g, _ in groups)
        outputs = tuple(fed for _, fed in groups)
        function = SharedExpansion(terms, intercept().space, self.intercept[None], outputs)
        return Model(Schema(X.shape[1]), function, len(self.intercept) > 1, self.certificate)


def coef_by_problem(dual_coef: Array, counts: Array) -> Matrix:
    """A sparse matrix with a row for each binary problem and a column for each support vector."""
    problems = np.empty(dual_coef.shape, dtype=np.intp)
    for group, fed in _groups(counts):
        problems[:, group] = fed[:, None]
    vectors = np.broadcast_to(np.arange(dual_coef.shape[1]), dual_coef.shape)
    shape = max(len(counts) * (len(counts) - 1) // 2, 1), dual_coef.shape[1]
    return sparse.csr_array((dual_coef.ravel(), (problems.ravel(), vectors.ravel())), shape)


def _groups(counts: Array) -> list[tuple[slice, Array]]:
    """The support vectors of each class, and the binary problems in which it takes part."""
    if len(counts) < 3:
        return [(slice(None), np.zeros(1, dtype=np.intp))]
    ends, code = np.cumsum(counts), class_code(len(counts), "ovo")
    return [
        (slice(ends[c] - counts[c], ends[c]), np.flatnonzero(row)) for c, row in enumerate(code)
    ]
