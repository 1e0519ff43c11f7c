"""Find the heat source in a rod from twelve thermometers: two functions, tied by an equation.

The temperature u and the source s obey −u″ = s, with u = 0 at both ends. The source is never
negative, and a meter gives its total power. One thermometer is broken.
"""

import cvxpy as cp
import numpy as np

from convexreg import Function, Program, kernels


def true_source(x):
    return 40 * np.sin(np.pi * x) ** 2


def true_temperature(x):
    return 10 * x * (1 - x) + 5 * (1 - np.cos(2 * np.pi * x)) / np.pi**2


rng = np.random.default_rng(0)
sensors, rod = np.linspace(0.05, 0.95, 12), np.linspace(0, 1, 41)
readings = true_temperature(sensors) + 0.02 * rng.normal(size=12)
readings[3] = 0.0

u = Function(kernels.Matern(3.5, 0.5), name="u")
s = Function(kernels.Gaussian(8.0), offset=None, name="s")
power = s.integral(0, 1) == 20
physics = [-u.derivative(rod, 0, order=2) == s(rod), u([0, 1]) == 0, s(rod) >= 0, power]
cost = cp.norm1(u(sensors) - readings) + 1e-4 * (u.norm_squared + s.norm_squared)
result = Program(cp.Minimize(cost), physics).solve()

print(result)
for name, function, truth in ("temperature", u, true_temperature), ("source", s, true_source):
    error = np.abs(result[function].predict(rod) - truth(rod)).max() / truth(rod).max()
    print(f"largest error in the {name}: {error:.1%} of its peak")
print(f"the cost changes by {-power.dual_value:.3f} for each unit of power")
