"""An additive model on a few knots for each term, so that it holds no training row.

Each term is linear, or a Gaussian kernel of one feature. A linear term is its values at the unit
vectors. A Gaussian is the convolution of two narrower ones::

    exp(−γ(x − s)²) = √(4γ/π) ∫ exp(−2γ(x − z)²)·exp(−2γ(z − s)²) dz

On an even grid of z, the trapezoid rule for this integral is exact to rounding, at every x.
"""

import math
from dataclasses import replace

import numpy as np

from convexreg._analysis.parts import kernel_terms
from convexreg._gram.sites import Sites, Term
from convexreg._linalg.cholesky import pivoted_cholesky_of
from convexreg._runtime.arrays import Array
from convexreg.kernels import Gaussian, Kernel, Linear
from convexreg.kernels.base import Scaled
from convexreg.model import Model, contents

# In units of 1/√γ: the step at which the rule's error is 2·exp(−π²/(4·step²)) < 1e-16, and the
# distance at which the narrower Gaussian is below 1e-16.
_STEP, _REACH = 0.25, 4.3
# Knots for standard errors span the kernel to this share of its variance.
_SPANNED = 1e-10


def has_knots(term: Kernel, X: Array) -> bool:
    if any(part.has_centres for part in term.subkernels()):
        return False
    columns, gamma = described(term, X)
    return isinstance(term.subkernels()[-1], Linear) or (gamma is not None and len(columns) == 1)


def on_knots(model: Model, kernel: Kernel, X: Array) -> Model:
    """The same function, with a term for each of the kernel's in place of the rows X."""
    function = contents(model).function
    terms = []
    for part in kernel_terms(kernel):
        columns, gamma = described(part, X)
        if gamma is None:
            knots = _unit_vectors(columns, X)
            own, at_knots = Linear().on(columns), part
        else:
            step, reach = _STEP / math.sqrt(gamma), _REACH / math.sqrt(gamma)
            sites = np.concatenate([term.sites.points[:, columns[0]] for term in function.terms])
            knots = _grid(np.append(sites, 0.0), step, reach, columns[0], X)
            own = Gaussian(2 * gamma).on(columns)
            amplitude = float(part.diagonal(X[:1])[0])
            at_knots = Scaled(own, amplitude * step * math.sqrt(4 * gamma / math.pi))
        coef = np.zeros((len(knots), function.offset.shape[1]))
        for term in function.terms:
            if len(term.sites):
                coef += Sites(knots).apply(at_knots, term.sites, term.coef)
        terms.append(Term(own, Sites(knots), coef))
    return replace(model, _function=replace(function, terms=tuple(terms) or function.terms))


def spanning_knots(term: Kernel, X: Array) -> Array:
    """Few points whose kernel sections span those of the rows."""
    columns, gamma = described(term, X)
    if gamma is None:
        return _unit_vectors(columns, X)
    values = X[:, columns[0]]
    step = min(_STEP / math.sqrt(gamma), np.ptp(values) / 32)
    knots = _grid(values, step, 3 * step, columns[0], X)
    return knots[pivoted_cholesky_of(term.gram(knots, knots), _SPANNED)[1]]


def described(term: Kernel, X: Array) -> tuple[list[int], float | None]:
    """The features that a term reads, and its gamma if it is a Gaussian."""
    base = term.subkernels()[-1]
    gamma = float(np.array(base.gamma).flat[0]) if isinstance(base, Gaussian) else None
    return sorted(term.columns_read(X.shape[1])), gamma


def _unit_vectors(columns: list[int], X: Array) -> Array:
    return np.eye(X.shape[1])[columns]


def _grid(values: Array, step: float, reach: float, column: int, X: Array) -> Array:
    """Points whose one feature takes the multiples of ``step`` that are near any of the values."""
    margin = math.ceil(reach / step) + 1
    nearest = np.unique(np.rint(values / step))
    multiples = np.unique(nearest[:, None] + np.arange(-margin, margin + 1))
    knots = np.zeros((len(multiples), X.shape[1]))
    knots[:, column] = step * multiples
    return knots
