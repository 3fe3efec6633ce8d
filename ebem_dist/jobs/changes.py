"""What a run has to do, from the manifest and the listing."""

import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate

from ebem_dist.fs import look_up
from ebem_dist.settings.running import Running
from ebem_dist.sources.listing.entry import Entry
from ebem_dist.store.images import erase_packed
from ebem_dist.store.records import Record
from ebem_dist.store.root import Generation

_MANY = 10


@dataclass
class Changes:
    todo: list[Entry] = field(default_factory=list)
    young: list[Entry] = field(default_factory=list)
    """Left for the next run."""
    returned: list[Record] = field(default_factory=list)
    """Marked as removed, but back unchanged."""
    unchanged: int = 0
    gone: list[Record] = field(default_factory=list)
    alarm: str | None = None
    """Set if so much is gone that a disk may be missing."""


def compare(
    records: dict[str, Record],
    entries: Sequence[Entry],
    fingerprint: Callable[[Entry], str],
    settings: Running,
) -> Changes:
    changes, newest = Changes(), time.time() - settings.min_age
    for entry in entries:
        record = records.get(entry.name)
        same = record is not None and record.fingerprint == fingerprint(entry)
        if record and same and record.status == "removed" and record.location:
            changes.returned.append(record)
        elif not (record and same and record.status in ("done", "empty")):
            young = settings.min_age and entry.modified > newest
            (changes.young if young else changes.todo).append(entry)
    changes.unchanged = len(entries) - len(changes.todo) - len(changes.young)
    listed = {entry.name for entry in entries}
    # What is only outside this run's inputs or patterns is not gone.
    unlisted = (record for name, record in records.items() if name not in listed)
    changes.gone = [r for r in unlisted if r.status == "removed" or not any(map(look_up, r.paths))]
    if not settings.allow_missing:
        changes.alarm = _alarm(records, changes.gone, settings.prune)
    return changes


def _alarm(records: dict[str, Record], gone: Sequence[Record], prune: bool) -> str | None:
    """Most of the inputs, or before deleting, every input of a sizeable folder."""

    def folders(some: Sequence[Record]) -> Counter[str]:
        paths = (record.name.split("/")[:-1] for record in some)
        return Counter(folder for path in paths for folder in accumulate(path, "{}/{}".format))

    if not gone:
        return None
    present = [record for record in records.values() if record.status == "done"]
    lost = [record for record in gone if record.status == "done"]
    most = 2 * len(lost) > len(present) and (len(lost) >= _MANY or len(lost) == len(present))
    whole = folders(list(records.values()))
    emptied = prune and any(n >= _MANY and n == whole[name] for name, n in folders(gone).items())
    if not (most or emptied):
        return None
    return (
        f"{len(gone):,} of {len(records):,} inputs are gone at once, such as {gone[0].name}, so "
        "their results were left alone. Check that every disk is mounted, or pass --allow-missing."
    )


def prepare(generation: Generation, changes: Changes, prune: bool) -> None:
    """Bring the manifest up to date, and only then delete what it no longer counts."""
    manifest = generation.manifest
    stale = [old for e in changes.todo if (old := manifest.records.get(e.name)) and old.location]
    gone = [] if changes.alarm else changes.gone
    forgotten = [record for record in gone if prune or not record.location]
    marked = [r for r in gone if not prune and r.location and r.status != "removed"]
    manifest.append(
        [Record(record.name, "", "pending", paths=record.paths) for record in stale]
        + [replace(record, status="done") for record in changes.returned]
        + [replace(record, status="removed") for record in marked]
        # Forgotten only once deleted, so that the run after a crash still knows what to delete.
        + [replace(record, status="removed", fingerprint="") for record in forgotten]
    )
    names = {record.name for record in forgotten}
    kept = (record for record in manifest.records.values() if record.name not in names)
    shared = {record.location for record in kept if record.offset is not None}
    for record in stale + forgotten:
        generation.discard(record.name)
    for record in forgotten:
        if record.location in shared:
            erase_packed(generation.folder, record)
    manifest.append([], sorted(names))
