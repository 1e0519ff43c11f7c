"""Claims per year of cover, by the driver's age and the region, from policies of unequal length."""

import numpy as np
import pandas as pd
from sklearn.linear_model import PoissonRegressor
from sklearn.metrics import mean_poisson_deviance

from convexreg import Problem, kernels, losses, offsets


def true_rate(policies):
    """The young claim most, and the old a little more than the rest."""
    by_age = 0.1 + 0.4 * np.exp(-(policies.age - 18) / 7) + 0.1 * (policies.age / 80) ** 6
    return by_age * policies.region.map({"city": 1.5, "country": 0.7, "town": 1.0})


rng = np.random.default_rng(0)
policies = pd.DataFrame(
    {"age": rng.uniform(18, 85, 8000), "region": rng.choice(["city", "country", "town"], 8000)}
)
years = rng.uniform(0.1, 3, len(policies))
rate = rng.poisson(true_rate(policies) * years) / years
known, new = slice(4000), slice(4000, None)

# The target is the rate, and its weight is the exposure. The model is the logarithm of the rate.
problem = Problem(
    policies[known],
    rate[known],
    sample_weight=years[known],
    loss=losses.Poisson(),
    kernel=kernels.Gaussian(0.002).on("age"),
    offset=offsets.Groups("region"),
    lam=1e-4,
)
solution = problem.solve()
print(solution, end="\n\n")

drivers = pd.DataFrame({"age": [20.0, 30.0, 50.0, 80.0], "region": "city"})
fitted = problem.loss.mean(solution.predict(drivers))
print(drivers.assign(fitted=fitted, true=true_rate(drivers)).round(3).to_string(index=False))

columns = pd.get_dummies(policies, drop_first=True, dtype=float)
line = PoissonRegressor(alpha=0, solver="newton-cholesky")
line.fit(columns[known], rate[known], sample_weight=years[known])
print("\nDeviance on new policies")
for name, predicted in {
    "log-linear": line.predict(columns[new]),
    "kernel": problem.loss.mean(solution.predict(policies[new])),
    "true rate": true_rate(policies[new]),
}.items():
    print(f"  {name:12}{mean_poisson_deviance(rate[new], predicted, sample_weight=years[new]):.4f}")
