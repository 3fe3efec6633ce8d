"""Reading a labelled table again, for exports, summaries and scores."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from tempfile import TemporaryDirectory

from ebem_dist import fs
from ebem_dist.errors import InputError
from ebem_dist.settings import Settings
from ebem_dist.sources.listing.entry import Entry, entry_of
from ebem_dist.sources.tables.reading import open_table
from ebem_dist.sources.tables.table import Request, Table


def original(name: str, paths: Sequence[str], fingerprint: str) -> Entry:
    """The entry of a stored record, if its file is still as it was labelled."""
    if (node := fs.look_up(paths[0])) is None:
        raise InputError(f"the original is no longer at {fs.redact(paths[0])}; put it back")
    if (entry := entry_of(name, node)).fingerprint != fingerprint:
        raise InputError("the original has changed since it was labelled; run the job again")
    return entry


@contextmanager
def reopened(entry: Entry, settings: Settings, classes: str | None = None) -> Iterator[Table]:
    """The table, read as these settings read it. `classes` is a column for `read_classes`."""
    with TemporaryDirectory(prefix="ebem-") as scratch:
        request = Request.of(entry, scratch, settings)
        yield open_table(replace(request, options=replace(request.options, train_column=classes)))
