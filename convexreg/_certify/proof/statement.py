"""A declared problem and a model of it, with every float read as the rational that it is."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from flint import fmpq

from convexreg._certify.judge import Graded
from convexreg._certify.proof.kernels import require_formula
from convexreg._certify.proof.losses import ExactLoss, exact_loss
from convexreg._certify.proof.numbers import ONE, ZERO, rational
from convexreg._certify.proof.offsets import exact_basis, exact_penalty
from convexreg._certify.proof.refusal import uncovered
from convexreg._form.binding import Layout
from convexreg._form.declared import Declared
from convexreg._form.form import Form
from convexreg._form.regularizers import Ivanov, Learned, Tikhonov
from convexreg._hulls.mixture import Mixture
from convexreg._runtime.arrays import Array, Matrix
from convexreg._runtime.memory import require_memory
from convexreg.kernels import Hull, Kernel
from convexreg.losses import Loss
from convexreg.offsets.spaces import BoundOffset, Span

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
    form, candidate, declared = graded.form, graded.candidate, layout.declared
    if form.constraints:
        raise uncovered("constraints, which a model meets only to rounding")
    kernels, shares = _kernels(form)
    for kernel in kernels:
        require_formula(kernel)
    X, rows = layout.sample.X, len(layout.kept)
    notes: list[str] = []
    y, bound, radius = form.y[:rows], form.offset.bound, form.regularizer.radius
    if declared.nu is not None:  # Its last offset function is read afresh below.
        assert isinstance(bound.space, Span)
        bound = BoundOffset(bound.space.parts[0], bound.root[:, :-1], bound.linear[:-1])
    loss = exact_loss(form.loss, rational(y))
    # The repair of a dual point holds the basis once, or once for each pair of coupled outputs.
    numbers = bound.space.size * (form.outputs**2 if loss.sums_to_zero else 1) + 4 * form.outputs
    require_room(form.rows * numbers)
    labels = y.argmax(axis=1) if form.loss.targets == "classes" else y[:, 0]
    problem = Statement(
        X=X,
        kernels=kernels,
        loss=loss,
        q=_weights(declared, layout.kept, labels)[:, None],
        basis=exact_basis(bound, X, form.offset.basis[:rows, : bound.space.size], notes),
        R=exact_penalty(bound, declared.offset, notes),
        r=rational(bound.linear)[:, None],
        shift=rational(form.observations.diagonal_shift),
        lam=rational(form.lam),
        max_norm=rational(radius) if radius < math.inf else None,
        notes=tuple(dict.fromkeys(notes)),
    )
    if declared.nu is not None:
        problem = _with_width(problem, form.loss, rational(y), rational(declared.nu))
    coef = layout.spread(candidate.coef).reshape(layout.rows, -1)[layout.kept]
    return problem, ExactModel(rational(coef), shares, rational(candidate.offset))


def require_room(numbers: int) -> None:
    require_memory(_BYTES_PER_NUMBER * numbers, "A proof", "Use the certificate")


def _kernels(form: Form) -> tuple[tuple[Kernel, ...], Array]:
    """The problem's kernels and their rational weights; an unknown regularizer is refused."""
    regularizer: Any = form.regularizer
    learned = type(regularizer) is Learned
    if type(regularizer.inner if learned else regularizer) not in (Tikhonov, Ivanov):
        raise uncovered("lam=0, whose conditions a model meets only to rounding")
    if not learned:
        return (form.kernel,), np.array([ONE])
    hull, member = regularizer.hull.declared, form.kernel
    if not (type(hull) is Hull and hull.is_finite and type(member) is Mixture):
        raise uncovered(f"{hull!r}, which is not a Hull of finitely many kernels")
    return tuple(hull.kernels), rational(np.maximum(member.weights, 0.0))


def _weights(declared: Declared, kept: Array, labels: Array) -> Array:
    """Sample weights over their sum, times class weights."""
    counts = rational(declared.sample_weight)
    q, factors = counts[kept] / counts.sum(), declared.class_weight
    if isinstance(factors, Mapping):
        return q * rational([factors.get(label, 1.0) for label in labels.tolist()])
    if factors == "balanced":
        classes = np.unique(labels)
        for label in classes:
            q[labels == label] /= q[labels == label].sum() * len(classes)
    return q


def _with_width(problem: Statement, loss: Loss, y: Array, nu: fmpq) -> Statement:
    """A nu model, with its margin ρ or its tube's radius ε as a last, free coefficient.

    nu-SVM    max(0, ρ − y·u) − nu·ρ   =  max(0, −y·(u − y·ρ)) − nu·ρ
    nu-SVR    max(0, |e| − ε) + nu·ε   ≤  ½|e − ε| + ½|e + ε| − (1 − nu)·ε

    The second has two terms for each row. Its sides are equal for ε ≥ 0, where both are least.
    """
    if loss.targets == "labels":
        copies, column, reward = 1, -y, nu
    else:
        copies, column, reward = 2, np.repeat([[-ONE], [ONE]], len(y), axis=0), 1 - nu
    return problem._replace(
        loss=exact_loss(loss, np.tile(y, (copies, 1))),
        q=np.tile(problem.q, (copies, 1)) / copies,
        basis=np.hstack([np.tile(problem.basis, (copies, 1)), column]),
        R=np.pad(problem.R, (0, 1), constant_values=ZERO),
        r=np.vstack([problem.r, [-reward * problem.q.sum() / problem.lam]]),
    )
