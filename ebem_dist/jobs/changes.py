"""What a run has to do, from the manifest and the listing."""

import time
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate

from ebem_dist import fs
from ebem_dist.jobs.identity import Unlisted, address, exists
from ebem_dist.settings.running import Running
from ebem_dist.sources.listing.entry import Entry
from ebem_dist.store.manifest import Manifest
from ebem_dist.store.records import Record

_MANY = 10


@dataclass
class Changes:
    listed: list[Entry] = field(default_factory=list)
    todo: list[Entry] = field(default_factory=list)
    young: list[Entry] = field(default_factory=list)
    """Left for the next run."""
    rows: list[Record] = field(default_factory=list)
    """For the manifest: inputs that have moved, gone or come back."""
    gone: list[Record] = field(default_factory=list)
    prunable: set[str] = field(default_factory=set)
    """The names of those that are provably gone."""
    alarm: str | None = None
    """Set if so much is gone that a disk may be missing."""

    @property
    def unchanged(self) -> int:
        return len(self.listed) - len(self.todo) - len(self.young)


Validity = Callable[[str, str | None, bool], bool]
"""Whether the result of a file that has not changed can stay, by its generation, drift and `learnt`."""


def in_question(
    manifest: Manifest,
    entries: list[Entry],
    fingerprint: Callable[[Entry], str],
    is_valid: Validity,
) -> tuple[list[Entry], list[Entry], dict[str, Record]]:
    """The entries that are plainly as the store has them; the others; and the others' records.

    On most nights nearly all are of the first kind, and those need no more than a few columns.
    """
    if not manifest:
        return [], entries, {}
    others, settled, names = {entry.name: entry for entry in entries}, [], []
    columns = ("status", "generation", "drift", "learnt", "fingerprint", "paths", "part", "query")
    for name, status, generation, drift, learnt, stored, *where in manifest.fields(*columns):
        entry = others.get(name)
        same = (
            entry
            and status == "done"
            and stored == fingerprint(entry)
            and address(entry) == tuple(where)
        )
        if same and is_valid(generation, drift, learnt):
            settled.append(others.pop(name))
        else:
            names.append(name)
    return settled, list(others.values()), {name: manifest[name] for name in names}


def compare(
    manifest: Manifest,
    entries: list[Entry],
    unlisted: Unlisted,
    fingerprint: Callable[[Entry], str],
    is_valid: Validity,
    running: Running,
) -> Changes:
    changes, newest = Changes(entries, gone=unlisted.gone), time.time() - running.min_age
    for entry in entries:
        record = manifest.get(entry.name)
        if record is None or record.fingerprint != fingerprint(entry):
            young = running.min_age and entry.modified > newest
            (changes.young if young else changes.todo).append(entry)
        elif record.status in ("pending", "failed") or not is_valid(
            record.generation, record.drift, record.learnt
        ):
            changes.todo.append(entry)
        elif record.status == "removed" or record.paths != address(entry)[0]:
            changes.rows.append(_seen_again(record, address(entry)[0]))
    for record in unlisted.present:
        if record.status == "removed" or record.paths != manifest[record.name].paths:
            row = _seen_again(record, record.paths)
            changes.rows.append(
                row
                if is_valid(row.generation, row.drift, row.learnt)
                else replace(row, status="pending")
            )
    if not running.allow_missing:
        changes.alarm = _alarm(manifest, unlisted.gone, running.prune)
    for record in () if changes.alarm else unlisted.gone:
        if (result := manifest.result(record.name)) is None:
            changes.rows.append(Record(record.name, "", "forgotten"))
        elif record.status != "removed":
            changes.rows.append(replace(result, status="removed", cause=None, paths=record.paths))
    return changes


def _seen_again(record: Record, paths: tuple[str, ...]) -> Record:
    return replace(
        record, paths=paths, status="done" if record.status == "removed" else record.status
    )


def provably_gone(gone: Sequence[Record], inputs: Sequence[str]) -> set[str]:
    """Those missing from a folder that is still there, or that this run was given.

    A folder elsewhere that is missing as a whole may just have been moved, or not be mounted.
    """
    given = tuple(
        f"{fs.redact(fs.absolute(text)).partition('*')[0].rstrip('/')}/" for text in inputs
    )
    folders = {record.paths[0].rpartition("/")[0] for record in gone if record.paths}
    seen = {
        f
        for f in folders
        if f"{f}/".startswith(given) or (exists(f or "/") and fs.children(f or "/"))
    }
    return {
        record.name
        for record in gone
        if record.paths and record.paths[0].rpartition("/")[0] in seen
    }


def _alarm(records: Manifest, gone: Sequence[Record], prune: bool) -> str | None:
    """Most of the inputs, or before deleting, every input of a sizeable folder."""

    def folders(names: Iterable[str]) -> Counter[str]:
        paths = (name.split("/")[:-1] for name in names)
        return Counter(folder for path in paths for folder in accumulate(path, "{}/{}".format))

    if not gone:
        return None
    present = sum(status == "done" for _, status in records.fields("status"))
    lost = sum(record.status == "done" for record in gone)
    most = 2 * lost > present and (lost >= _MANY or lost == present)
    whole, missing = folders(records if prune else ()), folders(record.name for record in gone)
    if not most and not any(n >= _MANY and n == whole[name] for name, n in missing.items()):
        return None
    return (
        f"{len(gone):,} of {len(records):,} inputs are gone at once, such as {gone[0].name}, so "
        "their results were left alone. Check that every disk is mounted, or pass --allow-missing."
    )
