"""The outcome of each input in one run, on its way to the manifest."""

import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import zip_longest

from ebem_dist.errors import InputEmpty
from ebem_dist.jobs.failures import failure
from ebem_dist.jobs.identity import address
from ebem_dist.sources.listing.entry import Entry
from ebem_dist.store.records import Record
from ebem_dist.store.root import Root

_FLUSH_EVERY = 2.0
_SHOWN = 20


def add_up(parts: Sequence[Record]) -> Record:
    """The record of an input from those of its pieces."""
    if undone := [part for part in parts if part.status != "done"]:
        return min(undone, key=lambda part: (part.status != "pending", part.cause))
    if len(parts) == 1:
        return parts[0]
    counts = tuple(map(sum, zip_longest(*(part.counts for part in parts), fillvalue=0)))
    areas = tuple(map(sum, zip_longest(*(part.areas for part in parts), fillvalue=0.0)))
    unexplained = sum(part.unexplained for part in parts)
    return replace(parts[0], counts=counts, areas=areas, unexplained=unexplained)


class Ledger:
    def __init__(self, entries: Sequence[Entry], fingerprint: Callable[[Entry], str]) -> None:
        self._entries = {entry.name: entry for entry in entries}
        self._fingerprint = fingerprint
        self.generation = ""
        self.digests: dict[str, str] = {}
        self.drift: Callable[[Record], str | None] = lambda _: None
        self.closed: list[Record] = []
        self.first_failures: dict[str, str] = {}
        self.counts = dict.fromkeys(("done", "failed", "empty", "skipped", "pending"), 0)
        self._written, self._flushed = 0, time.monotonic()
        self._awaited: Counter[str] = Counter()
        self._parts: dict[str, list[Record]] = {}

    def mark(self, name: str) -> str:
        return f"{name}\0{self._fingerprint(self._entries[name])}\0"

    def pending(self) -> list[Record]:
        """A row for each input to do, so that a run that is killed leaves word of what is missing."""
        cause = "its run has not finished; run the same command again"
        return [self._stamped(Record(name, "", "pending", cause)) for name in self._entries]

    def expect(self, pieces: Counter[str]) -> None:
        self._awaited = pieces

    def add(self, parts: Sequence[Record], revision: str) -> None:
        """An input is closed when its last piece comes in."""
        for part in parts:
            self._parts.setdefault(part.name, []).append(part)
            self._awaited[part.name] -= 1
            if not self._awaited[part.name]:
                del self._awaited[part.name]
                self.close(add_up(self._parts.pop(part.name)), revision)

    def close(self, record: Record, revision: str = "") -> None:
        if record.status == "done" and record.axes and not any(record.counts[1:]):
            record = failure(record.name, InputEmpty())
        record = self._stamped(record, revision)
        self.counts[record.status] += 1
        self.closed.append(record)
        if record.status == "failed" and len(self.first_failures) < _SHOWN:
            self.first_failures[record.name] = str(record.cause)

    def _stamped(self, record: Record, revision: str = "") -> Record:
        """With which input it is, and what made its result."""
        entry, done = self._entries[record.name], record.status == "done"
        paths, part, query = address(entry)
        return replace(
            record,
            fingerprint=self._fingerprint(entry),
            paths=paths,
            part=part,
            query=query,
            digest=self.digests.get(record.name, ""),
            generation=self.generation,
            revision=revision if done else "",
            drift=self.drift(record) if done else None,
        )

    def flag_all(self, drift: str) -> None:
        """Every finished input shows this drift, if no other."""
        self.closed = [
            replace(r, drift=r.drift or drift) if r.status == "done" else r for r in self.closed
        ]
        self._written = 0

    def flush(self, root: Root, now: bool = True) -> None:
        if now or time.monotonic() - self._flushed > _FLUSH_EVERY:
            root.append(self.closed[self._written :])
            self._written, self._flushed = len(self.closed), time.monotonic()

    def causes(self, *statuses: str) -> dict[str, str]:
        return dict(sorted((r.name, str(r.cause)) for r in self.closed if r.status in statuses))
