"""A slow wave with a burst of ripples: a learned mixture of widths against every single width."""

import warnings

import numpy as np

from convexreg import Problem, kernels, losses

# The test error below is the check that these warnings ask for.
warnings.filterwarnings("ignore", ".*Check the error on held-out rows")
HULL = kernels.GaussianHull(0.01, 30.0)


def target(x):
    return 2 * np.sin(x / 3) + 0.5 * np.sin(5 * x) * np.exp(-((x - 15) ** 2) / 2)


def draw(rng, rows):
    """Dense in the burst and sparse elsewhere, so that each part needs its own width."""
    return np.append(rng.uniform(0, 30, rows // 2), rng.uniform(12, 18, rows // 2))


def compare(rng):
    x, new = draw(rng, 80), draw(rng, 1000)
    y = target(x) + 0.03 * rng.normal(size=len(x))

    def problem(kernel):
        return Problem(x, y, loss=losses.Square(), kernel=kernel, lam=1e-4)

    def error(solution):
        return np.sqrt(np.mean((solution.predict(new) - target(new)) ** 2))

    learned = problem(HULL).solve()
    # The single width has the advantage: it and its lam are chosen on the test points.
    lams = [1e-3, 1e-4, 1e-5, 1e-6]
    single = min(error(s) for k in HULL.grid(15).kernels for s in problem(k).path(lams))
    pairs = zip(learned.kernel.weights, learned.kernel.components, strict=True)
    mixture = " + ".join(f"{weight:.2f} at gamma {k.gamma:.2g}" for weight, k in pairs)
    print(f"{error(learned):7.3f}  {single:11.3f}  {learned.certificate.optimal!s:9}  {mixture}")
    return error(learned), single


print("Test errors on five draws")
print("learned  best single  certified  weights")
means = np.mean([compare(np.random.default_rng(seed)) for seed in range(5)], axis=0)
print(f"{means[0]:7.3f}  {means[1]:11.3f}  on average")
