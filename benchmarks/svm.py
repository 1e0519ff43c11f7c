"""SVMs against scikit-learn and scikit-learn-intelex: fitting and predicting."""

import numpy as np
from scipy.stats import gmean
from sklearn.datasets import make_classification
from sklearn.svm import SVC, SVR, OneClassSVM

from benchmarks.harness import Table, ratio, read_libsvm, read_table, standardized, timed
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


def gap(solution):
    certificate = solution.certificate
    return f"{certificate.relative_gap:.0e}" + ("" if certificate.optimal else " (not certified)")


def race(X, y, C, intelex):
    """The times of SVC, of its accelerated twin and of ours, and the three models."""
    peers = [kind(C=C, gamma=1 / X.shape[1]) for kind in (SVC, intelex)]
    results = [timed(lambda peer=peer: peer.fit(X, y)) for peer in peers]
    return zip(*results, timed(lambda: svm(X, y, C)), strict=True)


def prediction_row(name, X, models):
    rows = X[np.arange(10_000) % len(X)]
    calls = models[0].decision_function, models[1].decision_function, models[2].predict
    peer, fast, ours = (timed(lambda call=call: call(rows))[0] for call in calls)
    return [
        name,
        f"{len(models[2].support):,}",
        peer,
        fast,
        ours,
        ratio(peer, ours),
        ratio(fast, ours),
    ]


def classification(data):
    from sklearnex.svm import SVC as Intelex

    race(*synthetic(2500, 40), 1, Intelex)  # Loads every library's compiled code.
    fits, predictions, gains = [], [], []
    for name in ("svmguide1", "spambase", "magic", "letter", "shuttle", "synthetic"):
        X, y = binary(data, name)
        for C in (1, 100):
            (peer, fast, ours), models = race(X, y, C, Intelex)
            gains.append((peer / ours, fast / ours))
            size = f"{len(X):,} × {X.shape[1]}"
            fits.append(
                [
                    name,
                    size,
                    C,
                    peer,
                    fast,
                    ours,
                    ratio(peer, ours),
                    ratio(fast, ours),
                    gap(models[2]),
                ]
            )
            if C == 1 and name in ("spambase", "magic", "synthetic"):
                predictions.append(prediction_row(name, X, models))
    fits.append(["**Geometric mean**", *[""] * 5, *(f"**{g:.1f}×**" for g in gmean(gains)), ""])
    times = ["SVC, s", "intelex, s", "convexreg, s", "Over SVC", "Over intelex"]
    yield Table("svm-fit", ["Data", "Size", "C", *times, "Our gap"], fits)
    yield Table("svm-predict", ["Data", "Support vectors", *times], predictions)


def other_machines(data):
    houses, value = read_table(data, "california_housing")
    complete = houses.notna().all(axis=1).to_numpy()
    H, value = standardized(houses[complete]), standardized(value[complete])
    S = binary(data, "shuttle")[0]
    small = synthetic(200, 20)
    races = {
        "SVR, California housing": (
            lambda: SVR(gamma=1 / 8).fit(H, value),
            lambda: networks.svr(H, value, kernel=kernels.Gaussian(1 / 8), C=1).solve(),
        ),
        "One-class, shuttle, nu 0.1": (
            lambda: OneClassSVM(gamma=1 / 9, nu=0.1).fit(S),
            lambda: networks.one_class_svm(S, kernel=kernels.Gaussian(1 / 9), nu=0.1).solve(),
        ),
        "SVM, 200 × 20": (lambda: SVC(gamma=1 / 20).fit(*small), lambda: svm(*small, 1)),
    }
    rows = []
    for name, (peer, ours) in races.items():
        peer_seconds = timed(peer, repeats=20, seconds=1)[0]
        seconds, solution = timed(ours, repeats=20, seconds=1)
        rows.append([name, peer_seconds, seconds, ratio(peer_seconds, seconds), gap(solution)])
    yield Table(
        "svm-others", ["Work", "scikit-learn, s", "convexreg, s", "Speed-up", "Our gap"], rows
    )


def run(data):
    yield from classification(data)
    yield from other_machines(data)
