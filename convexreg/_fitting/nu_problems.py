"""The problems of ``networks.nu_svm``, ``nu_svr`` and ``one_class_svm``, and their solutions."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from convexreg._certify.judge import Graded
from convexreg._form.binding import Layout
from convexreg._form.candidate import Candidate
from convexreg._form.form import Form
from convexreg._form.formula import formula
from convexreg._reductions.base import Reduction
from convexreg._reductions.nu import (
    NuMargin,
    NuTube,
    require_penalty,
    split_between_copies,
    vanishes,
)
from convexreg._runtime.arrays import Array, read_only, require_number
from convexreg.certificate import Certificate
from convexreg.errors import InputError
from convexreg.model import Model
from convexreg.problem import Problem
from convexreg.solution import Solution

if TYPE_CHECKING:
    from cvxpy import Expression


@dataclass(frozen=True, eq=False, kw_only=True)
class NuLayout(Layout):
    """Maps a nu model's rewritten form back to the user's rows and offset."""

    reduction: Reduction
    plain: Form

    def spread(self, values: Array) -> Array:
        copies = len(values) // self.plain.rows
        return super().spread(np.sum(np.split(values, copies), axis=0))

    def model(
        self, form: Form, coef: Array, offset: Array, certificate: Certificate | None = None
    ) -> Model:
        solved = Candidate.of(form, coef, offset, coef[: form.rows])
        own = self.reduction.invert(self.plain, solved)
        plain = self.plain.selecting(form.selections)
        if plain.kernel is not form.kernel:
            plain = plain.with_kernel(form.kernel)
        return super().model(plain, own.coef, own.offset, certificate)


class MarginSolution(Solution):
    """A nu-SVM's solution. Its ``offset_coef`` ends with the margin."""

    @property
    def margin(self) -> float:
        """ρ. LIBSVM's decision function and coefficients are these, divided by it."""
        return float(self.offset_coef[-1])

    def _fields(self) -> list[tuple[str, Any]]:
        return [*super()._fields(), ("margin ρ", self.margin)]


class TubeSolution(Solution):
    """A nu-SVR's solution. Its ``offset_coef`` ends with the tube's radius."""

    @property
    def epsilon(self) -> float:
        """The radius ε of the tube."""
        return float(self.offset_coef[-1])

    @cached_property
    def subgradients(self) -> Array:
        """a_i ∈ ∂ℓ(y_i, u_i) of the ε-insensitive loss, and 0 in rows of zero weight."""
        return read_only(self._layout.spread(self._graded.subgradients) / 2)

    def _fields(self) -> list[tuple[str, Any]]:
        return [*super()._fields(), ("epsilon", self.epsilon)]


class NuProblem(Problem, ABC):
    """A problem whose margin or tube has a variable width, which costs nu for each unit."""

    _reduction_type: ClassVar[type[NuMargin | NuTube]]
    _risk: ClassVar[str]

    def __init__(self, X: Any, y: Any, *, nu: float, **options: Any) -> None:
        self._nu = require_number("nu", nu, at_most=1)
        if options["kernel"] is None:
            raise InputError("A nu model needs a kernel, got None. Give one, such as Linear().")
        if options.get("max_norm") is not None:
            raise InputError("A nu model takes no max_norm. Leave it out, or write a Program.")
        super().__init__(X, y, **options)
        self._plain = self._form
        self._reduction = self._reduction_type(self._nu)
        if self._layout.several or not self._reduction.accepts(self._plain):
            raise InputError(f"A nu model takes one column of y, got the shape {np.shape(y)}.")
        layout = replace(self._layout, declared=replace(self._layout.declared, nu=self._nu))
        self._layout = NuLayout(**vars(layout), reduction=self._reduction, plain=self._plain)
        self._declared = self._with_lam(self._lam or 0.0)

    def _with_lam(self, lam: float) -> Form:
        """A form scales its offset's penalty by lam, and nu must not be scaled, so rewrite anew."""
        require_penalty(lam)
        return self._reduction.apply(self._plain.with_lam(lam))

    @abstractmethod
    def _losses(self, y: Array, u: "Expression") -> "Expression":
        """Each row's loss in CVXPY, with a new variable for the width."""

    def _as_written(self) -> tuple[Form, Callable[[Array, "Expression"], "Expression"]]:
        return self._plain, self._losses

    def __repr__(self) -> str:
        declared = self._kernel, self._offset, self._constraints
        return formula(self._plain, self._layout, *declared, self._risk.format(nu=self._nu))


class NuSvm(NuProblem):
    _reduction_type = NuMargin
    _solution_type = MarginSolution
    _risk = "(max(0, ρ − y_i·u_i) − {nu:g}·ρ)"

    def _losses(self, y: Array, u: "Expression") -> "Expression":
        import cvxpy as cp

        rho = cp.Variable(name="rho")
        return cp.pos(rho - cp.multiply(y, u)) - self._nu * rho

    def _solution(self, graded: Graded, solver: str) -> Solution:
        if vanishes(graded):
            warn_of_no_margin(self._nu, stacklevel=5)
        return super()._solution(graded, solver)


class NuSvr(NuProblem):
    _reduction_type = NuTube
    _solution_type = TubeSolution
    _risk = "(max(0, |u_i − y_i| − ε) + {nu:g}·ε)"

    def _losses(self, y: Array, u: "Expression") -> "Expression":
        import cvxpy as cp

        epsilon = cp.Variable(name="epsilon", nonneg=True)
        return cp.pos(cp.abs(u - y) - epsilon) + self._nu * epsilon

    def _gathered(self, coef: Array) -> Array:
        return split_between_copies(self._form, super()._gathered(coef))


class OneClassSvm(Problem):
    def _solution(self, graded: Graded, solver: str) -> Solution:
        if vanishes(graded):
            warn_of_no_boundary(stacklevel=5)
        return super()._solution(graded, solver)


def warn_of_no_margin(nu: float, stacklevel: int) -> None:
    warnings.warn(
        f"nu={nu:g} is too small for classes that overlap this much: f and the margin are 0, so "
        "the signs of the predictions mean nothing. Raise nu, or use a narrower kernel.",
        stacklevel=stacklevel,
    )


def warn_of_no_boundary(stacklevel: int) -> None:
    warnings.warn(
        "The rows surround the origin of the kernel's space, as centred rows do under the linear "
        "kernel, so f is 0 and every row is an inlier. Use a Gaussian kernel, or networks.svdd.",
        stacklevel=stacklevel,
    )
