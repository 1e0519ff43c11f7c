"""Growth curves: five quantiles of height that rise with age and never cross, at any age.

The picture needs the plot extra.
"""

import numpy as np
import pandas as pd

from convexreg import constraints, kernels, networks, plot

rng = np.random.default_rng(0)
age = rng.uniform(2, 20, 150)
median = 80 + 65 * (1 - np.exp(-(age - 1) / 7)) + 30 / (1 + np.exp(13 - age))
children, height = pd.DataFrame({"age": age}), median * rng.normal(1, 0.04, len(age))

LEVELS = [0.05, 0.25, 0.5, 0.75, 0.95]
model = {"kernel": kernels.Gaussian(0.05), "quantile": LEVELS, "lam": 1e-6}
shapes = [constraints.Increasing("age", over=(2, 20)), constraints.NonCrossing(over=(2, 20))]
free = networks.quantile(children, height, **model).solve()
shaped = networks.quantile(children, height, constraints=shapes, **model).solve()
print(shaped, end="\n\n")

ages = pd.DataFrame({"age": np.linspace(2, 20, 10_001)})
for name, solution in {"free": free, "constrained": shaped}.items():
    curves = solution.predict(ages)
    falls, crosses = ((np.diff(curves, axis=axis) < -1e-9).any(axis=1).mean() for axis in (0, 1))
    print(f"The {name} curves fall on {falls:.1%} of the ages, and cross on {crosses:.1%}.")

ages = pd.DataFrame({"age": [2, 5, 10, 15, 20]})
print("\nHeight in cm, by quantile:")
print(pd.DataFrame(shaped.predict(ages), index=ages.age, columns=LEVELS).round(1))

ax = plot.fit(shaped, children, height)
ax.set(xlim=(2, 20), ylabel="height, cm")
ax.set(title="Quantiles 0.05 to 0.95: increasing, and never crossing")
ax.figure.savefig("growth_curves.png", dpi=80)
print("\nWrote growth_curves.png.")
