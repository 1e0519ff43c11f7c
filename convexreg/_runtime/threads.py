"""A parallel map on threads. It uses as many as BLAS is allowed, and holds BLAS to one."""

import os
import threading
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Executor, Future
from contextlib import ExitStack
from contextvars import copy_context
from functools import cache
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

if TYPE_CHECKING:
    from threadpoolctl import ThreadpoolController

Task = TypeVar("Task")
Result = TypeVar("Result")

_this_thread = threading.local()


@cache
def _blas() -> "ThreadpoolController":
    import scipy.linalg  # noqa: F401  (SciPy brings a BLAS of its own, which must be found too)
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


def _thread_counts() -> dict[str, int]:
    """Each BLAS library's thread count by its path, as this thread sees it."""
    return {
        library.filepath: library.num_threads
        for library in _blas().lib_controllers
        # Some solvers bring a BLAS that is built without threads.
        if getattr(library, "threading_layer", None) != "disabled"
    }


def _accelerate_threads() -> int:
    """The limit of Apple's Accelerate, a BLAS that threadpoolctl cannot see."""
    stated = os.environ.get("VECLIB_MAXIMUM_THREADS", "")
    if stated.isdecimal():
        return max(int(stated), 1)
    return os.cpu_count() or 1


class serial_blas:
    """A context that holds BLAS to one thread, and gives the number that it was allowed before.

    Idle BLAS threads spin for a while after each call, and would take cores from ours. The count
    belongs to the process under OpenBLAS's own threads, and to each thread under MKL or OpenMP.
    One rule serves both: a thread lowers only the counts that it sees above 1, and restores those.
    """

    _lock = threading.Lock()
    #: The count that each open context lowered, oldest first.
    _lowered: ClassVar[dict["serial_blas", int]] = {}

    def __enter__(self) -> int:
        with self._lock:
            counts = _thread_counts()
            if not counts:
                return _accelerate_threads()
            threaded = [path for path, count in counts.items() if count > 1]
            if threaded:
                self._limit = ExitStack()
                self._limit.enter_context(_blas().select(filepath=threaded).limit(limits=1))
                self._lowered[self] = max(counts.values())
            return next(iter(self._lowered.values()), 1)

    def __exit__(self, *error: object) -> None:
        if self in self._lowered:
            with self._lock:
                del self._lowered[self]
                self._limit.close()


def parallel_map(work: Callable[[Task], Result], tasks: Sequence[Task]) -> list[Result]:
    """Run ``work`` on each task. Results keep their order, and nested calls run serially."""
    if len(tasks) < 2 or getattr(_this_thread, "is_worker", False):
        return [work(task) for task in tasks]
    results: list[Any] = [None] * len(tasks)
    waiting = deque(enumerate(tasks))

    def run_tasks() -> None:
        _this_thread.is_worker = True
        try:
            while True:
                try:
                    index, task = waiting.popleft()
                except IndexError:
                    return
                results[index] = work(task)
        finally:  # After an error or Ctrl-C, no other thread starts a task.
            waiting.clear()
            _this_thread.is_worker = False

    def assist() -> None:
        with serial_blas():
            run_tasks()

    with serial_blas() as threads:
        helpers = _submit(assist, min(threads, len(tasks)) - 1)
        run_tasks()
        for helper in helpers:
            if not helper.cancel():
                helper.result()
    return results


def _submit(function: Callable[[], None], count: int) -> list[Future[None]]:
    """Start ``function`` on up to ``count`` pool threads, each with the caller's memory budget."""
    futures = []
    try:
        for _ in range(count):
            futures.append(_pool(os.getpid()).submit(copy_context().run, function))
    except RuntimeError as error:
        # Once the main thread has returned, pools take no work, and the caller does all of it.
        if "shutdown" not in str(error):
            raise
    return futures


@cache
def _pool(process_id: int) -> Executor:
    """The thread pool, kept between calls. It is keyed by process, as a fork needs its own."""
    from concurrent.futures import ThreadPoolExecutor  # This too fails after the main thread.

    return ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="convexreg")
