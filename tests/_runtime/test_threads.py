import os
import subprocess
import sys

from threadpoolctl import ThreadpoolController

from convexreg._runtime import threads
from convexreg._runtime.threads import serial_blas

# Only one thread at a time controls BLAS, and here pytest's does, so this needs its own process.
OVERLAPS = """
from concurrent.futures import ThreadPoolExecutor
from convexreg._runtime.threads import _blas, serial_blas

def count():
    return max(library.num_threads for library in _blas().lib_controllers)

def limited():
    with _blas().limit(limits=1):
        return count()

with ThreadPoolExecutor(1) as setter:
    setter.submit(_blas().limit, limits=2)
first, second = serial_blas(), serial_blas()
with ThreadPoolExecutor(1) as one, ThreadPoolExecutor(1) as other:
    print(one.submit(first.__enter__).result(), other.submit(second.__enter__).result(), count())
    one.submit(first.__exit__, None, None, None).result()
    other.submit(second.__exit__, None, None, None).result()
    print(count())
    with serial_blas(), serial_blas() as allowed:
        print(allowed, count())
    print(other.submit(limited).result(), count())
"""


def test_blas_is_restored_after_overlapping_threads_and_others_can_still_limit_it():
    printed = subprocess.check_output([sys.executable, "-c", OVERLAPS], text=True)
    assert printed.splitlines() == ["2 2 1", "2", "2 1", "1 2"]


def test_a_blas_that_cannot_be_seen_allows_every_core(monkeypatch):
    monkeypatch.setattr(threads, "_blas", lambda: ThreadpoolController().select(user_api="none"))
    monkeypatch.setattr(os, "cpu_count", lambda: 6)
    for stated, expected in [("", 6), ("3", 3)]:
        monkeypatch.setenv("VECLIB_MAXIMUM_THREADS", stated)
        with serial_blas() as allowed:
            assert allowed == expected
