"""What the benchmarks share: timing, data and tables."""

import re
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd


@dataclass(frozen=True)
class Table:
    """A Markdown table. In the docs it stands between ``<!-- name -->`` and ``<!-- /name -->``."""

    name: str
    header: list
    rows: list

    def __str__(self):
        lines = [self.header, ["---"] * len(self.header), *self.rows]
        return "\n".join("| " + " | ".join(map(_cell, line)) + " |" for line in lines)


def _cell(value):
    if not isinstance(value, float):
        return str(value)
    return f"{value:,.0f}" if 1e3 <= abs(value) < 1e9 else f"{value:.3g}"


def timed(work, *, repeats=10, seconds=2.0):
    """The best time of up to ``repeats`` runs, stopping once ``seconds`` are spent; the result."""
    times = []
    while len(times) < repeats and sum(times) < seconds:
        if not times or times[-1] > 0.02:
            time.sleep(0.05)  # Lets the last run's idle BLAS threads stop spinning.
        started = time.perf_counter()
        result = work()
        times.append(time.perf_counter() - started)
    return min(times), result


def timed_fit(fit, **limits):
    """``timed`` for a solution or an estimator of ours, which must be certified."""
    seconds, fitted = timed(fit, **limits)
    certificate = getattr(fitted, "certificate_", None) or fitted.certificate
    assert certificate.optimal, certificate
    return seconds, fitted


def peak_gigabytes():
    """This process's peak resident memory, on Linux. ``getrusage`` would include its parent's."""
    return int(re.search(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())[1]) * 1024 / 1e9


def ratio(peer_seconds, our_seconds):
    return f"{peer_seconds / our_seconds:.1f}×"


def read_table(data, name):
    """The inputs, as a data frame, and the last column of ``name``.csv or ``name``.csv.gz."""
    frame = pd.read_csv(next(data.glob(f"{name}.csv*")))
    return frame.iloc[:, :-1], frame.iloc[:, -1].to_numpy()


def read_libsvm(data, name):
    from sklearn.datasets import load_svmlight_file

    X, y = load_svmlight_file(str(data / name))
    return X.toarray(), np.where(y > 0, 1.0, -1.0)


def standardized(X, like=None):
    """X with the mean and deviation of ``like``, by default its own, taken out."""
    X = np.asarray(X, dtype=float)
    like = X if like is None else np.asarray(like, dtype=float)
    return (X - like.mean(axis=0)) / np.where(like.std(axis=0) > 0, like.std(axis=0), 1.0)
