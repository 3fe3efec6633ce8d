"""The manifest: a log of records in Parquet segments, in which each input's latest record counts.

A segment is complete in itself and named at random, so any process can write one. It counts once
the root lists it.
"""

import uuid
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import fields, replace
from functools import cache
from typing import Any

import msgspec
import numpy as np

from ebem_dist.store.bundles import write_twice
from ebem_dist.store.folder import Damaged, Folder, checksum
from ebem_dist.store.records import Record

_ROWS = 1 << 16
"""The most records in a segment, which bounds the memory that reading one takes."""
# Parquet's text is UTF-8. A byte of a file name that is not gets a private-use character.
_ESCAPES = {0xDC80 + byte: 0x10FE80 + byte for byte in range(128)}
_UNESCAPES = {private: surrogate for surrogate, private in _ESCAPES.items()}


class Manifest:
    def __init__(self, rows: Iterable[Record] = ()) -> None:
        self.records: dict[str, Record] = {}
        self.earlier: dict[str, list[Record]] = {}
        """Each input's superseded results, oldest first."""
        self.apply(rows)

    def apply(self, rows: Iterable[Record]) -> None:
        for row in rows:
            old = self.records.get(row.name)
            if row.status == "forgotten":
                self.records.pop(row.name, None)
                self.earlier.pop(row.name, None)
                continue
            if old is not None and old.location:
                if row.status in ("pending", "failed") and (row.location, row.fingerprint) == (
                    None,
                    old.fingerprint,
                ):
                    # The file is as it was, so its result stands although this attempt made none.
                    row = replace(
                        old,
                        status=row.status,
                        cause=row.cause,
                        crashed=row.crashed,
                        paths=row.paths,
                    )
                elif (row.folder, row.location) != (old.folder, old.location):
                    self.earlier.setdefault(row.name, []).append(old)
            self.records[row.name] = row

    def result(self, name: str) -> Record | None:
        """An input's latest result, even if the file has changed since and has no new one yet."""
        record = self.records.get(name)
        if record is None or record.location or record.status in ("empty", "skipped"):
            return record if record and record.location else None
        return next(reversed(self.earlier.get(name, ())), None)

    def rows(self, superseded: bool = True) -> Iterator[Record]:
        """The fewest rows that say the same, or the same of what is not superseded."""
        for name, record in self.records.items():
            if superseded:
                yield from self.earlier.get(name, ())
            elif (result := self.result(name)) and result is not record:
                yield result
            yield record


def write_segments(store: Folder, rows: Sequence[Record]) -> list[str]:
    """Returns their names, each of which ends in its checksum."""
    return [_write_segment(store, rows[at : at + _ROWS]) for at in range(0, len(rows), _ROWS)]


def _write_segment(store: Folder, rows: Sequence[Record]) -> str:
    import pyarrow as pa
    from pyarrow import json, parquet

    try:
        lines = msgspec.json.Encoder().encode_lines(rows)
    except UnicodeEncodeError:
        lines = msgspec.json.Encoder().encode_lines([_translated(row, _ESCAPES) for row in rows])
    # By way of JSON, since pyarrow imports pandas to convert a list, which takes 0.3 s.
    one_block = json.ReadOptions(use_threads=False, block_size=len(lines) + 1)
    table = json.read_json(pa.BufferReader(lines), one_block, json.ParseOptions(_schema()))
    parquet.write_table(table, sink := pa.BufferOutputStream(), compression="zstd")
    data = sink.getvalue().to_pybytes()
    name = f"{uuid.uuid4().hex[:16]}-{checksum(data)}"

    def write(folder: Folder) -> None:
        """As an array of bytes, so that the store stays pure Zarr."""
        folder.write("c.0", data)
        folder.declare_array([len(data)], [len(data)], np.dtype(np.uint8), plain=True)

    write_twice(store, f"manifest/{name}", write)
    return name


def segment_bytes(folder: Folder) -> bytes:
    data = folder.read("c.0")
    if data is None or not folder.url.endswith(checksum(data)):
        raise Damaged(f"{folder.url}/c.0", "is missing" if data is None else "is damaged")
    return data


def parse_segment(data: bytes) -> list[Record]:
    import pyarrow as pa
    from pyarrow import parquet

    table = parquet.ParquetFile(pa.BufferReader(data)).read(use_threads=False)
    rows = msgspec.convert(table.to_pylist(), list[Record])
    return [row if _is_ascii(row) else _translated(row, _UNESCAPES) for row in rows]


@cache
def _schema() -> Any:
    import pyarrow as pa

    whole, text = pa.int64(), pa.string()
    types = {"offset": whole, "unexplained": whole, "components": whole, "crashed": pa.bool_()}
    types |= {"shape": pa.list_(whole), "counts": pa.list_(whole), "paths": pa.list_(text)}
    types["spacing"] = types["areas"] = pa.list_(pa.float64())
    return pa.schema([(item.name, types.get(item.name, text)) for item in fields(Record)])


def _is_ascii(row: Record) -> bool:
    return row.name.isascii() and all(map(str.isascii, row.paths)) and not (row.cause or row.part)


def _translated(row: Record, table: dict[int, int]) -> Record:
    return replace(
        row,
        name=row.name.translate(table),
        paths=tuple(path.translate(table) for path in row.paths),
        cause=row.cause and row.cause.translate(table),
        part=row.part.translate(table),
    )
