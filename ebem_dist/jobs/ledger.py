"""The outcomes of a run's inputs, on their way to the manifest. Workers make them in bulk."""

import time
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, islice, zip_longest
from typing import Any

from ebem_dist.engine.monitor.progress import Progress
from ebem_dist.errors import InputEmpty
from ebem_dist.jobs.failures import failure
from ebem_dist.jobs.identity import address
from ebem_dist.model.drift import Baseline, angles
from ebem_dist.sources.listing.entry import Entry
from ebem_dist.store.records import Record
from ebem_dist.store.root import Root
from ebem_dist.store.segments import Segment, to_lines

MOST_LISTED = 1000
"""Failures, or drifting inputs, that a run's record names. The manifest has them all."""
_FLUSH_EVERY = 2.0


def add_up(parts: Sequence[Record]) -> Record:
    """The record of an input from those of its pieces."""
    if len(parts) == 1:
        return parts[0]
    if undone := [part for part in parts if part.status != "done"]:
        return min(undone, key=lambda part: (part.status != "pending", part.cause))
    counts, areas = (_sums(getattr(part, name) for part in parts) for name in ("counts", "areas"))
    return replace(
        parts[0], counts=counts, areas=areas, unexplained=sum(p.unexplained for p in parts)
    )


def _sums(rows: Iterable[Sequence[Any]]) -> tuple[Any, ...]:
    return tuple(map(sum, zip_longest(*rows, fillvalue=0)))


@dataclass(frozen=True)
class Recorder:
    """Completes the record that a writer or a failure gives: which input, and what made it."""

    fingerprint: Callable[[Entry], str]
    generation: str
    revision: str = ""
    baseline: Baseline | None = None
    """What drift is judged against. None where each image has its own model."""
    learnt: bool = False
    """Whether this run's model was made from the inputs that it labels."""
    known_drift: Mapping[str, tuple[str, bool]] = field(default_factory=dict)
    """`drift` and `learnt` from before a relabel, which does not make an input any more usual."""

    def pending(self, entries: Sequence[Entry]) -> list[Segment]:
        """A row for each, so that a run that is killed leaves word of what is missing."""
        common = {"status": "pending", "generation": self.generation}
        rows = [common | self._identity(entry) | {"name": entry.name} for entry in entries]
        return Segment.from_lines(to_lines(rows))

    def complete(self, record: Record, entry: Entry, digest: str) -> Record:
        if record.status == "done" and record.axes and not any(record.counts[1:]):
            record = failure(record.name, InputEmpty())
        facts: dict[str, Any] = self._identity(entry) | {
            "digest": digest,
            "generation": self.generation,
        }
        if record.status == "done":
            drift = self.baseline and self.baseline.drift(record.counts, record.unexplained)
            known, learnt = self.known_drift.get(record.name, (None, self.learnt))
            facts |= {"revision": self.revision, "drift": drift or known, "learnt": learnt}
        return replace(record, **facts)

    def _identity(self, entry: Entry) -> dict[str, Any]:
        paths, part, query = address(entry)
        return {
            "fingerprint": self.fingerprint(entry),
            "paths": paths,
            "part": part,
            "query": query,
        }


@dataclass
class Outcomes:
    """Complete records as the manifest takes them, and what a run's summary needs of them."""

    lines: list[bytes] = field(default_factory=list)
    counts: Counter[str] = field(default_factory=Counter)
    """By status; and "drift"."""
    causes: dict[str, dict[str, str]] = field(default_factory=dict)
    """By status, or "drift", and then by name; the first MOST_LISTED."""
    totals: tuple[int, ...] = ()
    everything: Baseline = field(default_factory=Baseline)
    """The shares of all finished inputs."""
    usual: Baseline = field(default_factory=Baseline)
    """The shares of those that do not drift."""

    @classmethod
    def of(cls, records: Sequence[Record]) -> "Outcomes":
        found = cls([to_lines(records)], Counter(record.status for record in records))
        for record in records:
            if cause := record.drift or record.cause:
                kind = "drift" if record.drift else record.status
                found.causes.setdefault(kind, {})[record.name] = cause
        done = [record for record in records if record.status == "done"]
        shares = [angles(record.counts, record.unexplained) for record in done]
        found.counts["drift"], found.totals = (
            len(found.causes.get("drift", ())),
            _sums(r.counts for r in done),
        )
        found.everything = Baseline.of(shares)
        found.usual = Baseline.of([own for own, r in zip(shares, done, strict=True) if not r.drift])
        return found

    def absorb(self, other: "Outcomes") -> None:
        self.lines += other.lines
        self.counts += other.counts
        for kind, causes in other.causes.items():
            listed = self.causes.setdefault(kind, {})
            listed.update(islice(causes.items(), MOST_LISTED - len(listed)))
        self.totals = _sums([self.totals, other.totals])
        self.everything, self.usual = self.everything + other.everything, self.usual + other.usual

    def listed(self, *kinds: str) -> dict[str, str]:
        return dict(
            sorted(chain.from_iterable(self.causes.get(kind, {}).items() for kind in kinds))
        )


class Ledger(Outcomes):
    """All of a run's outcomes. It puts together the inputs whose pieces went to several tasks."""

    def __init__(self) -> None:
        super().__init__()
        self.entries: dict[str, tuple[Entry, str]] = {}
        """The inputs that the driver itself follows, with their digests."""
        self.awaited: Counter[str] = Counter()
        """How many pieces of each are still under way."""
        self._parts: dict[str, list[Record]] = {}
        self._flushed = time.monotonic()

    def add(self, parts: Sequence[Record], recorder: Recorder) -> None:
        """An input is closed when its last piece comes in."""
        whole = []
        for part in parts:
            self._parts.setdefault(part.name, []).append(part)
            self.awaited[part.name] -= 1
            if not self.awaited[part.name]:
                del self.awaited[part.name]
                whole.append(add_up(self._parts.pop(part.name)))
        self.close(whole, recorder)

    def close(self, records: Iterable[Record], recorder: Recorder) -> None:
        self.absorb(Outcomes.of([recorder.complete(r, *self.entries[r.name]) for r in records]))

    def show(self, progress: Progress, **figures: Any) -> None:
        progress.failures = dict(islice(self.causes.get("failed", {}).items(), 20))
        progress.update(
            inputs_done=self.counts["done"], inputs_failed=self.counts["failed"], **figures
        )

    def flush(self, root: Root, now: bool = True) -> None:
        if now or time.monotonic() - self._flushed > _FLUSH_EVERY:
            root.append(b"".join(self.lines))
            self.lines, self._flushed = [], time.monotonic()
