"""Scratch copies of tables that cannot be read cheaply by range: one Arrow file to a shard."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any

import pyarrow as pa

from ebem_dist import fs
from ebem_dist.errors import InputError
from ebem_dist.sources.listing.entry import Entry
from ebem_dist.sources.tables.columns import may_be_id
from ebem_dist.sources.tables.sizes import block_length, shard_length, spans
from ebem_dist.sources.tables.table import EMPTY, NUMBERS, Table


@dataclass(frozen=True, slots=True)
class Staged:
    stem: str
    """The path of each part, up to its number."""
    part_rows: int

    @classmethod
    def of(cls, entry: Entry, scratch: str, part_rows: int, options: object) -> "Staged":
        """A place that only this version of this input, read with these options, can have."""
        digest = hashlib.sha256(repr((entry, options)).encode()).hexdigest()[:20]
        return cls(f"{fs.absolute(scratch)}/{digest}", part_rows)

    def blocks(self, keys: Sequence[str], start: int, stop: int) -> Iterator[Sequence[Any]]:
        for first, last in spans(start, stop, self.part_rows):
            number, offset = divmod(first, self.part_rows)
            part = pa.ipc.open_file(fs.read_bytes(f"{self.stem}-{number}.arrow")).read_all()
            rows = part.select(keys).slice(offset, last - first)
            yield from (batch.columns for batch in rows.to_batches(block_length(len(keys))))

    def write(self, batches: Iterable[Any]) -> int:
        """Store the record batches, and count their rows."""
        rows = 0
        for number, pieces in groupby(self._cut(batches), key=lambda piece: piece[0]):
            part = pa.Table.from_batches([batch for _, batch in pieces])
            _write_part(f"{self.stem}-{number}.arrow", part)
            rows += len(part)
        pa.default_memory_pool().release_unused()
        return rows

    def _cut(self, batches: Iterable[Any]) -> Iterator[tuple[int, Any]]:
        """The batches, cut where a part ends, each with the number of its part."""
        at = 0
        for batch in batches:
            for first, last in spans(at, at + len(batch), self.part_rows):
                yield first // self.part_rows, batch[first - at : last - at]
            at += len(batch)


def in_shards(table: Table, scratch: str, ids: Sequence[str] | None) -> Table:
    """The table in shards: in place if these can hold whole units of decoding, or else a copy."""
    length = shard_length(sum(column.numeric for column in table.columns), table.shard_rows)
    if table.rows <= length or length % table.shard_rows == 0:
        return replace(table, shard_rows=length)
    keys = [
        c.key
        for c in table.columns
        if c.kind in (NUMBERS, EMPTY) or c.index or may_be_id(c.name, ids)
    ]
    staged, blocks = (
        Staged.of(table.entry, scratch, length, keys),
        table.source.blocks(keys, 0, table.rows),
    )
    staged.write(pa.record_batch(list(map(to_arrow, block)), names=keys) for block in blocks)
    return replace(table, source=staged, shard_rows=length)


def to_arrow(values: Any) -> Any:
    """A column of a block as a plain Arrow array."""
    if isinstance(values, pa.Array):
        return values.dictionary_decode() if pa.types.is_dictionary(values.type) else values
    if values.dtype.kind in "SUTV":
        return pa.array(values.tolist())
    return pa.array(values.astype(values.dtype.newbyteorder("="), order="C"))


def _write_part(path: str, part: Any) -> None:
    import uuid

    import fsspec

    system, target = fsspec.url_to_fs(path)
    draft = f"{target}.{uuid.uuid4().hex}"
    try:
        system.makedirs(target.rpartition("/")[0], exist_ok=True)
        with system.open(draft, "wb") as stream, pa.ipc.new_file(stream, part.schema) as writer:
            writer.write_table(part)
        system.mv(draft, target)
    except OSError as error:
        raise InputError(
            fs.redact(f"copying it to {path} failed ({error}); check that the folder has room")
        ) from None
