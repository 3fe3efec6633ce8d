"""The manifest: a log of records, in which each input's latest counts.

It stays in its compressed segments. Its index is a few arrays of numbers, so a store of millions
of inputs opens quickly, and a question about all of them reads just its columns.
"""

from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import chain, pairwise, zip_longest
from typing import Any, NamedTuple

import numpy as np

from ebem_dist.arrays import Array
from ebem_dist.columns import Spread, here, keys, spread_for
from ebem_dist.store.records import Record
from ebem_dist.store.segments import Segment

Rows = Iterable[tuple[Any, ...]]
Question = Callable[[Rows], Array]
"""Turns some fields of a segment's rows into an array. A worker may call it."""
_Part = tuple[Segment, Array | None]
"""A segment, and which of its rows are meant. None is all."""


class _Index(NamedTuple):
    """Rows are numbered through the whole log, and inputs in the order of their `names`."""

    names: Array
    """The sorted keys of the inputs' names."""
    latest: Array
    """The row of each input's record."""
    last: Array
    """Each input's last row. It is not `latest` where it is pending or failed, and has the
    fingerprint of the input's newest result, which then still stands."""
    has_result: Array
    """Whether the `latest` row has one."""
    earlier: Array
    """The rows of superseded results, by input and then by age."""
    earlier_inputs: Array
    """The number of the input to which each of those belongs."""


