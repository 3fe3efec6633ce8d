"""What a run leaves on record: the outcome of each input, and the run's own summary."""

import platform
import time
import uuid
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from importlib.metadata import version
from itertools import islice, zip_longest
from typing import Any

from ebem_dist.errors import InputEmpty
from ebem_dist.fs import redact
from ebem_dist.jobs.failures import failure
from ebem_dist.jobs.job import Job
from ebem_dist.sources.listing.entry import Entry
from ebem_dist.store.manifest import Manifest
from ebem_dist.store.records import Record
from ebem_dist.store.root import Root

_FLUSH_EVERY = 2.0


def add_up(parts: Sequence[Record]) -> Record:
    """The record of an input from those of its pieces."""
    if undone := [part for part in parts if part.status != "done"]:
        return min(undone, key=lambda part: (part.status != "pending", part.cause))
    counts = tuple(map(sum, zip_longest(*(part.counts for part in parts), fillvalue=0)))
    return replace(parts[0], counts=counts, unexplained=sum(part.unexplained for part in parts))


class Ledger:
    def __init__(self, entries: Sequence[Entry], fingerprint: Callable[[Entry], str]) -> None:
        self._entries = {entry.name: entry for entry in entries}
        self._fingerprint = fingerprint
        self._closed: list[Record] = []
        self._written, self._flushed = 0, time.monotonic()
        self._counts = dict.fromkeys(("done", "failed", "empty", "skipped", "pending", "drift"), 0)
        self._awaited: Counter[str] = Counter()
        self._parts: dict[str, list[Record]] = {}

    @property
    def open(self) -> int:
        """How many inputs still have pieces under way."""
        return len(self._awaited)

    def mark(self, name: str) -> str:
        return f"{name}\0{self._fingerprint(self._entries[name])}\0"

    def expect(self, pieces: Counter[str]) -> None:
        self._awaited = pieces

    def add(self, parts: Sequence[Record]) -> None:
        """An input is closed when its last piece comes in."""
        for part in parts:
            self._parts.setdefault(part.name, []).append(part)
            self._awaited[part.name] -= 1
            if not self._awaited[part.name]:
                del self._awaited[part.name]
                self.close(add_up(self._parts.pop(part.name)))

    def close(self, record: Record) -> None:
        entry = self._entries[record.name]
        if record.status == "done" and record.axes and not any(record.counts[1:]):
            record = failure(record.name, InputEmpty())
        self._counts[record.status] += 1
        self._counts["drift"] += record.drifts
        paths = tuple(map(redact, entry.paths))
        self._closed.append(replace(record, fingerprint=self._fingerprint(entry), paths=paths))

    def flush(self, manifest: Manifest, now: bool = True) -> None:
        if now or time.monotonic() - self._flushed > _FLUSH_EVERY:
            manifest.append(self._closed[self._written :])
            self._written, self._flushed = len(self._closed), time.monotonic()

    def causes(self, *statuses: str) -> dict[str, str]:
        closed = sorted((r.name, str(r.cause)) for r in self._closed if r.status in statuses)
        return dict(closed)

    def counts(self) -> dict[str, int]:
        return dict(self._counts)


_PACKAGES = ("ebem-dist", "dask", "numba", "numpy", "zarr")
_FAILURES = 1000
"""The most that a record lists. The manifest has them all."""
_COUNTS = "listed unchanged too_young gone done failed empty pending drift"


class RunRecord:
    def __init__(self, job: Job) -> None:
        self.job, self._started, self._clock = job, datetime.now(UTC), time.monotonic()

    def provenance(self) -> dict[str, Any]:
        versions = {name: version(name) for name in _PACKAGES}
        return {
            "inputs": [redact(text) for text in self.job.inputs],
            "versions": versions | {"python": platform.python_version()},
            "started": self._started.isoformat(timespec="seconds"),
        }

    def write(self, root: Root, error: str | None, **facts: Any) -> dict[str, Any]:
        """`facts` are the run's "counts", "failures", "notes", "alarm" and "seconds", if it got so far."""
        settings = self.job.given
        record = self.provenance() | {
            "command": self.job.command,
            "settings": {k: redact(v) if isinstance(v, str) else v for k, v in settings.items()},
            "error": error and redact(error),
            "alarm": facts.get("alarm"),
            "notes": facts.get("notes", []),
            "counts": dict.fromkeys(_COUNTS.split(), 0) | facts.get("counts", {}),
            "failures": dict(islice(facts.get("failures", {}).items(), _FAILURES)),
            "seconds": facts.get("seconds", {}) | {"all": round(time.monotonic() - self._clock, 3)},
        }
        root.record_run(f"{self._started:%Y%m%dT%H%M%S%f}-{uuid.uuid4().hex[:6]}", record)
        return record
