"""Muting image decoders, which warn about valid files. A real fault is the input's failure."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_muted = ContextVar("muted", default=False)


def _audible(_: logging.LogRecord) -> bool:
    return not _muted.get()


@contextmanager
def quiet_decoders() -> Iterator[None]:
    """For this thread alone, so that the caller's own use of the libraries is left as it was."""
    for name in ("tifffile", "imagecodecs"):
        logging.getLogger(name).addFilter(_audible)
    token = _muted.set(True)
    try:
        yield
    finally:
        _muted.reset(token)
