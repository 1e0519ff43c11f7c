"""Seeded random problems, across everything that can be declared."""

from dataclasses import dataclass, field

import cvxpy as cp
import numpy as np

from convexreg import Problem, constraints, kernels, losses, offsets

LOSSES = {
    "square": losses.Square(),
    "absolute": losses.Absolute(),
    "epsilon": losses.EpsilonInsensitive(0.1),
    "pinball": losses.Pinball(0.8),
    "quantiles": losses.Pinball([0.2, 0.8]),
    "huber": losses.Huber(0.5),
    "hinge": losses.Hinge(),
    "squared hinge": losses.SquaredHinge(),
    "logistic": losses.Logistic(),
    "one class": losses.OneClass(),
    "custom": losses.Custom(lambda y, u: 3 * cp.pos(y - u) + cp.square(cp.pos(u - y))),
}
KERNELS = ["gaussian"] * 3 + ["linear", "cubic", "laplacian", "additive", "none"]
KERNELS += ["nystrom", "spline", "hull", "widths"]
OFFSETS = ["constant"] * 3 + ["none", "square", "linear", "line", "groups", "seminorm"]
CONSTRAINTS = ["none"] * 7 + ["at", "parity", "increasing", "max_norm"]
SOLVERS = ["auto"] * 8 + ["native", "clarabel", "clarabel", "osqp", "ecos", "scs"]
QUIRKS = ["none"] * 5 + ["one row", "one class", "constant column", "duplicates", "wide", "ties"]


@dataclass
class Case:
    seed: int
    loss: str
    kernel: str
    offset: str
    constraint: str
    solver: str
    quirk: str
    lam: float
    x_scale: float
    y_scale: float
    gamma: float
    X: np.ndarray = field(repr=False)
    y: np.ndarray = field(repr=False)
    weights: np.ndarray = field(repr=False)

    @property
    def well_scaled(self):
        return self.x_scale == self.y_scale == 1 and 1e-6 <= self.lam <= 1e2

    @property
    def max_norm(self):
        return self.y_scale * min(0.1 / self.lam**0.5, 10.0)

    def problem(self):
        ivanov = self.constraint == "max_norm"
        return Problem(
            self.X,
            None if self.loss == "one class" else self.y,
            loss=LOSSES[self.loss],
            kernel=self._kernel(),
            offset=self._offset(),
            lam=None if ivanov else self.lam,
            max_norm=self.max_norm if ivanov else None,
            sample_weight=self.weights,
            constraints=self._constraints(),
        )

    def _kernel(self):
        gaussian = kernels.Gaussian(self.gamma)
        return {
            "gaussian": gaussian,
            "linear": kernels.Linear(),
            "cubic": kernels.Polynomial(3, gamma=self.gamma, coef0=1),
            "laplacian": kernels.Laplacian(self.gamma**0.5),
            "additive": gaussian.on(0) + 2 * kernels.Linear().on(-1),
            "none": None,
            "nystrom": kernels.Nystrom(gaussian, 6),
            "spline": kernels.Spline().on(0),
            "hull": kernels.Hull([gaussian, kernels.Gaussian(4 * self.gamma), kernels.Linear()]),
            "widths": kernels.GaussianHull(self.gamma, 4 * self.gamma),
        }[self.kernel]

    def _offset(self):
        return {
            "none": None,
            "constant": offsets.Constant(),
            "square": offsets.Constant("square"),
            "linear": offsets.Constant("linear"),
            "line": offsets.Polynomial(1, columns=0),
            "groups": offsets.Groups(-1),
            "seminorm": offsets.Basis(
                lambda X: np.column_stack([np.ones(len(X)), X[:, 0]]), penalty=np.diag([0, 3.0])
            ),
        }[self.offset]

    def _constraints(self):
        return {
            "at": [constraints.At(self.X[-2:], lambda values: [values >= self.y_scale / 2])],
            "parity": [constraints.Parity(-1, self.y_scale / 10)],
            "increasing": [constraints.Increasing(0)],
        }.get(self.constraint, [])


def draw(seed):
    """Two cases in three are well scaled. The last column of X holds two groups."""
    rng = np.random.default_rng(seed)
    loss, kernel, offset, constraint, solver, quirk = (
        str(rng.choice(list(options)))
        for options in (LOSSES, KERNELS, OFFSETS, CONSTRAINTS, SOLVERS, QUIRKS)
    )
    extreme, real = seed % 3 == 0, LOSSES[loss].targets == "real"
    lam = 10 ** rng.uniform(*((-10, 4) if extreme else (-6, 2)))
    x_scale, y_scale = 10.0 ** (rng.integers(-8, 9, 2) * (rng.random(2) < 0.7) * extreme)
    y_scale = y_scale if real else 1.0
    if loss == "one class":
        lam, offset = rng.uniform(0.02, 1.0), "linear" if rng.random() < 0.8 else offset
    offset = "line" if kernel == "spline" else offset

    rows = {"one row": 1, "wide": 5}.get(quirk, rng.integers(4, 40))
    X = rng.normal(size=(rows, 12 if quirk == "wide" else rng.integers(2, 5)))
    X[:, -1] = np.arange(rows) % 2
    y = np.sin(2 * X[:, 0]) + X[:, -1] - 0.5 + 0.3 * rng.normal(size=rows)
    if quirk == "ties":
        X, y = X.round(), y.round()
    if quirk == "duplicates":
        X = X[rng.integers(0, rows // 2, rows)]
    if quirk == "constant column":
        X[:, rng.integers(X.shape[1] - 1)] = 3.0
    y = np.ones(rows) if quirk == "one class" else y if real else np.where(y > 0, 1.0, -1.0)
    weights = [np.ones(rows), rng.integers(0, 4, rows) * 1.0, rng.lognormal(0, 1, rows)][
        seed % 7 % 3
    ]
    weights[0] = max(weights[0], 1.0)
    # Most widths follow the columns' scale, as the default does, and some ignore it.
    gamma = 10 ** rng.uniform(-1.5, 0.5) / (x_scale**2 if rng.random() < 0.8 else 1.0)
    names = loss, kernel, offset, constraint, solver, quirk
    numbers = map(float, (lam, x_scale, y_scale, gamma))
    return Case(seed, *names, *numbers, X * x_scale, y * y_scale, weights)
