"""Copies, one Parquet file to a shard, of tables that cannot be read cheaply in pieces.

One file to a shard keeps each footer small, however long or wide the table is.
"""

import hashlib
import re
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain, groupby
from typing import Any

import fsspec
import pyarrow as pa
import pyarrow.parquet as pq

from ebem_dist.arrays import Array
from ebem_dist.errors import InputError
from ebem_dist.fs import absolute, redact
from ebem_dist.sources.listing.entry import Entry
from ebem_dist.sources.tables.parquet import ParquetSource
from ebem_dist.sources.tables.records import spans


@dataclass(frozen=True, slots=True)
class Staged:
    stem: str
    """The path of each part, up to its number."""
    part_rows: int

    def numbers(self, keys: Sequence[str], start: int, stop: int) -> Iterator[Sequence[Array]]:
        for part, first, last in self._parts(start, stop):
            yield from part.numbers(keys, first, last)

    def cells(self, key: str, start: int, stop: int) -> Any:
        return pa.concat_arrays([part.cells(key, a, b) for part, a, b in self._parts(start, stop)])

    def write(self, batches: Iterable[Any]) -> int:
        """Store the record batches, and count their rows."""
        rows = 0
        for number, group in groupby(self._cut(batches), key=lambda piece: piece[0]):
            pieces = (batch for _, batch in group)
            first = next(pieces)
            with _part_writer(self._path(number), first.schema) as writer:
                for batch in chain([first], pieces):
                    writer.write_batch(batch)
                    rows += len(batch)
        pa.default_memory_pool().release_unused()
        return rows

    def _cut(self, batches: Iterable[Any]) -> Iterator[tuple[int, Any]]:
        at = 0
        for batch in batches:
            for first, last in spans(at, at + len(batch), self.part_rows):
                yield first // self.part_rows, batch[first - at : last - at]
            at += len(batch)

    def _parts(self, start: int, stop: int) -> Iterator[tuple[ParquetSource, int, int]]:
        for first, last in spans(start, stop, self.part_rows):
            number, offset = divmod(first, self.part_rows)
            yield ParquetSource(self._path(number)), offset, offset + last - first

    def _path(self, number: int) -> str:
        return f"{self.stem}-{number:05}.parquet"


def stem_for(entry: Entry, scratch: str, settings: object = None) -> str:
    """A name that only this version of this input, read with these settings, can have."""
    identity = repr((entry.name, entry.paths, entry.fingerprint, settings))
    digest = hashlib.sha256(identity.encode()).hexdigest()[:20]
    readable = re.sub(r"[^A-Za-z0-9]+", "_", entry.name)[-60:]
    return f"{absolute(scratch)}/{readable}-{digest}"


@contextmanager
def _part_writer(path: str, schema: Any) -> Iterator[Any]:
    """A task that runs twice writes equal parts, and only a finished one takes the name."""
    system, target = fsspec.url_to_fs(path)
    draft = f"{target}.{uuid.uuid4().hex}"
    try:
        system.makedirs(target.rpartition("/")[0], exist_ok=True)
        with (
            system.open(draft, "wb") as stream,
            pq.ParquetWriter(
                stream, schema, compression="lz4", use_dictionary=False, write_statistics=False
            ) as writer,
        ):
            yield writer
        system.mv(draft, target)
    except OSError as error:
        raise InputError(
            redact(
                f"copying it to {path} failed ({error}); "
                "check that the input is whole, and that this folder is writable and has room"
            )
        ) from None
