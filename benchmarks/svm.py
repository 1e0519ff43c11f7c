"""SVMs against scikit-learn and scikit-learn-intelex: fitting and predicting."""

import numpy as np
from scipy.stats import gmean
from sklearn.datasets import make_classification
from sklearn.svm import SVC

from benchmarks.harness import Table, ratio, read_libsvm, read_table, standardized, timed, timed_fit
from convexreg import kernels, networks

POSITIVE = {
    "spambase": lambda labels: labels == "spam",
    "magic": lambda labels: labels == "g",
    "letter": lambda labels: labels <= "M",
    "shuttle": lambda labels: labels == "Rad.Flow",
}


def synthetic(rows, columns):
    redundant = columns // 2 if columns > 100 else 2
    X, y = make_classification(
        rows,
        columns,
        n_informative=10,
        n_redundant=redundant,
        n_clusters_per_class=3,
        flip_y=0.05,
        random_state=0,
    )
    return standardized(X), 2.0 * y - 1


def binary(data, name):
    if name == "synthetic":
        return synthetic(10_000, 200)
    if name == "svmguide1":
        X, y = read_libsvm(data, name)
        return standardized(X), y
    X, labels = read_table(data, name)
    return standardized(X), np.where(POSITIVE[name](labels), 1.0, -1.0)


def svm(X, y, C):
    return networks.svm(X, y, kernel=kernels.Gaussian(1 / X.shape[1]), C=C).solve()


def race(X, y, C, intelex):
    """The times of SVC, of its accelerated twin and of ours, and the three models."""
    peers = [kind(C=C, gamma=1 / X.shape[1]) for kind in (SVC, intelex)]
    results = [timed(lambda peer=peer: peer.fit(X, y), seconds=1) for peer in peers]
    return zip(*results, timed_fit(lambda: svm(X, y, C), seconds=1), strict=True)


def prediction_times(X, models):
    rows = X[np.arange(10_000) % len(X)]
    calls = models[0].decision_function, models[1].decision_function, models[2].predict
    return [timed(lambda call=call: call(rows), seconds=0.3)[0] for call in calls]


def gains(times):
    """Our speed over SVC's, and in brackets over that of its twin."""
    return f"{ratio(times[0], times[2])} ({ratio(times[1], times[2])})"


def run(data):
    from sklearnex.svm import SVC as Intelex

    race(*synthetic(2500, 40), 1, Intelex)  # Loads every library's compiled code.
    rows, fits = [], []
    for name in ("svmguide1", "spambase", "magic", "letter", "shuttle", "synthetic"):
        X, y = binary(data, name)
        (soft, models), (hard, _) = (race(X, y, C, Intelex) for C in (1, 100))
        fits += [soft, hard]
        cells = [soft[2], gains(soft), hard[2], gains(hard), gains(prediction_times(X, models))]
        rows.append([f"{name}, {len(X):,}×{X.shape[1]}", *cells])
    rows.append(["Geometric mean of the 12 fits", "", "", "", f"**{gains(gmean(fits))}**", ""])
    header = ["Data", "C=1, s", "Speed-up", "C=100, s", "Speed-up", "Predicting"]
    yield Table("svm-fit", header, rows)
