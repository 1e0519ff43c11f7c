"""Threads over single-threaded BLAS, as many as threadpoolctl allows BLAS itself."""

import os
import threading
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from functools import cache
from typing import Any, TypeVar

Task = TypeVar("Task")
Result = TypeVar("Result")


@cache
def _blas() -> Any:
    import scipy.linalg  # noqa: F401  (SciPy brings a BLAS of its own, which must be found too)
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


def _allowed_threads() -> int:
    # Some solvers bring a BLAS that is built without threads.
    counts = [
        library.num_threads
        for library in _blas().lib_controllers
        if getattr(library, "threading_layer", None) != "disabled"
    ]
    if counts:
        return int(max(counts))
    # threadpoolctl cannot see Apple's Accelerate, whose limit is this variable.
    stated = os.environ.get("VECLIB_MAXIMUM_THREADS", "")
    return max(int(stated), 1) if stated.isdecimal() else os.cpu_count() or 1


class serial_blas:
    """Hold BLAS to one thread, and give the number of threads that it was allowed.

    Idle BLAS threads spin for a while after each call, and would take cores from ours. BLAS's
    thread count is global, and only the thread that lowers it can raise it again. So one thread
    at a time holds the limit, and those that overlap with it change nothing.
    """

    _lock = threading.Lock()
    #: The number of threads that BLAS was allowed, while some thread holds the limit.
    _allowed: int | None = None
    _limit: Any = None

    def __enter__(self) -> int:
        with self._lock:
            if serial_blas._allowed is not None:
                return serial_blas._allowed
            if (allowed := _allowed_threads()) > 1:
                self._limit, serial_blas._allowed = _blas().limit(limits=1), allowed
            return allowed

    def __exit__(self, *error: object) -> None:
        if self._limit is not None:
            with self._lock:
                serial_blas._allowed = None
                self._limit.__exit__(None, None, None)


_this_thread = threading.local()


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """Starting threads costs more than a small task. A forked process needs a pool of its own."""
    return ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="convexreg")


def parallel_map(work: Callable[[Task], Result], tasks: Sequence[Task]) -> list[Result]:
    """Run ``work`` on each task. Results keep their order, and nested calls run serially."""
    if len(tasks) < 2 or getattr(_this_thread, "is_worker", False):
        return [work(task) for task in tasks]
    results: list[Any] = [None] * len(tasks)
    waiting = deque(enumerate(tasks))

    def drain() -> None:
        _this_thread.is_worker = True
        try:
            while item := _next(waiting):
                results[item[0]] = work(item[1])
        finally:  # After an error or Ctrl-C, no other thread starts a task.
            waiting.clear()
            _this_thread.is_worker = False

    with serial_blas() as count:
        pool, others = _pool(os.getpid()), min(count, len(tasks)) - 1
        helpers = [pool.submit(copy_context().run, drain) for _ in range(others)]
        drain()
        for helper in helpers:
            if not helper.cancel():
                helper.result()
    return results


def _next(waiting: deque[Any]) -> Any:
    try:
        return waiting.popleft()
    except IndexError:
        return None
