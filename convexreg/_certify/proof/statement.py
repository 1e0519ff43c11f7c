"""A declared problem and a model of it, with every float read as the rational that it is."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from flint import fmpq

from convexreg._certify.judge import Graded
from convexreg._certify.proof.kernels import require_formula
from convexreg._certify.proof.losses import ExactLoss, exact_loss
from convexreg._certify.proof.numbers import ONE, rational
from convexreg._certify.proof.offsets import exact_basis, exact_penalty
from convexreg._core.binding import Layout
from convexreg._core.declared import Declared
from convexreg._core.form import Form
from convexreg._core.regularizers import Learned
from convexreg._runtime.arrays import Array, Matrix
from convexreg._runtime.memory import require_memory
from convexreg.errors import InputError
from convexreg.kernels import Hull, Kernel
from convexreg.kernels.mixture import Mixture

# A Python object that holds a ball or a rational of a few words, times the copies that are made.
_BYTES_PER_NUMBER = 4 * 100.0


class Statement(NamedTuple):
    """The symbols of P, as in ``duality``. X holds floats, and all else is rational."""

    X: Matrix
    #: The kernel, or those that span the hull.
    kernels: tuple[Kernel, ...]
    loss: ExactLoss
    q: Array
    basis: Array
    R: Array
    r: Array
    shift: fmpq
    lam: fmpq
    max_norm: fmpq | None
    #: What was assumed in reading the declaration.
    notes: tuple[str, ...]


class ExactModel(NamedTuple):
    """f = Σ coef_i·K(x_i, ·), where K = Σ shares_k·kernels[k], and the offset's coefficients d."""

    coef: Array
    shares: Array
    offset: Array


def read(graded: Graded, layout: Layout) -> tuple[Statement, ExactModel]:
    form, candidate = graded.form, graded.candidate
    if form.constraints:
        raise InputError(
            "prove() does not cover constraints, which a model meets only to rounding. Use "
            "solution.certificate and solution.guarantees."
        )
    kernels, shares = _kernels(form)
    for kernel in kernels:
        require_formula(kernel)
    loss, bound = exact_loss(form.loss, rational(form.y)), form.offset.bound
    # The repair of a dual point holds the basis once, or once for each pair of coupled outputs.
    numbers = bound.space.size * (form.outputs**2 if loss.sums_to_zero else 1) + 4 * form.outputs
    require_memory(_BYTES_PER_NUMBER * form.rows * numbers, "A proof", "Use solution.certificate")
    X, radius, notes = form.gram.X, form.regularizer.radius, list[str]()
    problem = Statement(
        X=X,
        kernels=kernels,
        loss=loss,
        q=_weights(layout.declared, layout.kept, form.y)[:, None],
        basis=exact_basis(bound, X, form.offset.basis, notes),
        R=exact_penalty(bound, layout.declared.offset, notes),
        r=rational(bound.linear)[:, None],
        shift=rational(form.observations.diagonal_shift),
        lam=rational(form.lam),
        max_norm=rational(radius) if radius < math.inf else None,
        notes=tuple(dict.fromkeys(notes)),
    )
    return problem, ExactModel(rational(candidate.coef), shares, rational(candidate.offset))


def _kernels(form: Form) -> tuple[tuple[Kernel, ...], Array]:
    if not isinstance(form.regularizer, Learned):
        return (form.kernel,), np.array([ONE])
    hull, member = form.regularizer.hull, form.kernel
    if not (type(hull) is Hull and isinstance(member, Mixture)):
        raise InputError(
            f"prove() covers a Hull of finitely many kernels, and not {hull!r}. Use "
            "solution.certificate."
        )
    return tuple(hull.kernels), rational(np.maximum(member.weights, 0.0))


def _weights(declared: Declared, kept: Array, y: Array) -> Array:
    """Sample weights over their sum, times class weights."""
    counts = rational(declared.sample_weight)
    q, factors = counts[kept] / counts.sum(), declared.class_weight
    if isinstance(factors, Mapping):
        return q * rational([factors.get(label, 1.0) for label in y[:, 0].tolist()])
    if factors == "balanced":
        labels = np.unique(y)
        for label in labels:
            q[y[:, 0] == label] /= q[y[:, 0] == label].sum() * len(labels)
    return q
