"""The estimators against scikit-learn's: several classes, and a grid search."""

import numpy as np
from sklearn.datasets import make_classification
from sklearn.model_selection import GridSearchCV
from sklearn.svm import SVC

from benchmarks.harness import Table, ratio, read_table, standardized, timed
from convexreg.estimators import KernelClassifier, KernelClassifierCV

TRAINING_ROWS = {"satimage": 4435, "letter": 16000}


def standard_split(data, name):
    """Training inputs and labels, then test inputs and labels, scaled on the training part."""
    (X, y), cut = read_table(data, name), TRAINING_ROWS[name]
    X = standardized(X, like=X[:cut])
    return X[:cut], y[:cut], X[cut:], y[cut:]


def multiclass(data, name):
    X, y, X_test, _ = standard_split(data, name)
    KernelClassifier().fit(X[:3000], y[:3000]).predict(X)  # Loads the compiled loops.
    peer_fit, peer = timed(lambda: SVC(break_ties=True).fit(X, y))
    our_fit, ours = timed(lambda: KernelClassifier().fit(X, y))
    peer_predict, expected = timed(lambda: peer.predict(X_test))
    our_predict, found = timed(lambda: ours.predict(X_test))
    gap, same = f"{ours.certificate_.relative_gap:.0e}", f"{(found == expected).mean():.2%}"
    return [
        [f"{name}: fit", peer_fit, our_fit, ratio(peer_fit, our_fit), f"worst gap {gap}"],
        [
            f"{name}: predict {len(X_test):,} rows",
            peer_predict,
            our_predict,
            ratio(peer_predict, our_predict),
            f"{same} the same labels",
        ],
    ]


def grid():
    X, y = make_classification(
        2000, 20, n_informative=10, n_clusters_per_class=3, flip_y=0.05, random_state=0
    )
    X, Cs, gammas = standardized(X), np.geomspace(0.1, 316, 10), np.geomspace(0.1, 10, 5) / 20
    # Starts the peer's workers, and loads our compiled loops.
    GridSearchCV(SVC(), {"C": Cs}, n_jobs=2).fit(X[:400], y[:400])
    KernelClassifierCV().fit(X[:400], y[:400])
    search = GridSearchCV(SVC(), {"C": Cs, "gamma": gammas}, cv=5, n_jobs=2)
    peer_seconds, peer = timed(lambda: search.fit(X, y))
    seconds, ours = timed(
        lambda: KernelClassifierCV(Cs=Cs, gammas=gammas, cv=5).fit(X, y), seconds=4
    )
    scores = f"best score {ours.best_score_:.4f}, against {peer.best_score_:.4f}"
    return ["5 folds × 10 C × 5 gamma", peer_seconds, seconds, ratio(peer_seconds, seconds), scores]


def run(data):
    rows = [row for name in TRAINING_ROWS for row in multiclass(data, name)]
    header = ["Work", "scikit-learn, s", "convexreg, s", "Speed-up", "Check"]
    yield Table("estimators", header, [*rows, grid()])
