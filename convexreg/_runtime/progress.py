"""A line of progress on standard error."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

_QUIET_SECONDS = 1.5


@contextmanager
def progress_line(wanted: bool | None) -> Iterator[Callable[[str], None]]:
    """Gives a function that shows a text. None shows it in a terminal, once the work runs long."""
    if not (wanted or (wanted is None and sys.stderr is not None and sys.stderr.isatty())):
        yield lambda text: None
        return
    started, status = time.monotonic(), None
    due = started + (0.0 if wanted else _QUIET_SECONDS)
    with ExitStack() as stack:

        def tell(text: str) -> None:
            nonlocal status, due
            if (now := time.monotonic()) < due:
                return
            line = f"{text} ({now - started:.0f} s)"
            if not sys.stderr.isatty():
                print(line, file=sys.stderr)
                due = now + _QUIET_SECONDS
                return
            status = status or stack.enter_context(_spinner())
            status.update(line)
            due = now + 0.1

        yield tell


def _spinner() -> Any:
    from rich.console import Console

    return Console(stderr=True, markup=False).status("")
