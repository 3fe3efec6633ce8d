"""From an entry to a table, whatever its format."""

from dataclasses import replace

import numpy as np

from ebem_dist import fs
from ebem_dist.arrays import Array
from ebem_dist.errors import InputError
from ebem_dist.sources.listing.entry import Entry
from ebem_dist.sources.tables import arrays, parquet, text
from ebem_dist.sources.tables.records import Column, Table, TextOptions, check_shape, shard_length
from ebem_dist.sources.tables.staging import Staged, stem_for

_JUDGED_ROWS = 1024
_FEWEST_COUNTED = 4


def open_any(entry: Entry, scratch: str, options: TextOptions) -> Table:
    name, path = entry.name.lower(), entry.paths[0]
    node = fs.look_up(path)
    if name.endswith(".zarr") or (node is not None and node.is_folder):
        array = arrays.open_zarr(path)
        table = _in_pieces(
            entry, scratch, array, array.describe(), array.shape[0], array.chunk_rows
        )
    elif name.endswith((".parquet", ".pq", ".parq")):
        table = _open_parquet(entry, scratch)
    elif name.endswith(".npy"):
        file = arrays.open_npy(path, entry.size)
        table = _in_pieces(entry, scratch, file, file.describe(), file.shape[0], 1)
    elif name.endswith((".xls", ".xlsx", ".ods", ".npz", ".zip", ".h5", ".feather", ".json")):
        raise InputError("this format is not read; save it as Parquet, CSV, .npy or Zarr")
    else:
        table = text.convert(entry, scratch, options)
    return _mark_counters(table)


def _open_parquet(entry: Entry, scratch: str) -> Table:
    with parquet.open_parquet(entry.paths[0]) as file:
        check_shape(file.metadata.num_rows, len(file.schema_arrow))
        columns, sizes = parquet.describe(file), parquet.group_sizes(file)
    largest = max(sizes)
    is_regular = all(size == largest for size in sizes[:-1])
    unit: int | None = largest
    if not is_regular:
        # A group that straddles two pieces is decoded twice, which is cheap only if it is small.
        length = shard_length(sum(column.numeric for column in columns))
        unit = 1 if 4 * largest <= length or sum(sizes) <= length else None
    source = parquet.ParquetSource(entry.paths[0])
    return _in_pieces(entry, scratch, source, columns, sum(sizes), unit)


def _in_pieces(
    entry: Entry,
    scratch: str,
    source: parquet.ParquetSource | arrays.ArraySource,
    columns: tuple[Column, ...],
    rows: int,
    unit: int | None,
) -> Table:
    """Read in place if pieces can be made of whole units of decoding, and otherwise from a copy."""
    length = shard_length(sum(column.numeric for column in columns), unit or 1)
    if rows <= length or (unit and length % unit == 0):
        return Table(entry, rows, columns, length, source)
    staged = Staged(stem_for(entry, scratch), length)
    staged.write(source.batches([column.key for column in columns], 0, rows))
    return Table(entry, rows, columns, length, staged)


def _mark_counters(table: Table) -> Table:
    """Judge each numeric column by its leading rows and, if they count up, by its last."""
    keys = [column.key for column in table.columns if column.numeric]
    if not keys:
        return table
    head = _peek(table, keys, 0, min(table.rows, _JUDGED_ROWS))
    with np.errstate(invalid="ignore"):
        whole = {key for key in keys if not np.any(np.mod(head[key], 1) > 0)}
        rising = [key for key in keys if key in whole and np.all(np.diff(head[key]) == 1)]
    counters = set()
    if rising and table.rows >= _FEWEST_COUNTED:
        last = _peek(table, rising, table.rows - 1, table.rows)
        counters = {key for key in rising if last[key][0] - head[key][0] == table.rows - 1}
    columns = (
        replace(c, whole=c.key in whole, consecutive=c.key in counters) for c in table.columns
    )
    return replace(table, columns=tuple(columns))


def _peek(table: Table, keys: list[str], start: int, stop: int) -> dict[str, Array]:
    parts = zip(*table.source.numbers(keys, start, stop), strict=True)
    return {key: _widen(np.concatenate(part)) for key, part in zip(keys, parts, strict=True)}


def _widen(values: Array) -> Array:
    return values.astype(np.float64 if values.dtype.kind == "f" else np.int64)
