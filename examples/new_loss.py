"""A new loss in five lines: Poisson regression of counts, with no dual to derive."""

import cvxpy as cp
import numpy as np

from convexreg import Problem, kernels, losses

rng = np.random.default_rng(0)
hour = rng.uniform(0, 24, 200)
calls = rng.poisson(np.exp(1.5 + np.sin(hour / 4)))


def poisson(y, u):
    return cp.exp(u) - cp.multiply(y, u)


problem = Problem(hour, calls, loss=losses.Custom(poisson), kernel=kernels.Gaussian(0.02), lam=0.01)
solution = problem.solve()
print(problem, solution.certificate, sep="\n")

print("\nhour  fitted rate  true rate")
for at in (0.0, 6.0, 12.0, 18.0):
    print(
        f"{at:4.0f}  {np.exp(solution.predict([at])[0]):11.2f}  {np.exp(1.5 + np.sin(at / 4)):9.2f}"
    )
