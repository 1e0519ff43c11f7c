"""Seeded monotone and convex spline problems, in awkward units."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import lsq_linear

from convexreg import Problem, constraints, kernels, losses, offsets

SHAPES = [constraints.Increasing, constraints.Decreasing, constraints.Convex, constraints.Concave]
TRUTHS = {
    "tanh": lambda t: np.tanh(8 * (t - 0.5)),
    "ramp": lambda t: np.clip(4 * t - 1.5, 0, 1),
    "step": lambda t: 1.0 * (t > 0.4),
    "stairs": lambda t: np.floor(4 * t) / 3,
    "bowl": lambda t: 4 * (t - 0.4) ** 2,
    "hinge": lambda t: 3 * np.maximum(t - 0.6, 0),
    "wave": lambda t: t + 0.4 * np.sin(12 * t),
    "flat": lambda t: 0 * t,
}


@dataclass(frozen=True)
class Case:
    x: np.ndarray
    y: np.ndarray
    shape: object
    lam: float
    label: str

    def problem(self, loss=None):
        spline = {"kernel": kernels.Spline(), "offset": offsets.Polynomial(1), "lam": self.lam}
        loss = loss or losses.Square()
        return Problem(self.x, self.y, loss=loss, constraints=[self.shape], **spline)

    def best_line(self):
        """The mean squared error of the best straight line that has the shape."""
        t = (self.x - self.x.mean()) / np.ptp(self.x)
        least = 0.0 if isinstance(self.shape, constraints.Increasing) else -np.inf
        most = 0.0 if isinstance(self.shape, constraints.Decreasing) else np.inf
        centred = self.y - self.y.mean()
        slope = lsq_linear(t[:, None], centred / centred.std(), (least, most), "bvls").x[0]
        return float(np.mean((centred - centred.std() * slope * t) ** 2))


def draw(seed):
    """30 to 2,000 rows; x and y in units of 1e-6 to 1e9; lam from interpolation to a line."""
    rng = np.random.default_rng(seed)
    rows = round(30 * (2000 / 30) ** rng.random())
    spread = rng.choice(["even", "uniform", "tied", "skewed", "clustered"])
    t = {
        "even": np.linspace(0, 1, rows),
        "uniform": rng.random(rows),
        "tied": rng.permutation(rows) % (levels := rng.integers(4, 30)) / (levels - 1),
        "skewed": (tail := rng.lognormal(size=rows)) / tail.max(),
        "clustered": rng.choice(np.linspace(0.05, 0.95, 6), rows) + 0.003 * rng.normal(size=rows),
    }[spread]
    truth, shape = rng.choice(list(TRUTHS)), SHAPES[rng.integers(4)]
    # One time in six, the data go against the shape.
    sign = (-1 if shape in SHAPES[1::2] else 1) * (-1 if rng.random() < 1 / 6 else 1)
    noise = 10 ** rng.uniform(-2, 0)
    y = sign * TRUTHS[truth](t) + noise * rng.normal(size=rows)
    x_unit, y_unit = 10 ** rng.uniform(-6, 9, 2)
    x, y = x_unit * (t + rng.choice([0, 0, -0.5, 100])), y_unit * (y + rng.choice([0, 0, 10]))
    lam = 10 ** rng.uniform(-12, 2)
    label = f"{shape.__name__}, {rows} {spread} rows, {sign:+} {truth} ± {noise:.2g}, lam {lam:.0e}"
    return Case(x, y, shape(0), lam * np.ptp(x) ** 3, label)
