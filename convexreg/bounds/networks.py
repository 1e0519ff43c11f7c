"""Bounds for any convex loss, through its size and slope on an interval."""

import math
from collections.abc import Callable

import numpy as np

from convexreg._runtime.arrays import require_instance
from convexreg.bounds.results import SAMPLING, Bound, check, limits
from convexreg.errors import InputError
from convexreg.losses import Loss


def loss_limits(loss: Loss, reach: float, y_max: float) -> tuple[float, float]:
    """The largest slope and value of the loss on |u| ≤ reach. By convexity both are at an end."""
    require_instance("loss", loss, Loss, "losses.Hinge()")
    targets = np.linspace(-y_max, y_max, 41) if loss.targets == "real" else np.array([-1.0, 1.0])
    y, u = (grid.reshape(-1, 1) for grid in np.meshgrid(targets, [-reach, reach]))
    return float(np.abs(loss.subdifferential(y, u)).max()), float(loss.value(y, u).max())


def sample_error(
    loss: Loss,
    n: int,
    *,
    lam: float,
    of: str = "risk",
    y_max: float = 1.0,
    kappa: float = 1.0,
    eta: float = 0.05,
) -> Bound:
    """Theorem 20: how far the solution f is from f_lam, the solution on infinite data.

    With L the loss's slope within ±κ·√(Φ(0)/lam), ``of="norm"`` gives
    ‖f − f_lam‖ ≤ √2·κ·L·√(ln(2/η)/n)/lam, and ``of="risk"`` gives κ·L times that for the risks.
    """
    check(n, eta, lam=lam, y_max=y_max, kappa=kappa)
    if of not in ("risk", "norm"):
        raise InputError(f'of must be "risk" or "norm", got {of!r}.')
    at_zero = loss_limits(loss, 0.0, y_max)[1]
    radius = math.sqrt(at_zero / lam)
    slope = loss_limits(loss, kappa * radius, y_max)[0]
    distance = kappa * slope * math.sqrt(2 * math.log(2 / eta) / n) / lam
    quantity, value, trivial = "‖f − f_lam‖", distance, 2 * radius
    if of == "risk":
        quantity, value, trivial = "|risk(f) − risk(f_lam)|", kappa * slope * distance, at_zero
    assumptions = SAMPLING, limits(kappa, y_max)
    return Bound("Theorem 20", quantity, {"sample": value}, trivial, 1 - eta, assumptions)


def erm(
    loss: Loss,
    n: int,
    *,
    max_norm: float,
    log_covering: Callable[[float], float],
    y_max: float = 1.0,
    kappa: float = 1.0,
    eta: float = 0.05,
) -> Bound:
    """Theorem 2: the excess risk, within the ball ‖f‖ ≤ max_norm, of its empirical minimizer.

    ``log_covering(radius)`` is ln 𝒩, for covers of the ball in the sup norm. The bound is 2ε, for
    the least ε with 2·𝒩(ε/4L)·exp(−n·ε²/(8·(L·κ·max_norm + Φ(0))²)) ≤ η.
    """
    check(n, eta, max_norm=max_norm, y_max=y_max, kappa=kappa)
    if not callable(log_covering):
        raise InputError(f"log_covering must be a function of the radius, got {log_covering!r}.")
    slope, at_zero = loss_limits(loss, kappa * max_norm, y_max)[0], loss_limits(loss, 0, y_max)[1]
    span = slope * kappa * max_norm + at_zero
    # No loss in the ball exceeds span, so that deviation always holds.
    low, high = 0.0, span
    for _ in range(60 if slope else 0):
        middle = (low + high) / 2
        spare = n * (middle / span) ** 2 / 8 - math.log(2 / eta)
        enough = spare >= 0 and log_covering(middle / (4 * slope)) <= spare
        low, high = (low, middle) if enough else (middle, high)
    assumptions = SAMPLING, limits(kappa, y_max), "log_covering with its constants; if not, a rate"
    terms = {"twice the uniform deviation": 2 * high}
    return Bound("Theorem 2", "the excess risk in the ball", terms, at_zero, 1 - eta, assumptions)