class Manifest(Mapping[str, Record]):
    """Each input's latest record, by name."""

    def __init__(self, segments: Iterable[Segment] = ()) -> None:
        self.segments: list[Segment] = []
        self._starts = [0]
        self.extend(segments)

    def extend(self, segments: Iterable[Segment]) -> None:
        for segment in segments:
            self.segments.append(segment)
            self._starts.append(self._starts[-1] + segment.size)
            vars(self).pop("_index", None)

    @property
    def rows(self) -> int:
        """In the whole log."""
        return self._starts[-1]

    @cached_property
    def _index(self) -> _Index:
        names, rows, is_try, has_result = self._by_input()
        is_last = np.ones(len(rows), bool)
        is_last[:-1] = names[:-1] != names[1:]
        last, results = np.flatnonzero(is_last), np.flatnonzero(has_result)
        last, results = last.astype(np.int32), results.astype(np.int32)
        names, owners = names[last], last.searchsorted(results).astype(np.int32)
        is_newest = np.diff(owners, append=np.int32(-1)) != 0
        # A try that gave no result leaves the newest one standing, if the file is as it was then.
        tried = np.flatnonzero(is_newest & is_try[last[owners]])
        tried = tried[self._equal(rows[results[tried]], rows[last[owners[tried]]], "fingerprint")]
        latest = last.copy()
        latest[owners[tried]] = results[tried]
        # A result that the next row repeats, as after a move, is not superseded by it.
        is_earlier, older = results != latest[owners], np.flatnonzero(~is_newest)
        place = ("generation", "revision", "location")
        is_earlier[older] = ~self._equal(rows[results[older]], rows[results[older + 1]], *place)
        earlier = rows[results[is_earlier]], owners[is_earlier]
        return _Index(names, rows[latest], rows[last], has_result[latest], *earlier)

    def _equal(self, some: Array, others: Array, *fields: str) -> Array:
        """Whether each of some rows has the same fields as its partner among the others."""
        return np.equal(self._at(some, keys, fields), self._at(others, keys, fields))

    def _by_input(self) -> tuple[Array, Array, Array, Array]:
        """The rows since each input was last forgotten: name, number, and two flags of `_outline`."""
        outline = self.scan(_outline, ("name", "status", "location"))
        rows = outline["name"].argsort(kind="stable").astype(np.int32)
        outline = outline[rows]
        if len(forgotten := np.flatnonzero(outline["forgets"])):
            names, kept = np.ascontiguousarray(outline["name"]), np.ones(len(rows), bool)
            for first, row in zip(names.searchsorted(names[forgotten]), forgotten, strict=True):
                kept[first : row + 1] = False
            outline, rows = outline[kept], rows[kept]
        return outline["name"], rows, outline["is_try"], outline["has_result"]

    def _find(self, name: object) -> int | None:
        names, key = self._index.names, keys([str(name)])
        at = int(names.searchsorted(key)[0])
        return at if names[at : at + 1].tobytes() == key.tobytes() else None

    def __getitem__(self, name: str) -> Record:
        if (at := self._find(name)) is None:
            raise KeyError(name)
        latest, last = int(self._index.latest[at]), int(self._index.last[at])
        if latest == last:
            return self._row(latest)
        tried = self._row(last)
        return replace(
            self._row(latest),
            status=tried.status,
            cause=tried.cause,
            crashed=tried.crashed,
            paths=tried.paths,
        )

    def __contains__(self, name: object) -> bool:
        return self._find(name) is not None

    def __iter__(self) -> Iterator[str]:
        return (name for (name,) in self._values(self._index.latest, ("name",)))

    def __len__(self) -> int:
        return len(self._index.names) if self.segments else 0

    def _row(self, row: int) -> Record:
        number = bisect_right(self._starts, row) - 1
        return self.segments[number].records[row - self._starts[number]]

    def release(self) -> None:
        """Let go of the Records that lookups have made."""
        for segment in self.segments:
            segment.release()

    def _parts(self, rows: Array) -> list[tuple[Segment, Array]]:
        """The segments that these rows lie in, each with its own in order."""
        rows = np.sort(rows)
        bounds = zip(
            self.segments, self._starts, pairwise(rows.searchsorted(self._starts)), strict=False
        )
        return [(segment, rows[at:to] - start) for segment, start, (at, to) in bounds if to > at]

    def _values(self, rows: Array, fields: Sequence[str]) -> Iterator[tuple[Any, ...]]:
        for segment, own in self._parts(rows):
            yield from zip(*segment.columns(*fields, rows=own), strict=True)

    def scan(self, question: Question, fields: Sequence[str], spread: Spread = here) -> Array:
        """The answers for each segment, joined. The question sees these fields of all its rows."""
        parts = [(segment, None) for segment in self.segments]
        return _answers(parts, question, fields, spread_for(self.rows, spread))

    def column(self, question: Question, fields: Sequence[str], spread: Spread = here) -> Array:
        """An answer for each input, from its last row, which may be a try that gave no result."""
        return self._at(self._index.last, question, fields, spread)

    def _at(
        self, rows: Array, question: Question, fields: Sequence[str], spread: Spread = here
    ) -> Array:
        """An answer for each of these rows, in the order given."""
        answers = _answers(self._parts(rows), question, fields, spread_for(len(rows), spread))
        column = np.empty_like(answers)
        column[rows.argsort()] = answers
        return column

    def flags(self, field: str, value: object = True) -> Array:
        """A `column` of whether the field has this value."""
        return self.column(lambda rows: np.fromiter(map((value,).__eq__, rows), bool), (field,))

    def counts(self, field: str) -> Counter[Any]:
        """How many inputs have each value of the field, in their last rows."""
        columns = (s.columns(field, rows=own)[0] for s, own in self._parts(self._index.last))
        return Counter(chain.from_iterable(columns))

    def sums(self, field: str, by: str) -> dict[str, list[int]]:
        """For each value of `by`, the sum of the records' lists of whole numbers in a field."""
        found: dict[str, list[int]] = {}
        for segment, own in self._parts(self._index.latest):
            groups = np.array(segment.columns(by, rows=own)[0])
            for group in np.unique(groups).tolist():
                both = found.get(group, ()), segment.sums(field, own[groups == group])
                found[group] = list(map(sum, zip_longest(*both, fillvalue=0)))
        return found

    def fields(self, *fields: str) -> Iterator[tuple[Any, ...]]:
        """The name and these fields of each latest record, in no order. It makes few Records."""
        is_tried = self._index.latest != self._index.last
        yield from self._values(self._index.latest[~is_tried], ("name", *fields))
        for name, record in self.only(is_tried).items():
            yield name, *(getattr(record, field) for field in fields)

    def with_results(self) -> list[str]:
        """The names whose latest record has a result."""
        rows = self._index.latest[self._index.has_result]
        return [name for (name,) in self._values(rows, ("name",))]

    def earlier(self, name: str) -> list[Record]:
        """An input's superseded results, oldest first."""
        if (at := self._find(name)) is None:
            return []
        start, stop = self._index.earlier_inputs.searchsorted(np.array([at, at + 1], np.int32))
        return list(map(self._row, self._index.earlier[start:stop].tolist()))

    def result(self, name: str) -> Record | None:
        """An input's latest result, even if the file has changed since and has no new one yet."""
        record = self.get(name)
        if record is None or record.location or record.status in ("empty", "skipped"):
            return record if record and record.location else None
        return next(reversed(self.earlier(name)), None)

    def results(self, first: int) -> Iterator[Record]:
        """Each input's `result`, in the order of the log, from the `first` on and round again."""
        rows = np.sort(self._index.latest)
        for segment, own in [*self._parts(rows[first:]), *self._parts(rows[:first])]:
            yield from filter(None, map(self.result, *segment.columns("name", rows=own)))
            self.release()

    def only(self, chosen: Array) -> "Manifest":
        """The manifest of the inputs that a boolean `column` marks, in segments of its own."""
        return Manifest(self.compacted(chosen))

    def having(self, field: str) -> "Manifest":
        """`only` the inputs whose last row has a value in this field."""
        return self.only(~self.flags(field, None))

    def compacted(self, chosen: Array | None = None) -> Iterator[Segment]:
        """Full segments that say the same, without the rows that no longer count."""
        index = self._index
        chosen = np.ones(len(self), bool) if chosen is None else chosen
        earlier, tried = chosen[index.earlier_inputs], chosen & (index.last != index.latest)
        rows = np.concatenate([index.earlier[earlier], index.latest[chosen], index.last[tried]])
        return Segment.from_tables(segment.table(rows=own) for segment, own in self._parts(rows))


def _answers(
    parts: Sequence[_Part], question: Question, fields: Sequence[str], spread: Spread
) -> Array:
    return np.concatenate(spread(_ask, parts, question, fields) or [question(())])


def _ask(part: _Part, question: Question, fields: Sequence[str]) -> Array:
    segment, rows = part
    return question(zip(*segment.columns(*fields, rows=rows), strict=True))


def _outline(rows: Rows) -> Array:
    """The key of each row's name; whether it has a result, is a try without one, or forgets."""
    names, statuses, locations = list(zip(*rows, strict=True)) or ((),) * 3
    outline = np.empty(
        len(names), [("name", "S16"), ("has_result", bool), ("is_try", bool), ("forgets", bool)]
    )
    outline["name"], outline["has_result"] = keys(names), np.fromiter(map(bool, locations), bool)
    outline["is_try"] = np.fromiter(map({"pending", "failed"}.__contains__, statuses), bool)
    outline["is_try"] &= ~outline["has_result"]
    outline["forgets"] = np.fromiter(map("forgotten".__eq__, statuses), bool)
    return outline
