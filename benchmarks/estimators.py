"""The estimators against scikit-learn's: small fits, many classes, and a grid search."""

import numpy as np
from sklearn.datasets import make_classification
from sklearn.model_selection import GridSearchCV
from sklearn.svm import SVC

from benchmarks.harness import Table, ratio, read_table, standardized, timed
from benchmarks.sweep import Case
from convexreg import svm
from convexreg.estimators import KernelClassifier, KernelClassifierCV

TRAINING_ROWS = {"satimage": 4435, "letter": 16000}


def standard_split(data, name):
    """Training inputs and labels, then test inputs and labels, scaled on the training part."""
    (X, y), cut = read_table(data, name), TRAINING_ROWS[name]
    X = standardized(X, like=X[:cut])
    return X[:cut], y[:cut], X[cut:], y[cut:]


def fit_row(name, X, y, **options):
    """``SVC`` against both of our classifiers, and the three models."""
    machines = SVC(break_ties=True, **options), KernelClassifier(**options)
    machines += (svm.SVC(break_ties=True, **options),)
    for machine in machines[1:]:
        machine.fit(X[:3000], y[:3000]).predict(X[:3000])  # Loads the compiled loops.
    peer, ours, drop_in = (
        timed(lambda machine=machine: machine.fit(X, y), repeats=50, seconds=1)[0]
        for machine in machines
    )
    gap = max(machine.certificate_.relative_gap for machine in machines[1:])
    return [name, 1e3 * peer, ratio(peer, ours), ratio(peer, drop_in), f"gap {gap:.0e}"], machines


def predict_row(name, machines, X):
    (peer, expected), *ours = (
        timed(lambda machine=machine: machine.predict(X), repeats=200, seconds=0.5)
        for machine in machines
    )
    same = min((found == expected).mean() for _, found in ours)
    return [name, 1e3 * peer, *(ratio(peer, seconds) for seconds, _ in ours), f"{same:.2%} agree"]


def classifiers(data):
    row, machines = fit_row("300 rows", *Case(rows=300).data())
    yield row
    yield predict_row("– predict 1", machines, Case().data()[0][:1])
    yield fit_row("1,500 rows, 60 classes", *Case(rows=1500, classes=60).data())[0]
    yield fit_row("5,000 rows, cubic kernel", *Case(rows=5000).data(), kernel="poly")[0]
    for name in TRAINING_ROWS:
        X, y, X_test, _ = standard_split(data, name)
        row, machines = fit_row(name, X, y)
        yield row
        yield predict_row("– predict 1", machines, X_test[:1])
        yield predict_row(f"– predict {len(X_test):,}", machines, X_test)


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
    scores = f"score {ours.best_score_:.3f}, theirs {peer.best_score_:.3f}"
    return ["Grid search", 1e3 * peer_seconds, ratio(peer_seconds, seconds), "", scores]


def run(data):
    header = ["Work", "scikit-learn, ms", "`KernelClassifier`", "`svm.SVC`", "Check"]
    yield Table("estimators", header, [*classifiers(data), grid()])
