"""The manifest: a log of records, in which each input's latest counts.

It stays in its compressed segments. Only an index of names is held as Python objects, so a store
of millions of inputs opens quickly, and a question about all of them reads just its columns.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from ebem_dist.store.records import Record
from ebem_dist.store.segments import ROWS, Segment


class Manifest(Mapping[str, Record]):
    """Each input's latest record, by name. A row is known by its segment × ROWS + its place."""

    def __init__(self, segments: Iterable[Segment] = ()) -> None:
        self.segments: list[Segment] = []
        self._latest: dict[str, int] = {}
        self._has_result = bytearray()
        self._attempts: dict[str, int] = {}
        """A later try that gave no result, of a file that is as it was. Its result still stands."""
        self._earlier: dict[str, list[int]] = defaultdict(list)
        for segment in segments:
            self.add(segment)

    def add(self, segment: Segment) -> None:
        names, statuses, locations = segment.columns("name", "status", "location")
        first, latest, has_result = len(self.segments) * ROWS, self._latest, self._has_result
        self.segments.append(segment)
        has_result += bytes(map(bool, locations)).ljust(ROWS, b"\0")
        for row, (name, status) in enumerate(zip(names, statuses, strict=True), first):
            if status == "forgotten":
                for index in (latest, self._attempts, self._earlier):
                    index.pop(name, None)
            elif (old := latest.get(name)) is not None and has_result[old]:
                self._supersede(name, old, row, status)
            else:
                latest[name] = row

    def _supersede(self, name: str, old: int, new: int, status: str) -> None:
        before, now = (self.segments[row // ROWS].identities[row % ROWS] for row in (old, new))
        if status in ("pending", "failed") and not self._has_result[new] and now[0] == before[0]:
            self._attempts[name] = new
            return
        if now[1:] != before[1:]:
            self._earlier[name].append(old)
        self._attempts.pop(name, None)
        self._latest[name] = new

    def __getitem__(self, name: str) -> Record:
        record = self._row(self._latest[name])
        if name not in self._attempts:
            return record
        last = self._row(self._attempts[name])
        return replace(
            record, status=last.status, cause=last.cause, crashed=last.crashed, paths=last.paths
        )

    def __contains__(self, name: object) -> bool:
        return name in self._latest

    def __iter__(self) -> Iterator[str]:
        return iter(self._latest)

    def __len__(self) -> int:
        return len(self._latest)

    def _row(self, row: int) -> Record:
        return self.segments[row // ROWS].records[row % ROWS]

    def fields(self, *fields: str) -> Iterator[tuple[Any, ...]]:
        """The name and these fields of each latest record, in no order. It makes no Records."""
        latest, attempts = self._latest, self._attempts
        for index, segment in enumerate(self.segments):
            for row, values in enumerate(
                zip(*segment.columns("name", *fields), strict=True), index * ROWS
            ):
                if latest.get(values[0]) == row and values[0] not in attempts:
                    yield values
        for name in attempts:
            yield name, *(getattr(self[name], field) for field in fields)

    def with_results(self) -> list[str]:
        """The names whose latest record has a result."""
        return [name for name, row in self._latest.items() if self._has_result[row]]

    def earlier(self, name: str) -> list[Record]:
        """An input's superseded results, oldest first."""
        return [self._row(row) for row in self._earlier.get(name, ())]

    def result(self, name: str) -> Record | None:
        """An input's latest result, even if the file has changed since and has no new one yet."""
        record = self.get(name)
        if record is None or record.location or record.status in ("empty", "skipped"):
            return record if record and record.location else None
        return next(reversed(self.earlier(name)), None)

    def names_in(self, generation: str) -> Iterator[str]:
        """The names under which a generation's own branches hold a result, latest or not."""
        for segment in self.segments:
            for name, own, revision, location in zip(
                *segment.columns("name", "generation", "revision", "location"), strict=True
            ):
                if location and own == generation and not revision:
                    yield name

    def compacted(self) -> list[Segment]:
        """Full segments that say the same, without the rows that no longer count."""
        kept: list[list[int]] = [[] for _ in self.segments]
        for rows in (self._latest.values(), self._attempts.values(), *self._earlier.values()):
            for row in rows:
                kept[row // ROWS].append(row % ROWS)
        parts = zip(self.segments, kept, strict=True)
        return Segment.from_tables(segment.table(rows=sorted(own)) for segment, own in parts if own)
