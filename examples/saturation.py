"""Saturation: past its qualification, a filter gains nothing from a smoother target.

The target is L_K^r·h for a rough h, so r is its smoothness. Each filter gets its best lam in
hindsight. Tikhonov's error stops improving near r = 1, while the others' goes on falling.
"""

import numpy as np

from convexreg import kernels, spectral

ROWS, NOISE, REPEATS = 300, 1e-3, 20
FILTERS = {
    "Tikhonov": spectral.Tikhonov(),
    "iterated ×3": spectral.IteratedTikhonov(3),
    "Landweber": spectral.Landweber(),
    "cut-off": spectral.CutOff(),
}

rng = np.random.default_rng(0)
x = (np.arange(ROWS) + 0.5) / ROWS
# Brownian motion's kernel, whose eigenfunctions are sines with eigenvalues in the ratios 1/(2k−1)².
kernel = kernels.Custom(lambda X, Z: np.minimum(X, Z.T))
odd = 2.0 * np.arange(1, 101) - 1
sines = np.sqrt(2) * np.sin(np.pi / 2 * np.outer(x, odd))
noise = NOISE * rng.normal(size=(ROWS, REPEATS))

print(f"Mean squared error, in units of 1e-8, over {REPEATS} draws of the noise")
print(f"{'r':>4}" + "".join(f"{name:>13}" for name in FILTERS))
for r in (0.5, 1, 1.5, 2, 3, 4):
    truth = (sines @ odd ** (-2 * r - 0.5))[:, None]
    errors = []
    for filter in FILTERS.values():
        path = spectral.path(x, truth + noise, kernel=kernel, filter=filter, offset=None)
        errors.append(((path.predict(x) - truth) ** 2).mean(axis=(1, 2)).min())
    print(f"{r:>4}" + "".join(f"{1e8 * error:>13.1f}" for error in errors))
