"""Start-up, and how time and memory grow. Each figure comes from a process of its own."""

import os
import subprocess
import sys
import tempfile

from benchmarks.harness import Table

FIT = """
import time
from benchmarks.harness import peak_gigabytes
from benchmarks.svm import svm, synthetic
X, y = synthetic({rows}, 20)
{prepare}
started = time.perf_counter()
solution = svm(X, y, 1)
seconds = time.perf_counter() - started
assert solution.certificate.optimal
print(seconds, peak_gigabytes(), len(solution.support))
"""
IMPORT = """
import time
started = time.perf_counter()
from convexreg import Problem
print(time.perf_counter() - started)
"""


def measure(program, **environment):
    command = [sys.executable, "-c", program]
    done = subprocess.run(
        command, env=os.environ | environment, capture_output=True, text=True, check=True
    )
    return done.stdout.split()


def run(data):
    rows = []
    for count in (10_000, 30_000, 100_000):
        seconds, peak, support = measure(
            FIT.format(rows=count, prepare="svm(*synthetic(2500, 20), 1)")
        )
        rows.append([f"{count:,}", f"{int(support):,}", float(seconds), float(peak)])
    yield Table("growth", ["Rows", "Support vectors", "Seconds", "Peak GB"], rows)

    first_fit = FIT.format(rows=2000, prepare="")
    with tempfile.TemporaryDirectory() as cache:
        cold, warm = (float(measure(first_fit, NUMBA_CACHE_DIR=cache)[0]) for _ in range(2))
        large = measure(FIT.format(rows=5000, prepare=""), NUMBA_CACHE_DIR=cache)[0]
    rows = [
        ["`from convexreg import Problem`", float(measure(IMPORT)[0])],
        ["The first fit ever, which compiles", cold],
        ["The first of over 2,400 rows, which compiles more", float(large)],
        ["The first fit of a later process", warm],
    ]
    yield Table("start-up", ["Step", "Seconds"], rows)
