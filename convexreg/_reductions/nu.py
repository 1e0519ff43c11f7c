"""The nu models, with the margin ρ or the tube's radius ε as one more offset coefficient.

    nu-SVM    max(0, ρ − y·u) − nu·ρ     is max(0, −y·(u − y·ρ)) − nu·ρ
    nu-SVR    max(0, |e| − ε) + nu·ε     is ½|e − ε| + ½|e + ε| − (1 − nu)·ε, on two copies of a row

The second identity needs ε ≥ 0, and a negative ε is never better than its opposite.

These two are applied when the problem is declared, since a form has no other way to hold ρ or ε.
The judge grades the rewritten form, whose objective equals the declared one term by term.

With t for ρ or ε, the offset is b − t on the rows labelled +1 or on the first copies, and b + t on
the others. A ``Stack`` holds those two intercepts.
"""

import math
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from convexreg._certify.judge import Graded
from convexreg._form.candidate import Candidate
from convexreg._form.form import Form
from convexreg._form.offset_frame import OffsetFrame
from convexreg._form.stack import Stack
from convexreg._gram.indexed import indexed
from convexreg._gram.sites import Sites
from convexreg._reductions.base import Reduction
from convexreg._runtime.arrays import EPS, Array
from convexreg.errors import InputError
from convexreg.losses.piecewise import Absolute, Perceptron
from convexreg.offsets.spaces import Space, Span

# Below this share of K(x, x), an objective is 0 to rounding.
_ZERO = 1e-15


@dataclass(frozen=True, eq=False)
class KinkShift(Space):
    """A variable that moves each training row's kink, and is no part of any prediction."""

    @property
    def size(self) -> int:
        return 1

    def at(self, sites: Sites) -> Array:
        return np.zeros((len(sites), 1))

    def columns_read(self, width: int) -> set[int]:
        return set()


@dataclass(frozen=True)
class Width(Reduction):
    """How a machine sets its margin or tube. In this base class it is fixed, as in ``SVC``."""

    #: How often each row occurs in the rewritten form.
    copies: ClassVar[int] = 1
    #: How many coefficients it adds to the offset.
    coefficients: ClassVar[int] = 0

    def accepts(self, form: Form) -> bool:
        return True

    def apply(self, form: Form) -> Form:
        return form

    def invert(self, form: Form, candidate: Candidate) -> Candidate:
        return candidate

    def apply_to_stack(self, stack: Stack) -> Stack:
        """``apply`` for each problem of a stack, which already has the ``copies``."""
        return stack

    def offset_of(self, intercepts: Array) -> Array:
        """The offset's coefficients from a stack's intercepts, with a column for each problem."""
        return intercepts


FIXED = Width()


@dataclass(frozen=True)
class VariableWidth(Width):
    nu: float
    coefficients = 1

    def offset_of(self, intercepts: Array) -> Array:
        """b and t."""
        first, second = intercepts
        return np.array([second + first, second - first]) / 2


@dataclass(frozen=True)
class NuMargin(VariableWidth):
    """The nu-SVM on the rows of a form. nu is a share of their total weight."""

    def accepts(self, form: Form) -> bool:
        return form.outputs == 1 and form.loss.targets == "labels"

    def apply(self, form: Form) -> Form:
        if not form.constraints:
            _require_feasible(self.nu, form)
        frame = _widened(form, form.offset.basis, form.weights, -form.y, self.nu)
        return replace(form.observing(offset=frame), loss=Perceptron())

    def invert(self, form: Form, candidate: Candidate) -> Candidate:
        return replace(candidate, offset=candidate.offset[:-1])

    def apply_to_stack(self, stack: Stack) -> Stack:
        positives = stack.over_rows((stack.y > 0).astype(np.int64))
        return _widened_stack(stack.with_loss(Perceptron(), stack.weights), positives, self.nu)


