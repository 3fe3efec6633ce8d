"""One input's failure, which must not stop the others."""

from collections.abc import Iterator
from contextlib import contextmanager

from ebem_dist.errors import (
    EbemError,
    InputChanged,
    InputCrashed,
    InputEmpty,
    InputError,
    InputSkipped,
)
from ebem_dist.fs import redact
from ebem_dist.sources.listing.entry import Entry, look_up_input, unchanged
from ebem_dist.store.records import Record, Status

_STATUSES: dict[type, Status] = {
    InputChanged: "pending",
    InputEmpty: "empty",
    InputSkipped: "skipped",
}


@contextmanager
def steady(entry: Entry, *, thorough: bool = False) -> Iterator[None]:
    """Whatever is read inside is from the file as it was listed, or else this raises.

    An input of many files is listed again only if `thorough`: after every task, that would take
    time in proportion to the square of its size. The next run sees a change that this misses.
    """
    try:
        yield
    except InputError:
        if unchanged(entry):
            raise
    else:
        if unchanged(entry, quickly=not thorough):
            return
    if all(look_up_input(path) for path in entry.paths):
        raise InputChanged
    raise InputError("it vanished during the run; put it back, or run again without it")


def failure(name: str, error: Exception) -> Record:
    """The record of an input that raised this. Errors that concern the whole run are raised again."""
    if isinstance(error, InputError):
        cause = str(error)
    elif isinstance(error, EbemError):
        raise error
    elif isinstance(error, MemoryError):
        cause = "there was not enough memory for it; allow more, or use fewer --workers"
    else:
        cause = redact(f"an unexpected error stopped it ({type(error).__name__}: {error})")
    status = _STATUSES.get(type(error), "failed")
    return Record(name, "", status, cause, crashed=isinstance(error, InputCrashed))
