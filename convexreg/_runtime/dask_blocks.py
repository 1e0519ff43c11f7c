"""Blocks on Dask's workers, run by the user's ``Client`` or else by Dask's default scheduler."""

import zlib
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import dask
import dask.array as da
import numpy as np
from dask.delayed import Delayed

from convexreg._runtime.arrays import Array, Matrix, blocks, dense
from convexreg._runtime.blocks import Blocks, Partitioned, Window, Work
from convexreg.errors import InputError

_FAN_IN = 8


class DaskBlocks(Blocks):
    """Blocks that are the results of Dask tasks, so that Dask can recompute a lost one."""

    def map(self, work: Work, *shared: Any, each: Sequence[Any] | None = None) -> Blocks:
        return DaskBlocks(dask.persist(*self._tasks(work, shared, each), optimize_graph=False))

    def gather(self, work: Work, *shared: Any, each: Sequence[Any] | None = None) -> list[Any]:
        return list(dask.compute(*self._tasks(work, shared, each), optimize_graph=False))

    def sum(self, work: Work, *shared: Any, each: Sequence[Any] | None = None) -> Any:
        tasks = self._tasks(work, shared, each)
        while len(tasks) > 1:
            tasks = [dask.delayed(_add)(*tasks[part]) for part in blocks(len(tasks), _FAN_IN)]
        return tasks[0].compute(optimize_graph=False)

    def broadcast(self, value: Any) -> Any:
        return _opaque(value).persist(optimize_graph=False)

    def _tasks(self, work: Work, shared: Sequence[Any], each: Sequence[Any] | None) -> list[Any]:
        """A task for each block. Shared arguments that were broadcast must come first."""
        handles = [value for value in shared if isinstance(value, Delayed)]
        assert all(isinstance(value, Delayed) for value in shared[: len(handles)])
        call = dask.delayed(partial(_call, work, shared[len(handles) :]))
        # One block's arrays at a time: a single message for all of them could be very large.
        own = None if each is None else [self.broadcast(value) for value in each]
        return [call(*arguments, *handles) for arguments in self._arguments(own)]


def partition(X: Any, encode: Callable[[Any], Matrix], width: int) -> Partitioned:
    """The rows of a Dask array or data frame, checked and encoded where they are."""
    parts, _ = _row_blocks(X)
    windows = DaskBlocks(parts).map(_window, encode, each=range(len(parts)))
    windows = windows.map(_unchanged, each=windows.gather(_checksum))
    return Partitioned(windows, tuple(windows.gather(len)), width)


def map_rows(X: Any, function: Callable[[Any], Array], trailing: tuple[int, ...]) -> Any:
    """A lazy Dask array of ``function`` of each block, whose shape is (rows, *trailing)."""
    parts, sizes = _row_blocks(X)
    function = _opaque(function)
    pieces = [
        da.from_delayed(function(part), (size, *trailing), dtype=np.float64)
        for part, size in zip(parts, sizes, strict=True)
    ]
    return da.concatenate(pieces, allow_unknown_chunksizes=True)


def _row_blocks(X: Any) -> tuple[list[Delayed], Sequence[float]]:
    """A Dask collection's blocks of whole rows, and their lengths: NaN where they are unknown."""
    if not isinstance(X, da.Array):
        parts = X.to_delayed()
        return parts, [np.nan] * len(parts)
    if X.ndim == 2:
        X = X.rechunk({1: -1})
    return list(X.to_delayed().ravel()), X.chunks[0]


def _window(part: Any, number: int, encode: Callable[[Any], Matrix]) -> Window:
    try:
        return Window(encode(part))
    except InputError as error:
        raise InputError(f"In block {number} of X, counting its own rows: {error}") from None


def _checksum(window: Window) -> int:
    first_rows = dense(window[:64]) if len(window) else np.empty(0)
    return zlib.crc32(np.ascontiguousarray(first_rows).data)


def _unchanged(window: Window, checksum: int) -> Window:
    """Refuse a block that Dask computed again, after losing a worker, in another row order."""
    if _checksum(window) != checksum:
        raise InputError(
            "A block of X came out differently when Dask computed it again, so its rows no longer "
            "match y. Write the shuffled data to files, and read those."
        )
    return window


def _opaque(value: Any) -> Any:
    """A task that gives ``value``, which Dask would otherwise take apart in search of tasks."""
    return dask.delayed(partial(_call, _same, (value,)))()


def _call(work: Work, last: Sequence[Any], *first: Any) -> Any:
    return work(*first, *last)


def _same(value: Any) -> Any:
    return value


def _add(*terms: Any) -> Any:
    return reduce(np.add, terms)