@dataclass(frozen=True)
class NuTube(VariableWidth):
    """The nu-SVR on the rows of a form: all the first copies, and then all the second."""

    copies = 2

    def accepts(self, form: Form) -> bool:
        return form.outputs == 1 and form.loss.targets == "real"

    def apply(self, form: Form) -> Form:
        rows = np.tile(np.arange(form.rows), 2)
        basis = form.offset.basis[np.append(rows, np.arange(form.rows, form.size))]
        sides = np.repeat([[-1.0], [1.0]], form.rows, axis=0)
        weights = form.weights[rows] / 2
        frame = _widened(form, basis, weights, sides, 1 - self.nu)
        gram = indexed(form.gram, rows)
        doubled = form.observing(y=form.y[rows], weights=weights, gram=gram, offset=frame)
        return replace(doubled, loss=Absolute())

    def invert(self, form: Form, candidate: Candidate) -> Candidate:
        def merged(values: Array) -> Array:
            first, second, at_constraints = np.split(values, [form.rows, 2 * form.rows])
            return np.vstack([first + second, at_constraints])

        coef, dual = merged(candidate.coef), merged(candidate.dual)
        return replace(candidate, coef=coef, dual=dual, offset=candidate.offset[:-1])

    def apply_to_stack(self, stack: Stack) -> Stack:
        halved = stack.with_loss(Absolute(), stack.weights / 2)
        return _widened_stack(halved, stack.gram.lengths // 2, 1 - self.nu)


def require_penalty(lam: float | None) -> None:
    if not lam:
        raise InputError(
            "A nu model takes no lam=0 (C=inf), since its loss need not vanish. For a hard "
            "margin or tube, use networks.svm or networks.svr."
        )


def vanishes(graded: Graded) -> bool:
    """Whether the objective is shown to be 0. Under a margin's hinge, so then is f."""
    certificate, form = graded.certificate, graded.form
    if certificate.primal + (certificate.primal - certificate.dual) < 0:
        return False  # It is negative by more than its error, however small.
    size = abs(certificate.primal) + certificate.gap
    return bool(size <= _ZERO * (form.weights.sum() * form.norms.max()) ** 2)


def split_between_copies(doubled: Form, coef: Array) -> Array:
    """A row's coefficient as those of its two copies, which cancel inside the tube."""
    bound = doubled.dual_scale[: len(coef)]
    return np.vstack([bound + np.minimum(coef, 0.0), np.maximum(coef, 0.0) - bound])


def _require_feasible(nu: float, form: Form) -> None:
    most = _largest_nu(form)
    if nu <= most * (1 + 16 * EPS):
        return
    # Rounded down, so that the number shown is itself feasible.
    unit = 10.0 ** (math.floor(math.log10(most)) - 5) if most > 0 else 1.0
    shown = math.floor(most / unit * (1 + 4 * EPS)) * unit
    if form.offset.is_intercept and not form.offset.rhs.any():
        why = (
            "With a free intercept, that is twice the lighter class's share of the weight. Lower "
            'nu, or give class_weight="balanced".'
        )
    else:
        why = (
            "Beyond that, the offset alone widens the margin without end. Lower nu, or use "
            "offsets.Constant()."
        )
    raise InputError(f"nu={nu:g} is infeasible: the largest feasible nu is {shown:.6g}. {why}")


def _largest_nu(form: Form) -> float:
    """The largest share of the weight that can sit inside the margin, with the offset balanced."""
    frame, signed = form.offset, form.weights * form.y
    total = float(form.weights.sum())
    if frame.is_intercept and not frame.rhs.any():
        return 2 * min(float(form.weights[form.y == label].sum()) for label in (-1, 1)) / total
    if not frame.rhs.size:
        return 1.0
    from scipy.optimize import linprog

    balance = form.rows * (signed * frame.normals).T, form.rows * 2 * form.lam * frame.rhs
    found = linprog(
        -form.rows * form.weights[:, 0], A_eq=balance[0], b_eq=balance[1], bounds=(0, 1)
    )
    return max(-found.fun / (form.rows * total), 0.0) if found.success else 0.0


def _widened(form: Form, basis: Array, weights: Array, column: Array, reward: float) -> OffsetFrame:
    """The offset with one more free coefficient, the margin or the tube's radius.

    Its function has the values ``column``. It lowers P by ``reward`` times the total weight.
    """
    bound = form.offset.bound
    linear = np.append(bound.linear, -reward * weights.sum() / form.lam)
    root = np.hstack([bound.root, np.zeros((len(bound.root), 1))])
    wider = replace(bound, space=Span((bound.space, KinkShift())), root=root, linear=linear)
    last = np.vstack([column, np.zeros((len(basis) - len(column), 1))])
    return OffsetFrame.of(wider, np.hstack([basis, last]), weights[:, 0])


def _widened_stack(stack: Stack, splits: Array, reward: float) -> Stack:
    """``_widened`` for each problem. In the dual, the reward sets the sums on both sides."""
    total = reward / (4 * stack.lam) * stack.over_rows(stack.weights)
    return stack.with_two_sums(splits, total[:, None] * (1.0, -1.0))
