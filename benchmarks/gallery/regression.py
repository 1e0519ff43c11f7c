"""Fit a noisy sine with three kernels, and follow the error as the sample grows."""

import numpy as np
from sklearn.model_selection import learning_curve
from sklearn.svm import SVR, NuSVR

rng = np.random.default_rng(0)
X = 5 * rng.random((2000, 1))
y = np.sin(X[:, 0]) + 0.1 * rng.normal(size=len(X))
y[::5] += 3 * (0.5 - rng.random(len(X) // 5))
grid = np.linspace(0, 5, 10_000)[:, None]

for model in [
    SVR(kernel="rbf", C=100, gamma=0.1),
    SVR(kernel="linear", C=100),
    SVR(kernel="poly", C=10, coef0=1),
    NuSVR(C=10, nu=0.3),
]:
    curve = model.fit(X[:200], y[:200]).predict(grid)
    print(model, curve[::2000].round(3).tolist(), "support", len(model.support_) / 200)

sizes, _, scores = learning_curve(SVR(C=10, gamma=0.5), X, y, cv=5)
print(sizes.tolist(), scores.mean(axis=1).round(3).tolist())
