"""Each loss and its conjugate, written afresh from the formulas."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from flint import arb, fmpq

from convexreg import losses
from convexreg._certify.proof.numbers import ONE, ZERO, exp, log, positive, rational
from convexreg._certify.proof.refusal import uncovered
from convexreg._form.row_losses import BlockLoss, PiecewiseRows, SmoothRows
from convexreg._runtime.arrays import Array
from convexreg.losses.piecewise import Perceptron

# Stands for infinity as the end of a box: any box inside the conjugate's domain gives a bound.
_FAR = fmpq(2) ** 1100

_x_log_x: Any = np.frompyfunc(lambda x: x * arb(x).log() if x else ZERO, 1, 1)


class ExactLoss(NamedTuple):
    """A loss with its targets filled in. Arrays have a row for each row and a column per output."""

    #: ℓ(y, u) at balls u. A row's loss is the sum of its entries.
    value: Callable[[Array], Array]
    #: ℓ*(y, a) at rationals a, which must pass ``admits``.
    conjugate: Callable[[Array], Array]
    low: Any = -_FAR
    high: Any = _FAR
    #: Whether the conjugate is finite only where each row of a adds up to 0.
    sums_to_zero: bool = False

    def admits(self, a: Array) -> bool:
        inside = (a >= self.low).all() and (a <= self.high).all()
        return bool(inside and not (self.sums_to_zero and a.sum(axis=1).any()))


def exact_loss(loss: losses.Loss, y: Array) -> ExactLoss:
    """The loss in exact arithmetic, for rational y. A subclass may differ, and is refused."""
    if type(loss) not in _FORMULAS:
        raise uncovered(f"{loss!r}: it has formulas for the built-in losses only")
    return _FORMULAS[type(loss)](loss, y)


def _square(loss: Any, y: Array) -> ExactLoss:
    return ExactLoss(lambda u: (u - y) * (u - y), lambda a: a * y + a * a / 4)


def _absolute(loss: Any, y: Array) -> ExactLoss:
    return ExactLoss(lambda u: abs(u - y), lambda a: a * y, -ONE, ONE)


def _epsilon_insensitive(loss: Any, y: Array) -> ExactLoss:
    epsilon = rational(loss.epsilon)
    return ExactLoss(
        lambda u: positive(abs(u - y) - epsilon), lambda a: a * y + abs(a) * epsilon, -ONE, ONE
    )


def _pinball(loss: Any, y: Array) -> ExactLoss:
    tau = rational(loss.quantile)
    return ExactLoss(lambda u: positive(u - y) - (u - y) * tau, lambda a: a * y, -tau, 1 - tau)


def _huber(loss: Any, y: Array) -> ExactLoss:
    delta = rational(loss.delta)

    def value(u: Array) -> Array:
        beyond = positive(abs(u - y) - delta)
        within = abs(u - y) - beyond
        return within * within + beyond * 2 * delta

    return ExactLoss(value, lambda a: a * y + a * a / 4, -2 * delta, 2 * delta)


def _margin_box(y: Array, most: fmpq) -> tuple[Array, Array]:
    """The a with 0 ≤ −y·a ≤ most, for labels y = ±1."""
    return np.where(y > 0, -most, ZERO), np.where(y > 0, ZERO, most)


def _hinge(loss: Any, y: Array) -> ExactLoss:
    return ExactLoss(lambda u: positive(1 - y * u), lambda a: a * y, *_margin_box(y, ONE))


def _squared_hinge(loss: Any, y: Array) -> ExactLoss:
    return ExactLoss(
        lambda u: positive(1 - y * u) * (1 - y * u),
        lambda a: a * y + a * a / 4,
        *_margin_box(y, _FAR),
    )


def _logistic(loss: Any, y: Array) -> ExactLoss:
    return ExactLoss(
        lambda u: positive(-y * u) + np.log1p(exp(-abs(u))),
        lambda a: _x_log_x(-y * a) + _x_log_x(1 + y * a),
        *_margin_box(y, ONE),
    )


def _perceptron(loss: Any, y: Array) -> ExactLoss:
    return ExactLoss(lambda u: positive(-y * u), lambda a: a * 0, *_margin_box(y, ONE))


def _one_class(loss: Any, y: Array) -> ExactLoss:
    return ExactLoss(lambda u: positive(-u), lambda a: a * 0, -ONE, ZERO)


def _expectile(loss: Any, y: Array) -> ExactLoss:
    tau = rational(loss.level)
    return ExactLoss(
        lambda u: (positive(u - y) * (1 - tau) - positive(y - u) * tau) * (u - y),
        lambda a: a * y + a * a / (4 * np.where(a > 0, 1 - tau, tau)),
    )


def _poisson(loss: Any, y: Array) -> ExactLoss:
    return ExactLoss(
        lambda u: exp(u) - y * u - y + _x_log_x(y),
        lambda a: _x_log_x(y + a) - _x_log_x(y) - a,
        low=-y,
    )


def _gamma(loss: Any, y: Array) -> ExactLoss:
    return ExactLoss(
        lambda u: y * exp(-u) + u - log(y) - 1,
        lambda a: _x_log_x(1 - a) + a * (1 + log(y)),
        high=ONE,
    )


def _multinomial(loss: Any, y: Array) -> ExactLoss:
    """The multinomial loss, for y with a 1 at each row's class and 0 elsewhere."""
    return ExactLoss(
        lambda u: log(exp(u - u[y == 1][:, None]).sum(axis=1, keepdims=True)),
        lambda a: _x_log_x(y + a),
        low=-y,
        sums_to_zero=True,
    )


