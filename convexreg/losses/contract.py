"""The contract that every loss must meet."""

from contextlib import suppress
from typing import Any

import numpy as np

from convexreg._runtime.arrays import Array, as_floats, require_instance
from convexreg.errors import InputError
from convexreg.losses.base import Loss
from convexreg.losses.custom import far_slopes


def check_loss(loss: Loss, *, y: Any = None, seed: int = 0) -> None:
    """Test a loss's methods against each other, and raise ``InputError`` at the first fault.

    The tests are convexity, the subdifferential, the slopes, the conjugate, the curvature if
    there is one, and the CVXPY expression against the numpy value.

    Parameters
    ----------
    loss : Loss
        The loss to test.
    y : array-like, default=None
        Targets to try. By default, those of a grid that the loss accepts.
    seed : int, default=0
        The seed of the points tried.

    Examples
    --------
    >>> from convexreg import losses
    >>> losses.check_loss(losses.Huber(delta=0.5))
    """
    import cvxpy as cp

    require_instance("loss", loss, Loss, "losses.Hinge()")
    rng = np.random.default_rng(seed)
    y = _some_targets(loss) if y is None else as_floats("y", y).ravel()
    y = loss.read_targets(rng.choice(y, (400, loss.outputs_per_target() or 1)), np.arange(400))
    # Half of the points are on a grid, where kinks tend to be.
    on_grid = rng.integers(-12, 13, (2, 200, y.shape[1])) / 4
    off_grid = rng.normal(0, 3, on_grid.shape)
    u, other = np.concatenate([on_grid, off_grid], axis=1)
    inside = np.isfinite(loss.value(y, u) + loss.value(y, other)).all(axis=1)
    if not inside.any():
        raise InputError(f"{loss!r} is not finite at any of the points tried. Give other y.")
    y, u, other = y[inside], u[inside], other[inside]

    def total(terms: Array) -> Array:
        """The terms as they are or, if the loss couples its outputs, each row's sum."""
        return terms if loss.separable else terms.sum(axis=1, keepdims=True) + 0 * terms

    value, elsewhere = total(loss.value(y, u)), total(loss.value(y, other))
    along = 1.0 if loss.separable else rng.permuted(y, axis=1)

    def require(excess: Array, fault: str) -> None:
        tolerance = 1e-9 if loss.exact_conjugate else 1e-4
        failed = ~(excess <= tolerance * (1 + abs(value) + abs(elsewhere)))
        if failed.any():
            at = np.unravel_index(failed.argmax(), failed.shape)
            raise InputError(
                f"{loss!r}: {fault}, by {excess[at]:.3g} at y = {y[at]:g}, u = {u[at]:g}."
            )

    require(total(loss.value(y, (u + other) / 2)) - (value + elsewhere) / 2, "value is not convex")
    lowest, highest = _slopes(loss, y)
    for side, slope in zip((-1, 1), loss.subdifferential(y, u), strict=True):
        secant = side * (total(loss.value(y, u + side * 1e-6 * along)) - value) / 1e-6
        known = np.isfinite(secant)
        slope, secant = np.where(known, slope, 0.0), np.where(known, secant, 0.0)
        tangent = value + total(slope * (other - u))
        require(known * (tangent - elsewhere), "subdifferential has a slope that is no subgradient")
        missed = abs(secant - total(slope * along)) - 1e-3 * (1 + abs(slope))
        require(missed, "subdifferential is too narrow")
        outside = np.maximum(lowest - slope, slope - highest)
        require(np.where(known, outside, 0.0), "a subgradient lies outside slopes")
        slack = np.where(known, value + total(loss.conjugate(y, slope) - slope * u), 0.0)
        require(abs(slack), "conjugate is not a·u − value at a subgradient a")
    if loss.smooth and loss.separable:
        slopes = [loss.subdifferential(y, u + k * 1e-6)[0] for k in (-1, 0, 1)]
        secants = np.diff(slopes, axis=0) / 1e-6
        stated = loss.curvature(y, u)
        missed = np.maximum(secants.min(axis=0) - stated, stated - secants.max(axis=0))
        require(missed - 1e-3 * (1 + abs(stated)), "curvature is not the derivative of the slope")
    if loss.exact_conjugate and loss.separable:
        require_sound_dual(loss, y)
    variable = cp.Variable(u.shape, value=u)
    expression = loss.expression(y, variable)
    if expression.shape != u.shape or not expression.is_convex():
        raise InputError(f"{loss!r}: expression must be elementwise and convex by CVXPY's rules.")
    require(abs(total(expression.value) - value), "expression differs from value")


def _some_targets(loss: Loss) -> Array:
    if loss.targets != "real":
        return np.arange(3.0) if loss.targets == "classes" else np.array([-1.0, 1.0])
    accepted = []
    for target in np.arange(-8, 9) / 4:
        with suppress(InputError):
            loss.read_targets(np.full((1, 1), target), np.zeros(1, int))
            accepted.append(target)
    if not accepted:
        raise InputError(f"{loss!r} accepts no target between -2 and 2. Give some as y.")
    return np.array(accepted)


def require_sound_dual(loss: Loss, y: Array) -> None:
    """Refuse a loss whose conjugate or slopes would prove something false on these targets."""
    rng = np.random.default_rng(0)
    y = y[rng.integers(len(y), size=2000)]
    lowest, highest = _slopes(loss, y)
    measured = far_slopes(lambda u: loss.value(y, u), y)
    for stated, seen in zip((lowest, highest), measured, strict=True):
        wrong = np.isfinite(seen) & ~np.isclose(stated, seen, rtol=1e-3, atol=1e-3)
        if wrong.any():
            raise InputError(
                f"{loss!r}: slopes gives {stated[wrong][0]:g} at y = {y[wrong][0]:g}, but the "
                f"slope of value tends to {seen[wrong][0]:g}. Correct it, or use losses.Custom."
            )
    with np.errstate(all="ignore"):
        steps = rng.normal(size=y.shape) * 10 ** rng.uniform(-2, 2, y.shape)
        u = y * rng.integers(2, size=y.shape) + steps * np.std(y) ** rng.integers(2, size=y.shape)
        a = np.clip(loss.subdifferential(y, u)[0], lowest, highest)
        terms = np.array([loss.value(y, u), loss.conjugate(y, a), -a * u])
        slack, rounding = terms.sum(axis=0), 1e-9 * (1 + np.abs(terms).sum(axis=0))
        wrong = slack < -rounding
        inherited = abs(loss.fenchel_young_gap(y, u, a) - slack) > rounding
    if wrong.any():
        raise InputError(
            f"{loss!r}: conjugate is below a·u − value at y = {y[wrong][0]:g}, u = {u[wrong][0]:g} "
            f"and a = {a[wrong][0]:g}. Correct it with losses.check_loss, or use losses.Custom."
        )
    if inherited.any():
        raise InputError(
            f"{loss!r} changes the formula of a built-in loss, whose solver and certificate it "
            "would inherit. Subclass losses.Loss instead, or use losses.Custom."
        )


def _slopes(loss: Loss, y: Array) -> tuple[Array, Array]:
    ends = loss.slopes(y)
    if any(np.shape(end) != y.shape for end in ends):
        raise InputError(
            f"{loss!r}: slopes must give two arrays of y's shape, such as np.full(y.shape, -1.0)."
        )
    return ends
