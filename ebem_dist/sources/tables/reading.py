"""Opening a table of any format, and reading a range of its rows."""

import pkgutil
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from ebem_dist import fs
from ebem_dist.arrays import Array
from ebem_dist.errors import InputError
from ebem_dist.sources.tables.columns import Selection, identifier_column, numeric_columns
from ebem_dist.sources.tables.registry import FORMATS, TEXT_FORMAT, UNREAD_SUFFIXES
from ebem_dist.sources.tables.staging import in_shards, to_arrow
from ebem_dist.sources.tables.table import Request, Table

_JUDGED_ROWS = 1024
_FEWEST_COUNTED = 4


def open_table(request: Request) -> Table:
    """Describe one file, first copying it if it cannot be read by range."""
    name = ".zarr" if fs.is_folder(request.path) else request.entry.name.lower()
    if name.endswith(UNREAD_SUFFIXES):
        raise InputError("this format is not read; save it as Parquet, CSV, .npy or Zarr")
    found = next((known for known in FORMATS if name.endswith(known.suffixes)), TEXT_FORMAT)
    opener = pkgutil.resolve_name(f"{__package__}.{found.opener}")
    with fs.reporting(request.path):
        return _mark_counters(in_shards(opener(request), request))


def read_rows(
    table: Table, selection: Selection, start: int, stop: int
) -> tuple[Array, Array | None]:
    """C-contiguous values (n, d) and weights (n,) or None, with NaN for whatever is missing.

    Values are float32 where the stored types lose nothing by it, and otherwise float64.
    """
    columns = numeric_columns(table, selection)
    rows, width = max(0, min(stop, table.rows) - start), len(selection.features)
    fit_float32 = all(column.fits_float32 for column in columns[:width])
    values = np.empty((rows, width), np.float32 if fit_float32 else np.float64)
    weights = None if selection.weight is None else np.empty(rows)
    targets = [*values.T] if weights is None else [*values.T, weights]
    with fs.reporting(table.entry.paths[0]):
        _fill(targets, table, [column.key for column in columns], start)
    if weights is not None and len(bad := np.flatnonzero((weights < 0) | (weights == np.inf))):
        raise InputError(
            f"row {start + bad[0] + 1:,} of the data has weight {weights[bad[0]]:g} in column "
            f"{columns[-1].name!r}; weights must be finite and not negative, so correct it or "
            "choose another --weight-column"
        )
    return values, weights


def read_identifiers(table: Table, selection: Selection, start: int, stop: int) -> Any | None:
    """The id column as an Arrow array, exactly as stored, or None if there is none."""
    column = identifier_column(table, selection)
    if column is None:
        return None
    stop = min(stop, table.rows)
    with fs.reporting(table.entry.paths[0]):
        blocks = table.source.blocks([column.text_key or column.key], start, stop)
        parts = [to_arrow(block[0]) for block in blocks]
    _check_length(sum(map(len, parts)), stop - start)
    cells = pa.concat_arrays(parts)
    return cells.cast(pa.int64()) if column.written_as_integers else cells


def _fill(targets: Sequence[Array], table: Table, keys: Sequence[str], start: int) -> None:
    at, rows = 0, len(targets[0])
    for block in table.source.blocks(keys, start, start + rows) if rows else ():
        for target, column in zip(targets, block, strict=True):
            target[at : at + len(column)] = _to_numpy(column)
        at += len(block[0])
    _check_length(at, rows)


def _to_numpy(column: Any) -> Array:
    """A view where nothing is missing, and otherwise floats with NaN."""
    if isinstance(column, pa.Array):
        is_plain = pa.types.is_floating(column.type) or pa.types.is_integer(column.type)
        column = (column if is_plain else column.cast(pa.float64())).to_numpy(zero_copy_only=False)
    return np.asarray(column)


def _check_length(found: int, expected: int) -> None:
    if found != expected:
        raise InputError("it has lost rows since it was opened; run again once it is written")


def _mark_counters(table: Table) -> Table:
    """Note which numeric columns begin with whole numbers, and which of those count the rows."""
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
    """A few rows of each column, in 64 bits so that differences cannot overflow."""
    parts = zip(*table.source.blocks(keys, start, stop), strict=True)
    columns = (np.concatenate([_to_numpy(block) for block in part]) for part in parts)
    return {
        key: values.astype(np.float64 if values.dtype.kind == "f" else np.int64)
        for key, values in zip(keys, columns, strict=True)
    }