def _as_written(u: Array) -> Array:
    raise NotImplementedError("a program's cost is read from the user's own expressions")


def _piecewise_rows(loss: Any, y: Array) -> ExactLoss:
    width, softness = rational(loss.width), rational(loss.softness)
    low = np.where(np.isinf(loss.lower), -_FAR, rational(np.nan_to_num(loss.lower)))
    high = np.where(np.isinf(loss.upper), _FAR, rational(np.nan_to_num(loss.upper)))
    return ExactLoss(
        _as_written, lambda a: a * y + abs(a) * width + a * a * softness / 2, low, high
    )


def _smooth_rows(loss: Any, y: Array) -> ExactLoss:
    base = exact_loss(loss.base, rational(loss.labels))
    scale, tilt = rational(loss.scale), rational(loss.tilt)
    ends = scale * (tilt + base.low), scale * (tilt + base.high)
    return ExactLoss(
        _as_written,
        lambda a: a * y + base.conjugate(a / scale - tilt),
        np.minimum(*ends),
        np.maximum(*ends),
    )


def _blocks(loss: Any, y: Array) -> ExactLoss:
    blocks = [(exact_loss(own, y[span]), span) for own, span in loss.blocks]
    low, high = np.full(y.shape, ZERO), np.full(y.shape, ZERO)
    for exact, span in blocks:
        low[span], high[span] = exact.low, exact.high

    def conjugate(a: Array) -> Array:
        return np.vstack([exact.conjugate(a[span]) for exact, span in blocks])

    return ExactLoss(_as_written, conjugate, low, high)


_FORMULAS: dict[type, Callable[[Any, Array], ExactLoss]] = {
    losses.Square: _square,
    losses.Absolute: _absolute,
    losses.EpsilonInsensitive: _epsilon_insensitive,
    losses.Pinball: _pinball,
    losses.Huber: _huber,
    losses.Hinge: _hinge,
    losses.SquaredHinge: _squared_hinge,
    losses.Logistic: _logistic,
    losses.OneClass: _one_class,
    losses.Expectile: _expectile,
    losses.Poisson: _poisson,
    losses.Gamma: _gamma,
    losses.Multinomial: _multinomial,
    Perceptron: _perceptron,
    PiecewiseRows: _piecewise_rows,
    SmoothRows: _smooth_rows,
    BlockLoss: _blocks,
}
