"""Kernels with few explicit features, solved in the primal by passes over blocks of rows.

``design`` states the problem. ``squares`` solves it for the square loss, and ``newton`` for the
others. All the outputs share the features, so these solvers take them together.
"""

from abc import abstractmethod
from collections.abc import Iterator
from itertools import zip_longest

import numpy as np
from scipy import linalg

from convexreg._form.candidate import Candidate
from convexreg._form.form import Form
from convexreg._linalg.low_rank import has_few_features
from convexreg._runtime.arrays import Array
from convexreg._runtime.memory import fits
from convexreg._solvers.base import Settings, Solver
from convexreg._solvers.low_rank.design import FeatureDesign
from convexreg._solvers.low_rank.newton import PrimalNewton
from convexreg._solvers.low_rank.squares import least_squares
from convexreg._solvers.smooth.iterate import Iterate
from convexreg._solvers.vanishing import zero_model_by_features
from convexreg.kernels.nystrom import centre_rows

# Up to this many entries in the design matrix, going on to rounding error costs next to nothing.
_CHEAP = 10**5


class LowRank(Solver):
    @abstractmethod
    def points(
        self,
        design: FeatureDesign,
        form: Form,
        settings: Settings,
        start: Candidate | None,
        accuracy: float,
    ) -> Iterator[tuple[Array, Array]]:
        """Ever better z, each with its weighted subgradients q·a."""

    def why_not(self, form: Form) -> str | None:
        if not (form.kernel.has_centres or has_few_features(form.gram.rank, form.rows)):
            return "streaming needs a fixed kernel of low rank"
        if not (form.gram.rank or form.offset.normals.size or form.offset.absorbed.size):
            return "streaming needs something to fit"
        return "streaming takes no constraints" if form.constraints else None

    def propose(
        self, form: Form, settings: Settings, start: Candidate | None
    ) -> Iterator[Candidate]:
        yield from zero_model_by_features(form, settings)
        design = FeatureDesign(form)
        frame, kernel = form.offset, form.kernel
        centres = centre_rows(kernel, form.gram.X)
        on_centres = bool((centres >= 0).all())
        # Without centres the model is built from the dual point, whose error is of first order in
        # the gradient, so the solve must go much further.
        can_stop_early = on_centres and form.rows * design.size > _CHEAP
        accuracy = settings.tol * (0.5 if can_stop_early else 1e-7)
        for z, weighted_slopes in self.points(design, form, settings, start, accuracy):
            dual = weighted_slopes / (-2 * form.lam) + 0.0
            theta, gamma, beta = np.split(z, [design.rank, design.penalized])
            offset = frame.free @ beta + frame.penalized @ gamma
            if on_centres:
                coef = np.zeros(dual.shape)
                coef[centres] = design.to_raw(z)[: design.rank]
                yield Candidate.of(form, coef, offset, dual)
                continue
            yield Candidate.of(form, dual, offset, dual)
            if design.rank and fits(24.0 * form.rows * design.rank):
                yield Candidate.of(form, _on_few_rows(form, theta), offset, dual)


class Squares(LowRank):
    name = "closed_form"

    def why_not(self, form: Form) -> str | None:
        if not form.loss.quadratic:
            return f"conjugate gradients need the square loss, got {form.loss!r}"
        return super().why_not(form)

    def points(
        self,
        design: FeatureDesign,
        form: Form,
        settings: Settings,
        start: Candidate | None,
        accuracy: float,
    ) -> Iterator[tuple[Array, Array]]:
        return least_squares(design, form, settings, _coordinates(design, form, start), accuracy)


class SmoothedNewton(LowRank):
    name = "native"

    def why_not(self, form: Form) -> str | None:
        if not (form.loss.has_native_solver and form.loss.separable and form.loss.is_uniform):
            return f"streaming needs a smooth or piecewise-quadratic loss, got {form.loss!r}"
        return super().why_not(form)

    def points(
        self,
        design: FeatureDesign,
        form: Form,
        settings: Settings,
        start: Candidate | None,
        accuracy: float,
    ) -> Iterator[tuple[Array, Array]]:
        z = _coordinates(design, form, start)
        streams = []
        for t, part in enumerate(form.parts()):
            slopes = None
            if start is not None:
                slopes = -2 * start.lam * start.dual[:, t] / form.weights[:, 0]
            method = PrimalNewton(design, part, settings)
            streams.append(method.run(z[:, t], slopes, accuracy))
        # An output that has finished keeps its last point.
        latest: list[tuple[Array, Array]] = []
        for points in zip_longest(*streams):
            latest = [new or latest[t] for t, new in enumerate(points)]
            yield np.hstack([z for z, _ in latest]), np.hstack([slopes for _, slopes in latest])


def _coordinates(design: FeatureDesign, form: Form, start: Candidate | None) -> Array:
    """The z of ``start``, or else that of the offset's own fit."""
    frame, z = form.offset, np.zeros((design.size, form.outputs))
    if start is not None:
        gamma = frame.bound.root @ start.offset
        free = frame.basis @ (start.offset - frame.penalized @ gamma)
        theta = form.kernel.normal_form.feature_weights(form.gram.X, start.coef)
        return np.vstack([theta, gamma, frame.normals.T @ (form.weights * free)])
    if not form.loss.piecewise_quadratic:  # u may be on another scale than y, such as ln y.
        for output, part in enumerate(form.parts()):
            fitted = Iterate.zero(part).with_best_offset().fitted
            z[design.penalized :, [output]] = frame.normals.T @ (form.weights * fitted)
    elif form.loss.targets == "real":
        z[design.penalized :] = frame.normals.T @ (form.weights * form.y)
    return z


def _on_few_rows(form: Form, theta: Array) -> Array:
    """c with Φ'c = θ, on a few independent rows. Unlike the dual point, it cancels little."""
    features = form.kernel.normal_form.feature_map(form.gram.X)
    unit = np.abs(features).max(axis=0)[:, None] + 1e-300
    rows = linalg.qr(features.T / unit, mode="r", pivoting=True)[1][: len(theta)]
    coef = np.zeros(form.y.shape)
    coef[rows] = np.linalg.lstsq(features[rows].T / unit, theta / unit)[0]
    return coef
