"""Draw the margins and support vectors of three kernels, with and without class weights."""

import matplotlib.pyplot as plt
from sklearn.datasets import make_blobs
from sklearn.inspection import DecisionBoundaryDisplay
from sklearn.svm import SVC

X, y = make_blobs([1000, 100], centers=[[0, 0], [2, 2]], cluster_std=[1.5, 0.5], random_state=0)
figure, axes = plt.subplots(2, 3)
for row, weights in zip(axes, [None, {1: 10}], strict=True):
    for ax, kernel in zip(row, ["linear", "poly", "rbf"], strict=True):
        model = SVC(kernel=kernel, coef0=1, class_weight=weights).fit(X, y)
        DecisionBoundaryDisplay.from_estimator(
            model, X, ax=ax, plot_method="contour", levels=[-1, 0, 1], colors="k"
        )
        ax.scatter(*model.support_vectors_.T, facecolors="none", edgecolors="k")
        print(kernel, "accuracy", round(model.score(X, y), 3))
        print("share in the support", (model.n_support_ / len(X)).round(3).tolist())
        if kernel == "linear":
            print("line", model.coef_.round(3).tolist(), model.intercept_.round(3).tolist())
plt.close(figure)
