"""Outliving a crash, at no cost to the runs that have none.

A small job runs in threads, which start two seconds sooner than worker processes, and which a
decoder can bring down all together. So the command works in a child process. If that dies, a
second one finds its lease, and goes on with worker processes, where the file fails alone.
"""

import atexit
import gc
import math
import os
import signal
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from ebem_dist.errors import EbemError

_STOPS = {signal.SIGINT, signal.SIGTERM}
_ECHO = 1.0
"""Seconds within which a second signal is taken for the first, arriving by another way."""


def supervise() -> None:
    """Returns only in the child. Call it before any thread starts, with the handlers in place."""
    if not hasattr(os, "fork"):
        return
    handlers = {number: signal.getsignal(number) for number in _STOPS}
    for _ in range(2):
        signal.pthread_sigmask(signal.SIG_BLOCK, _STOPS)
        watched, held = os.pipe()
        if not (child := os.fork()):
            os.close(held)
            _follow(watched, handlers)
            return
        status, stopped = _wait(child)
        if status >= 0 or stopped:
            raise SystemExit(status if status >= 0 else 128 - status)
    raise died_twice(status)


def died_twice(status: int) -> EbemError:
    cause = f"by {signal.Signals(-status).name}" if status < 0 else f"with status {status}"
    return EbemError(
        f"The run was ended twice {cause}, from a crash or for lack of memory. "
        "Allow more memory, or use --processes and fewer --workers; finished work is kept."
    )


def collect_less() -> None:
    """For a process of our own. Python's search for cycles would take a tenth of a short job.

    It walks all that the libraries and the listing hold: often while they are made, and at exit.
    """
    gc.set_threshold(20_000)
    atexit.register(gc.freeze)


def die_with_parent(pipe: int) -> None:
    """The parent holds the pipe's other end open, and never writes to it."""

    def watch() -> None:
        os.read(pipe, 1)
        os.kill(os.getpid(), signal.SIGKILL)

    threading.Thread(target=watch, name="ebem-parent", daemon=True).start()


def _wait(child: int) -> tuple[int, bool]:
    """The child's exit code, and whether it was asked to stop."""
    asked = []

    def forward(number: int, _: object) -> None:
        asked.append(number)
        with suppress(ProcessLookupError):
            os.kill(child, number)

    for number in _STOPS:
        signal.signal(number, forward)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, _STOPS)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), bool(asked)


def _follow(pipe: int, handlers: dict[signal.Signals, Any]) -> None:
    """Take the parent's signals, and die with it."""
    die_with_parent(pipe)
    for number, handler in handlers.items():
        signal.signal(number, _without_echo(handler) if callable(handler) else handler)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, _STOPS)


def _without_echo(handler: Callable[..., Any]) -> Callable[..., None]:
    """A terminal signals both processes, and the parent passes its own signal on."""
    last = -math.inf

    def handle(*arguments: object) -> None:
        nonlocal last
        if time.monotonic() - last > _ECHO:
            last = time.monotonic()
            handler(*arguments)

    return handle
