"""Rows spread over Dask tasks, behind the interface that the growth loop knows."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Any, Protocol, TypeVar

import numpy as np
from dask.delayed import Delayed

from ebem_dist.arrays import Array
from ebem_dist.engine.tasks import FAN_IN, Engine, merged, task
from ebem_dist.errors import InputError
from ebem_dist.growth.schedule import MAX_PASSES
from ebem_dist.mixture.block import Block, Frame, Inspection, Query, pack
from ebem_dist.mixture.data import Data
from ebem_dist.mixture.devices import offload
from ebem_dist.mixture.summary import (
    Summary,
    merge_summaries,
    sample_size,
    summarise,
    usable_weights,
)

Result = TypeVar("Result")
Item = TypeVar("Item")
_SIZE = attrgetter("size")
Weighted = tuple[Array, Array | None]
_BLOCK_VALUES = 1 << 21
_SHARD_VALUES = 1 << 24


class Piece(Protocol):
    """A part of one input. It travels to a task as a path and a range, never as contents."""

    @property
    def name(self) -> str: ...

    @property
    def size(self) -> int:
        """Its rows or pixels."""

    def read(self) -> Iterable[Weighted]:
        """Raises InputError if the input is unreadable, or is no longer the one that was listed."""


@dataclass(frozen=True)
class Loaded:
    """A piece that another task has produced."""

    rows: Array
    weights: Array | None
    name: str = ""

    @property
    def size(self) -> int:
        return len(self.rows)

    def read(self) -> Iterable[Weighted]:
        return [(self.rows, self.weights)]


class Unreadable(InputError):
    """Some inputs must be left out, and the fit begun again."""

    def __init__(self, causes: dict[str, InputError]) -> None:
        super().__init__(causes)
        self.causes = causes


class Memo(Protocol):
    """Keeps the results of passes, so that a fit that is run again repeats none."""

    def recall(self, key: str) -> list[Array] | None: ...

    def keep(self, key: str, arrays: Sequence[Array]) -> None: ...


def batched(
    items: Iterable[Item], size: float, most: float, measure: Callable[[Any], int] = _SIZE
) -> Iterator[list[Item]]:
    """Runs of pieces that reach `size` rows or pixels, or `most` pieces."""
    batch: list[Item] = []
    filled = 0
    for item in items:
        batch.append(item)
        filled += measure(item)
        if filled >= size or len(batch) >= most:
            yield batch
            batch, filled = [], 0
    if batch:
        yield batch


def shard(items: Sequence[Item], d: int, measure: Callable[[Any], int] = _SIZE) -> list[list[Item]]:
    """Shards that depend on the input alone: enough to share, and few enough to be cheap."""
    values = min(max(sum(map(measure, items)) * d / FAN_IN, _BLOCK_VALUES), _SHARD_VALUES)
    return list(batched(items, values / d, 4096, measure))


def _runs(pieces: Sequence[Piece], causes: dict[str, InputError]) -> Iterator[Weighted]:
    """The readable rows, with small pieces joined. Failures go into `causes`."""
    parts: list[Weighted] = []
    values = 0
    for piece in pieces:
        try:
            for part in piece.read():
                parts.append(part)
                values += part[0].size
                if values >= _BLOCK_VALUES // 2:
                    yield _joined(parts)
                    parts, values = [], 0
        except InputError as error:
            causes[piece.name] = error
    if parts:
        yield _joined(parts)


def _joined(parts: list[Weighted]) -> Weighted:
    if len(parts) == 1:
        return parts[0]
    weights = [part[1] for part in parts if part[1] is not None]
    return np.concatenate([rows for rows, _ in parts]), np.concatenate(weights) if weights else None


_Survey = tuple[list[Summary], dict[str, InputError]]


def _survey(pieces: Sequence[Piece], index: int, rate: float, seed: int) -> _Survey:
    causes: dict[str, InputError] = {}
    runs = enumerate(_runs(pieces, causes))
    parts = [summarise(*run, rate, [seed, index, number]) for number, run in runs]
    return _merge_surveys([(parts, causes)])


def _merge_surveys(surveys: Sequence[_Survey]) -> _Survey:
    parts = [part for found, _ in surveys for part in found]
    causes = {name: cause for _, failed in surveys for name, cause in failed.items()}
    return [merge_summaries(parts)] if parts else [], causes


def _blocks(pieces: Sequence[Piece], frame: Frame, dtype: Any) -> Iterator[Block]:
    causes: dict[str, InputError] = {}
    for rows, weights in _runs(pieces, causes):
        yield pack(rows, usable_weights(rows, weights), frame, dtype)
    if causes:
        raise Unreadable(causes)


def _load(pieces: Sequence[Piece], frame: Frame, dtype: Any) -> list[Block]:
    return list(_blocks(pieces, frame, dtype))


@dataclass(frozen=True)
class _Pass:
    function: Callable[..., Any]
    merge: Callable[[Sequence[Any]], Any]
    frame: Frame
    query: Query
    arguments: tuple[Any, ...]
    device: str
    rows: int
    """Of all the shards."""

    def over_held(self, blocks: list[Block], index: int) -> Any:
        done, left = offload(
            self.device, self.rows, blocks, index, self.function, self.query, *self.arguments
        )
        return self.merge([*done, self.over_blocks(left, index)] if left else done)

    def over_blocks(self, blocks: Iterable[Block], index: int) -> Any:
        numbered = enumerate(blocks, start=index << 20)
        return self.merge([self.function(b, i, self.query, *self.arguments) for i, b in numbered])

    def over_pieces(self, pieces: Sequence[Piece], index: int) -> Any:
        return self.over_blocks(_blocks(pieces, self.frame, self.query.means.dtype), index)


def _digest(frame: Frame, *parts: Any) -> str:
    parts = (frame.columns, frame.centre, frame.scale, frame.preparation.transforms, *parts)
    return hashlib.sha256(b"".join(np.asarray(part).tobytes() for part in parts)).hexdigest()[:32]


@dataclass
class Shards:
    """The raw rows: a `growth.fitting.RowSource`."""

    engine: Engine
    shards: Sequence[Sequence[Piece] | Delayed]
    """Each is a list of pieces, or a task that gives one."""
    sizes: Sequence[int]
    d: int
    memo: Memo | None = None

    @classmethod
    def of(
        cls, engine: Engine, shards: Sequence[Sequence[Piece]], d: int, memo: Memo | None
    ) -> "Shards":
        return cls(engine, shards, [sum(piece.size for piece in own) for own in shards], d, memo)

    def summary(self, seed: int) -> Summary:
        key = f"summary-{seed}"
        if self.memo and (kept := self.memo.recall(key)):
            return Summary(int(kept[0][0]), float(kept[0][1]), *kept[1:])
        wanted = sample_size(self.d)
        summary = self._surveyed(wanted / max(sum(self.sizes), 1), seed)
        if len(summary.rows) < min(summary.size, wanted) / 8:
            # Most rows were masked or missing, so the rate was far too low for the others.
            summary = self._surveyed(wanted / summary.size, seed)
        if self.memo:
            self.memo.keep(key, [np.array(summary[:2]), *summary[2:]])
        return summary

    def _surveyed(self, rate: float, seed: int) -> Summary:
        lazy = [task("survey", _survey, s, i, rate, seed) for i, s in enumerate(self.shards)]
        surveys = self.engine.gather(merged("surveys", lazy, _merge_surveys, FAN_IN))
        found, causes = _merge_surveys(surveys)
        if causes:
            raise Unreadable(causes)
        return found[0] if found else summarise(np.empty((0, self.d)), None, 1, [seed])

    def data(self, frame: Frame, total: float, device: str = "cpu") -> Data:
        return _Packed(self, frame, total, device)


class _Packed(Data):
    """As many shards as fit stay in worker memory; the others are read again for each pass."""

    def __init__(self, source: Shards, frame: Frame, total: float, device: str) -> None:
        super().__init__(total)
        self._source, self._frame, self._device = source, frame, device
        self._dtype: np.dtype[Any] | None = None
        self._resident: list[Delayed] = []

    def reduce(
        self,
        function: Callable[..., Result],
        merge: Callable[[Sequence[Result]], Result],
        query: Query,
        *arguments: Any,
    ) -> Result:
        source, frame = self._source, self._frame
        key = _digest(frame, *query, *arguments)
        result: Any
        if source.memo and (kept := source.memo.recall(key)):
            result = Inspection(*kept) if len(kept) > 1 else kept[0]
        else:
            work = _Pass(function, merge, frame, query, arguments, self._device, sum(source.sizes))
            name = function.__name__
            most = max(MAX_PASSES, self.passes)
            source.engine.progress.update(done=self.passes - 1, total=most, unit="passes at most")
            held = self._held(query.means.dtype)
            lazy = [task(name, work.over_held, blocks, i) for i, blocks in enumerate(held)]
            streamed = list(enumerate(source.shards))[len(held) :]
            lazy += [task(name, work.over_pieces, pieces, i) for i, pieces in streamed]
            result = merge(source.engine.gather(merged(name, lazy, merge, FAN_IN)))
            if source.memo:
                source.memo.keep(key, result if isinstance(result, tuple) else [result])
        return result  # type: ignore[no-any-return]

    def _held(self, dtype: np.dtype[Any]) -> list[Delayed]:
        if dtype != self._dtype:
            source, self._resident, self._dtype = self._source, [], dtype
            row = (len(self._frame.scale) + 1) * dtype.itemsize
            fitting = source.shards[
                : int((np.cumsum(source.sizes) * row <= source.engine.memory).sum())
            ]
            loads = [task("load", _load, pieces, self._frame, dtype) for pieces in fitting]
            self._resident = source.engine.keep(loads)
        return self._resident
