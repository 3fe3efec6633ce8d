"""What a run has to do, from the manifest and the listing."""

import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from ebem_dist import fs
from ebem_dist.arrays import Array
from ebem_dist.columns import Spread, keys, positions
from ebem_dist.jobs.identity import Unlisted, address, exists
from ebem_dist.settings.running import Running
from ebem_dist.sources.listing.entry import Entry
from ebem_dist.sources.listing.listing import Listing
from ebem_dist.store.manifest import Manifest
from ebem_dist.store.records import Record

_MANY = 10


@dataclass
class Changes:
    listed: Listing
    todo: Listing
    young: int = 0
    """How many are left for the next run."""
    rows: list[Record] = field(default_factory=list)
    """For the manifest: inputs that have moved, gone or come back."""
    gone: list[Record] = field(default_factory=list)
    prunable: set[str] = field(default_factory=set)
    """The names of those that are provably gone."""
    alarm: str | None = None
    """Set if so much is gone that a disk may be missing."""

    @property
    def unchanged(self) -> int:
        return len(self.listed) - len(self.todo) - self.young


Validity = Callable[[str, str | None, bool], bool]
"""Whether the result of a file that has not changed can stay, by its generation, drift and `learnt`."""


Fingerprint = Callable[[Entry], str]
_STATE = ("name", "fingerprint", "paths", "part", "query")


def _states(entries: Iterable[Entry], fingerprint: Fingerprint) -> Array:
    """A key for each input as it is now: the values that a record has in the fields of _STATE."""
    return keys((entry.name, fingerprint(entry), *address(entry)) for entry in entries)


def _needs_labels(status: str, made: tuple[str, str | None, bool], is_valid: Validity) -> bool:
    """Of a file that has not changed. `made` is its record's generation, drift and `learnt`."""
    return status in ("pending", "failed") or not is_valid(*made)


def _judged(rows: Iterable[tuple[Any, ...]], is_valid: Validity) -> Array:
    """For each record its state, or none if it is marked as gone, and whether it is to do."""
    rows = list(rows)
    judged = np.empty(len(rows), [("state", "S16"), ("todo", bool)])
    judged["state"] = keys(row[4:] for row in rows)
    judged["state"][np.array([row[0] == "removed" for row in rows], bool)] = b""
    judged["todo"] = [_needs_labels(row[0], row[1:4], is_valid) for row in rows]
    return judged


class Matched(NamedTuple):
    """The listing against the manifest. On most nights this settles nearly every input."""

    known: Array
    """For each entry, whether the store has this very file, under this name and at this address."""
    todo: Array
    """Whether it is known, and needs labels all the same."""
    doubtful: Array
    """Whether it is not known, and may yet be the input of one of the `others`."""
    others: Manifest
    """The records that no entry matches."""


def match(
    manifest: Manifest,
    listing: Listing,
    fingerprint: Fingerprint,
    is_valid: Validity,
    spread: Spread,
) -> Matched:
    known, todo, doubtful = np.zeros((3, len(listing)), bool)
    if not manifest:
        return Matched(known, todo, doubtful, manifest)
    fields = ("status", "generation", "drift", "learnt", *_STATE)
    judged = manifest.column(partial(_judged, is_valid=is_valid), fields, spread)
    order = judged["state"].argsort()
    found = positions(judged["state"][order], listing.column(_states, fingerprint))
    known, records = found >= 0, order[found[found >= 0]]
    todo[known] = judged["todo"][records]
    is_other = np.ones(len(judged), bool)
    is_other[records] = False
    if others := manifest.only(is_other):
        clues = {clue for row in others.fields("paths") for clue in _clues(*row)}
        doubtful[~known] = listing.where(~known).column(_have_clues, clues)
    return Matched(known, todo, doubtful, others)


def _clues(name: str, paths: Iterable[str]) -> list[str]:
    """An input that has changed or moved keeps its name, or the last part of one of its paths."""
    return [name, *map(fs.basename, paths)]


def _have_clues(entries: list[Entry], clues: set[str]) -> Array:
    return np.array([not clues.isdisjoint(_clues(e.name, e.paths)) for e in entries], bool)


def are_young(entries: Listing, running: Running) -> Array:
    """Whether each was changed within --min-age."""
    if not running.min_age:
        return np.zeros(len(entries), bool)
    return entries.field("modified") > time.time() - running.min_age


def compare(
    records: Manifest,
    entries: Listing,
    unlisted: Unlisted,
    fingerprint: Fingerprint,
    is_valid: Validity,
    running: Running,
) -> Changes:
    """Input by input, for those that `match` leaves in question."""
    changes, todo = Changes(entries, Listing(), gone=unlisted.gone), []
    for entry, is_young in zip(entries, are_young(entries, running).tolist(), strict=True):
        record = records.get(entry.name)
        if record is None or record.fingerprint != fingerprint(entry):
            changes.young += is_young
            todo.append(not is_young)
            continue
        made = (record.generation, record.drift, record.learnt)
        todo.append(_needs_labels(record.status, made, is_valid))
        if not todo[-1] and (record.status == "removed" or record.paths != address(entry)[0]):
            changes.rows.append(_seen_again(record, address(entry)[0]))
    changes.todo = entries.where(np.array(todo, bool))
    for record in unlisted.present:
        if record.status == "removed" or record.paths != records[record.name].paths:
            row = _seen_again(record, record.paths)
            changes.rows.append(
                row
                if is_valid(row.generation, row.drift, row.learnt)
                else replace(row, status="pending")
            )
    return changes


def rows_of_gone(records: Manifest, gone: Iterable[Record]) -> Iterator[Record]:
    """A result outlives its input. An input that never had one is forgotten."""
    for record in gone:
        if (result := records.result(record.name)) is None:
            yield Record(record.name, "", "forgotten")
        elif record.status != "removed":
            yield replace(result, status="removed", cause=None, paths=record.paths)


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


def alarm(records: Manifest, gone: Sequence[Record], prune: bool) -> str | None:
    """Most of the inputs, or before deleting, every input of a sizeable folder."""

    def folders(names: Iterable[str]) -> Counter[str]:
        paths = (name.split("/")[:-1] for name in names)
        return Counter(folder for path in paths for folder in accumulate(path, "{}/{}".format))

    if not gone:
        return None
    present = int(records.flags("status", "done").sum())
    lost = sum(record.status == "done" for record in gone)
    most = 2 * lost > present and (lost >= _MANY or lost == present)
    whole, missing = folders(records if prune else ()), folders(record.name for record in gone)
    if not most and not any(n >= _MANY and n == whole[name] for name, n in missing.items()):
        return None
    return (
        f"{len(gone):,} of {len(records):,} inputs are gone at once, such as {gone[0].name}, so "
        "their results were left alone. Check that every disk is mounted, or pass --allow-missing."
    )
