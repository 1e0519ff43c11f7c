"""Learn the frontier of two clusters with a one-class SVM, and the XOR pattern with a NuSVC."""

import numpy as np
from sklearn.metrics import roc_auc_score
from sklearn.svm import NuSVC, OneClassSVM

rng = np.random.default_rng(0)
grid = np.stack(np.meshgrid(*[np.linspace(-4, 4, 300)] * 2), axis=-1).reshape(-1, 2)


def clusters(size):
    return 0.3 * rng.normal(size=(size, 2)) + rng.choice([-2, 2], size=(size, 1))


detector = OneClassSVM(nu=0.1, gamma=0.1).fit(clusters(200))
new = np.vstack([clusters(100), rng.uniform(-4, 4, size=(100, 2))])
print("AUC", round(roc_auc_score(np.arange(200) < 100, detector.score_samples(new)), 3))
print("area inside", np.mean(detector.predict(grid) == 1).round(3))
print("offset", detector.offset_.round(2).tolist())

X = rng.normal(size=(300, 2))
classifier = NuSVC(gamma="auto").fit(X, (X[:, 0] > 0) ^ (X[:, 1] > 0))
print("XOR accuracy", round(classifier.score(grid, (grid[:, 0] > 0) ^ (grid[:, 1] > 0)), 3))
print("values", classifier.decision_function(grid)[::15_050].round(3).tolist())
