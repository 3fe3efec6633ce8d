"""Scratch copies of tables that cannot be read cheaply by range: one Arrow file to a shard."""

import hashlib
import io
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa

from ebem_dist import fs
from ebem_dist.errors import InputError
from ebem_dist.sources.tables.columns import is_read_as_text
from ebem_dist.sources.tables.sizes import block_length, shard_length, spans
from ebem_dist.sources.tables.table import EMPTY, NUMBERS, Request, Table


@dataclass(frozen=True, slots=True)
class Staged:
    request: Request
    part_rows: int

    def blocks(self, keys: Sequence[str], start: int, stop: int) -> Iterator[Sequence[Any]]:
        for first, last in spans(start, stop, self.part_rows):
            number, offset = divmod(first, self.part_rows)
            part = pa.ipc.open_file(fs.read_bytes(self._path(number))).read_all()
            rows = part.select(keys).slice(offset, last - first)
            yield from (batch.columns for batch in rows.to_batches(block_length(len(keys))))

    def write(self, batches: Iterable[Any]) -> int:
        """Store the record batches, and count their rows."""
        rows, pieces = 0, []
        for batch in batches:
            for first, last in spans(rows, rows + len(batch), self.part_rows):
                pieces.append(batch[first - rows : last - rows])
                if last % self.part_rows == 0:
                    self._write_part(first // self.part_rows, pieces)
                    pieces = []
            rows += len(batch)
        if pieces:
            self._write_part(rows // self.part_rows, pieces)
        pa.default_memory_pool().release_unused()
        return rows

    def _write_part(self, number: int, batches: list[Any]) -> None:
        sink = io.BytesIO()
        with pa.ipc.new_file(sink, batches[0].schema) as writer:
            writer.write_table(pa.Table.from_batches(batches))
        try:
            fs.write(self._path(number), sink.getvalue())
        except OSError as error:
            message = f"copying it to {self.request.scratch} failed ({error}); make room there"
            raise InputError(fs.redact(message)) from None

    def _path(self, number: int) -> str:
        """Only this version of this input, read with these options, has this path."""
        digest = hashlib.sha256(repr(self.request).encode()).hexdigest()[:20]
        return f"{self.request.scratch}/{digest}-{number}.arrow"


def in_shards(table: Table, request: Request) -> Table:
    """The table in shards: in place if these can hold whole units of decoding, or else a copy."""
    length = shard_length(sum(column.numeric for column in table.columns), table.shard_rows)
    if table.rows <= length or length % table.shard_rows == 0:
        return replace(table, shard_rows=length)
    wanted = (
        c
        for c in table.columns
        if c.kind in (NUMBERS, EMPTY) or c.index or is_read_as_text(c.name, request)
    )
    staged, keys = Staged(request, length), [column.key for column in wanted]
    blocks = table.source.blocks(keys, 0, table.rows)
    batches = (pa.record_batch(list(map(to_arrow, block)), names=keys) for block in blocks)
    if staged.write(batches) != table.rows:
        raise InputError(f"it declares {table.rows:,} rows but holds fewer; write or copy it again")
    return replace(table, source=staged, shard_rows=length)


def is_plain_number(stored: Any) -> bool:
    """Whether NumPy has this Arrow type too."""
    return bool(pa.types.is_floating(stored) or pa.types.is_integer(stored))


def to_arrow(values: Any) -> Any:
    """A column of a block as a plain Arrow array."""
    if isinstance(values, pa.Array):
        return values.dictionary_decode() if pa.types.is_dictionary(values.type) else values
    if values.dtype.kind in "SUTV":
        return pa.array(values.tolist())
    return pa.array(values.astype(values.dtype.newbyteorder("="), order="C"), from_pandas=True)
