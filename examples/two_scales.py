"""A slow wave with a burst of ripples: a learned mixture of widths beats every single width."""

import numpy as np

from convexreg import Problem, kernels, losses


def target(x):
    return 2 * np.sin(x / 3) + 0.5 * np.sin(5 * x) * np.exp(-((x - 15) ** 2) / 2)


# The burst is sampled densely and the rest sparsely, so each part needs its own width.
rng = np.random.default_rng(0)
x, new = np.append(np.linspace(0, 30, 16), rng.uniform(12, 18, 60)), np.linspace(0, 30, 1000)
y = target(x) + 0.03 * rng.normal(size=len(x))
hull = kernels.GaussianHull(0.01, 30.0)


def error(solution):
    return np.sqrt(np.mean((solution.predict(new) - target(new)) ** 2))


def problem(kernel):
    return Problem(x, y, loss=losses.Square(), kernel=kernel, lam=1e-3)


learned = problem(hull).solve()
print(f"certified for every gamma from {hull.low} to {hull.high}: {learned.certificate.optimal}")
for weight, component in zip(learned.kernel.weights, learned.kernel.components, strict=True):
    print(f"  weight {weight:.3f} at gamma {component.gamma:.3g}")
print(f"learned kernel:    test error {error(learned):.3f}")

# Each single width has the advantage of the lam that suits it best on the test points.
lams = [1e-2, 1e-3, 1e-4, 1e-5, 1e-6]
single = min((s for k in hull.grid(20).kernels for s in problem(k).path(lams)), key=error)
print(f"best single width: test error {error(single):.3f}, at gamma {single.kernel.gamma:.3g}")
