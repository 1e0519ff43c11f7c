"""Fit a certified SVM to rows in a file, within a small memory budget."""

import numpy as np

from convexreg import kernels, memory_budget, networks

rng = np.random.default_rng(0)


def rings(rows):
    X = rng.normal(size=(rows, 2)).astype(np.float32)
    return X, np.where(np.sin(3 * np.hypot(*X.T)) + 0.3 * rng.normal(size=rows) > 0, 1, -1)


(X, y), (X_test, y_test) = rings(30_000), rings(5000)
np.save("rings.npy", X)
X = np.load("rings.npy", mmap_mode="r")

for rank in (10, 30, 100):
    kernel = kernels.Nystrom(kernels.Gaussian(gamma=1.0), rank)
    with memory_budget(0.02):
        solution = networks.l2_svm(X, y, kernel=kernel, lam=1e-4).solve()
    accuracy = np.mean(np.sign(solution.predict(X_test)) == y_test)
    print(
        f"rank {rank:3}: objective {solution.objective:.5f}, "
        f"relative gap {solution.certificate.relative_gap:.0e}, test accuracy {accuracy:.3f}"
    )
