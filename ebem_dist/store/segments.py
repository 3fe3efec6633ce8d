"""Records as Parquet: the segments of the manifest.

A segment is complete in itself and named at random. It counts once the root lists it. Rows travel
as JSON lines, which any worker can make, and which Arrow turns into columns without Python.
"""

import uuid
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import MISSING, fields
from functools import cache, cached_property
from typing import Any

import msgspec
import numpy as np

from ebem_dist.arrays import Array
from ebem_dist.store.bundles import write_twice
from ebem_dist.store.folder import Damaged, Folder, checksum
from ebem_dist.store.records import Record

ROWS = 1 << 14
"""The most rows in a segment, all of which are parsed when one is wanted."""
_DEFAULTS = {
    item.name: None if item.default is MISSING else item.default for item in fields(Record)
}
_FREE_TEXT = ("name", "paths", "cause", "part")
# Parquet's text is UTF-8. A byte of a file name that is not gets a private-use character.
_ESCAPES = {0xDC80 + byte: 0x10FE80 + byte for byte in range(128)}
_UNESCAPES = {private: surrogate for surrogate, private in _ESCAPES.items()}


def to_lines(rows: Sequence[Record | dict[str, Any]]) -> bytes:
    """A dict may leave out the fields that have defaults."""
    try:
        return msgspec.json.Encoder().encode_lines(rows)
    except UnicodeEncodeError:
        plain = (
            row if isinstance(row, dict) else {n: getattr(row, n) for n in _DEFAULTS}
            for row in rows
        )
        escaped = [{name: _translated(v, _ESCAPES) for name, v in row.items()} for row in plain]
        return msgspec.json.Encoder().encode_lines(escaped)


def _translated(value: Any, table: dict[int, int]) -> Any:
    if isinstance(value, tuple):
        return tuple(_translated(item, table) for item in value)
    return value.translate(table) if isinstance(value, str) and not value.isascii() else value


class Segment:
    def __init__(self, data: bytes) -> None:
        self.data = data

    def __reduce__(self) -> tuple[Any, ...]:
        return Segment, (self.data,)

    @property
    def size(self) -> int:
        """Its number of rows."""
        return int(self._file().metadata.num_rows)

    def _file(self) -> Any:
        import pyarrow as pa
        from pyarrow import parquet

        return parquet.ParquetFile(pa.BufferReader(self.data))

    @classmethod
    def from_lines(cls, lines: bytes) -> list["Segment"]:
        if not lines:
            return []
        import pyarrow as pa
        from pyarrow import json

        one_block = json.ReadOptions(use_threads=False, block_size=len(lines) + 1)
        table = json.read_json(pa.BufferReader(lines), one_block, json.ParseOptions(_schema()))
        return list(cls.from_tables([table]))

    @classmethod
    def from_tables(cls, tables: Iterable[Any]) -> Iterator["Segment"]:
        """The rows of Arrow tables, in order, in full segments."""
        import pyarrow as pa
        from pyarrow import parquet

        def encoded(table: Any) -> "Segment":
            parquet.write_table(table, sink := pa.BufferOutputStream(), compression="zstd")
            return cls(sink.getvalue().to_pybytes())

        waiting = None
        for table in tables:
            waiting = table if waiting is None else pa.concat_tables([waiting, table])
            while len(waiting) >= ROWS:
                yield encoded(waiting[:ROWS])
                waiting = waiting[ROWS:]
        if waiting is not None and len(waiting):
            yield encoded(waiting)
        pa.default_memory_pool().release_unused()

    @classmethod
    def read(cls, folder: Folder) -> "Segment":
        data = folder.read("c.0")
        if data is None or not folder.url.endswith(checksum(data)):
            raise Damaged(f"{folder.url}/c.0", "is missing" if data is None else "is damaged")
        return cls(data)

    def write(self, store: Folder) -> str:
        """Returns its name, which ends in its checksum."""

        def write(folder: Folder) -> None:
            """As an array of bytes, so that the store stays pure Zarr."""
            folder.write("c.0", self.data)
            folder.declare_array([len(self.data)], [len(self.data)], np.dtype(np.uint8), plain=True)

        write_twice(
            store, f"manifest/{(name := f'{uuid.uuid4().hex[:16]}-{checksum(self.data)}')}", write
        )
        return name

    def table(self, names: Sequence[str] | None = None, rows: Array | None = None) -> Any:
        """These columns of these rows, which are distinct and in order."""
        import pyarrow as pa

        table = self._file().read(names, use_threads=False)
        if rows is None or len(rows) == len(table):
            return table
        # From a buffer, since pyarrow imports pandas to convert anything else, which takes 0.3 s.
        indices = pa.py_buffer(np.array(rows, np.int64))
        return table.take(pa.Array.from_buffers(pa.int64(), len(rows), [None, indices]))

    def columns(self, *names: str, rows: Array | None = None) -> list[list[Any]]:
        """Each field's values as a Record has them."""
        table, columns = self.table(list(dict.fromkeys(names)), rows), []
        for name in names:
            values, default = table[name].to_pylist(), _DEFAULTS[name]
            if name in _LISTS:
                values = [default if value is None else tuple(value) for value in values]
            elif default is not None and table[name].null_count:
                values = [default if value is None else value for value in values]
            if name in _FREE_TEXT and not _is_ascii(table[name]):
                values = [_translated(value, _UNESCAPES) for value in values]
            columns.append(values)
        return columns

    def sums(self, name: str, rows: Array) -> list[int]:
        """Of a field's lists of whole numbers in these rows, place by place."""
        lists = self.table([name], rows)[name].combine_chunks()
        starts = np.from_dlpack(lists.offsets)
        places = np.arange(starts[0], starts[-1]) - np.repeat(starts[:-1], np.diff(starts))
        sums = np.zeros(places.max(initial=-1) + 1, np.int64)
        np.add.at(sums, places, np.from_dlpack(lists.values)[starts[0] : starts[-1]])
        return list(sums.tolist())

    @cached_property
    def records(self) -> list[Record]:
        return list(map(Record, *self.columns(*_DEFAULTS)))

    def release(self) -> None:
        """Let go of its `records`. They are made again when they are wanted."""
        vars(self).pop("records", None)


_LISTS = ("paths", "shape", "counts", "spacing", "areas")


def _is_ascii(column: Any) -> bool:
    texts = (chunk.buffers()[-1] for chunk in column.chunks)
    return all(text is None or text.to_pybytes().isascii() for text in texts)


@cache
def _schema() -> Any:
    import pyarrow as pa

    whole, text, real = pa.int64(), pa.string(), pa.float64()
    types = {"offset": whole, "unexplained": whole, "components": whole}
    types |= {"crashed": pa.bool_(), "learnt": pa.bool_()}
    types |= dict(zip(_LISTS, map(pa.list_, (text, whole, whole, real, real)), strict=True))
    return pa.schema([(name, types.get(name, text)) for name in _DEFAULTS])
