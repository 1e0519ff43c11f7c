"""Seeded monotone and convex splines in awkward units, each checked in 100-digit arithmetic.

``python -m tests.stress.splines COUNT FIRST`` is the long run.
"""

import sys
import time
import warnings
from collections import defaultdict
from dataclasses import dataclass
from decimal import Decimal, localcontext

import numpy as np
from scipy.optimize import lsq_linear

from convexreg import Problem, constraints, kernels, losses, offsets
from convexreg.errors import ConvergenceWarning
from convexreg.model import contents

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


def pieces(model, cuts):
    """Rows (start, width, u, u′, u″, u‴) of the model, by integrating its sections' jumps."""
    function = contents(model).function
    first, last = sorted(map(Decimal, function.terms[0].kernel.anchors[:, 0].tolist()))
    jumps = defaultdict(lambda: [Decimal(0), Decimal(0)])
    for term in function.terms:
        order = term.sites.partial.order
        for z, c in zip(term.sites.points[:, 0].tolist(), term.coef[:, 0].tolist(), strict=True):
            z, c = Decimal(z), Decimal(c)
            to_last = c * (1 if order else z - first) / (last - first)
            jumps[z][order] += c
            jumps[last][0] -= to_last
            jumps[first][0] -= c * (1 - order) - to_last
    knots = sorted({*jumps, *map(Decimal, np.ravel(cuts).tolist())})
    rows, (u, slope, bend, third) = [], [Decimal(0)] * 4
    for start, end in zip(knots, [*knots[1:], knots[-1]], strict=True):
        third, bend, h = third + jumps[start][0], bend - jumps[start][1], end - start
        rows.append([start, h, u, slope, bend, third])
        u += h * (slope + h * (bend / 2 + h * third / 6))
        slope, bend = slope + h * (bend + h * third / 2), bend + h * third
    # f vanishes at the anchors, and the offset is a line in the scaled column.
    at = {row[0]: row[2] for row in rows}
    space, (level, tilt) = function.space, map(Decimal, function.offset[:, 0].tolist())
    tilt, chord = tilt / Decimal(space.scale[0]), (at[last] - at[first]) / (last - first)
    for row in rows:
        row[2] += level + tilt * (row[0] - Decimal(space.centre[0]))
        row[2] -= at[first] + chord * (row[0] - first)
        row[3] += tilt - chord
    return rows


def examined(case, model):
    """P at the model, and its deepest breach of the shape as a share of y's size over x's range."""
    sign = 1 if type(case.shape) in SHAPES[::2] else -1
    order = 1 if type(case.shape) in SHAPES[:2] else 2
    with localcontext(prec=100):
        rows, found, energy = pieces(model, case.x), [], 0
        low, high = Decimal(case.x.min()), Decimal(case.x.max())
        for start, h, _, slope, bend, third in rows:
            energy += h * (bend * bend + h * third * (bend + h * third / 3))
            if low <= start < high and order == 2:
                found += [bend, bend + h * third]
            elif low <= start < high:
                turn = min(max(-bend / third, 0), h) if third else 0
                found += [slope + t * (bend + t * third / 2) for t in (0, turn, h)]
        u = {row[0]: row[2] for row in rows}
        pairs = zip(case.x.tolist(), case.y.tolist(), strict=True)
        risk = sum((u[Decimal(x)] - Decimal(y)) ** 2 for x, y in pairs) / len(case.x)
        breach = -float(min(sign * each for each in found) * (high - low) ** order)
        return float(risk + Decimal(case.lam) * energy), breach / np.abs(case.y).max()


def judge(case):
    """Whether the problem certifies. A false claim is an ``AssertionError``."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        solution = case.problem().solve()
    objective, breach = examined(case, solution.model)
    assert abs(solution.objective / objective - 1) <= 1e-10, f"P is {objective}"
    assert objective <= case.best_line() * (1 + 1e-8), "a straight line is better"
    assert solution.certificate.dual <= case.best_line() * (1 + 1e-12), "the bound is false"
    if solution.guarantees[0].holds:
        assert breach <= 1e-12, f"the shape is broken by {breach:g}"
    return solution.certificate.optimal


def main(count=1000, first=0):
    """The exit status: 1 for a false claim, or if under 99.5 % certify."""
    certified, faults = 0, 0
    for seed in range(first, first + count):
        case, started = draw(seed), time.process_time()
        try:
            verdict = "certified" if judge(case) else "warned"
        except AssertionError as error:
            verdict, faults = f"FAULT ({error})", faults + 1
        certified += verdict == "certified"
        slow = (seconds := time.process_time() - started) > 2
        if slow or verdict != "certified" or seed % 100 == 99:
            print(f"{seed}: {verdict} in {seconds:.1f} s: {case.label}", flush=True)
    print(f"{certified} of {count} certified, and 99.5 % must. {faults} faults.")
    return int(faults or certified < 0.995 * count)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
