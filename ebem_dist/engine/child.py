"""Calling a function in a child interpreter, on behalf of the Python functions.

A decoder's crash then ends the child and not the user's program. And the child can start worker
processes freely, whereas those of the user's script would each run that script again.
One child is kept for a minute, so that a series of calls pays for its imports once.
"""

import logging
import logging.handlers
import os
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, TypeVar

from ebem_dist.engine.supervisor import collect_less, die_with_parent, died_twice

Result = TypeVar("Result")
_KEPT_SECONDS = 60.0
_START = """import sys
sys.path[:] = {path!r}
from ebem_dist.engine.child import serve
serve({pipe}, {lifeline})"""
_idle: list["_Child"] = []
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle.clear)


def call_in_child(function: Callable[..., Result], *arguments: Any) -> Result:
    """If the child dies, a second one calls the function again, to go on from the first one's work."""
    for _ in range(2):
        child = _take()
        try:
            failed, value = child.call(function, arguments)
        except (EOFError, ConnectionError):
            status = child.close()
            continue
        except BaseException:
            child.close()
            raise
        child.rest()
        if failed:
            raise value
        return value  # type: ignore[no-any-return]
    raise died_twice(status)


def _take() -> "_Child":
    with suppress(IndexError):
        return _idle.pop()
    return _Child()


class _Child:
    def __init__(self) -> None:
        (ours, theirs), (watched, self._lifeline) = socket.socketpair(), os.pipe()
        code = _START.format(path=list(map(str, sys.path)), pipe=theirs.fileno(), lifeline=watched)
        with theirs:  # In a session of its own, it hears Ctrl-C only from us, and so only once.
            self._process = subprocess.Popen(
                [sys.executable, "-c", code],
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno(), watched],
                start_new_session=True,
            )
        os.close(watched)
        self._pipe, self._calls = Connection(ours.detach()), 0

    def call(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> tuple[bool, Any]:
        """Whether it raised, and the error or result. Log records arrive on the way."""
        log, self._calls = logging.getLogger("ebem"), self._calls + 1
        libraries = {"dask": ("dask.config", "config"), "fsspec": ("fsspec.config", "conf")}
        settings = {
            k: getattr(sys.modules[m], name)
            for k, (m, name) in libraries.items()
            if m in sys.modules
        }
        self._pipe.send(
            (function, arguments, Path.cwd(), dict(os.environ), settings, log.getEffectiveLevel())
        )
        try:
            while isinstance(message := self._pipe.recv(), logging.LogRecord):
                log.handle(message)
        except KeyboardInterrupt:
            self._process.send_signal(signal.SIGINT)
            with suppress(EOFError):  # Let it record the work that is finished.
                while isinstance(self._pipe.recv(), logging.LogRecord):
                    continue
            raise
        return message  # type: ignore[no-any-return]

    def rest(self) -> None:
        def expire(calls: int) -> None:
            with suppress(ValueError):  # It is at work again.
                if calls == self._calls:
                    _idle.remove(self)
                    self.close()

        _idle.append(self)
        timer = threading.Timer(_KEPT_SECONDS, expire, [self._calls])
        timer.daemon = True
        timer.start()

    def close(self) -> int:
        self._pipe.close()
        os.close(self._lifeline)
        return self._process.wait()


def serve(descriptor: int, lifeline: int) -> None:
    """The child's program."""
    die_with_parent(lifeline)
    collect_less()
    import dask
    import fsspec
    from tblib import pickling_support

    pipe, lock, log = Connection(descriptor), threading.Lock(), logging.getLogger("ebem")

    class ToParent(logging.handlers.QueueHandler):
        def enqueue(self, record: Any) -> None:
            with lock:
                pipe.send(record)

    log.handlers, log.propagate = [sender := ToParent(None)], False  # type: ignore[arg-type]
    # The timers of a cluster that has been closed would otherwise complain between calls.
    logging.getLogger("asyncio").setLevel(logging.CRITICAL)
    with suppress(EOFError, KeyboardInterrupt):
        while True:
            function, arguments, folder, variables, settings, level = pipe.recv()
            os.chdir(folder)
            os.environ.clear()
            os.environ.update(variables)
            log.setLevel(level)
            fsspec.config.conf.update(settings.get("fsspec", {}))
            dask.config.refresh()
            dask.config.update(dask.config.config, settings.get("dask", {}))
            try:
                reply = False, function(*arguments)
            except BaseException as error:
                pickling_support.install(error)
                reply = True, error
            sender.enqueue(reply)
