"""Opening a table of any format, and reading a range of its rows."""

import pkgutil
import uuid
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ebem_dist import fs
from ebem_dist.arrays import Array
from ebem_dist.errors import InputError
from ebem_dist.sources.listing.entry import Entry
from ebem_dist.sources.tables.columns import (
    Selection,
    identifier_column,
    named_column,
    numeric_columns,
)
from ebem_dist.sources.tables.registry import ZARR_FORMAT, TableFormat, format_of
from ebem_dist.sources.tables.sizes import check_volume
from ebem_dist.sources.tables.staging import in_shards, is_plain_number, to_arrow
from ebem_dist.sources.tables.table import Column, Request, Table

_NO_CLASS = ("", "NA", "N/A", "#N/A", "<NA>", "NaN", "nan", "NULL", "null")
_JUDGED_ROWS = 1024
_JUDGED_PLACES = 16
_FEWEST_COUNTED = 4


def open_table(request: Request) -> Table:
    """Describe one file, first copying it if it cannot be read by range."""
    with fs.reporting(request.path):
        opener = pkgutil.resolve_name(f"{__package__}.{format_of_file(request.entry).opener}")
        table = opener(request)
        check_volume(table.rows * len(table.columns), request.entry.size)
        return _surveyed(in_shards(table, request))


def format_of_file(entry: Entry) -> TableFormat:
    if entry.name.lower().endswith(".zarr") or fs.is_folder(entry.paths[0]):
        return ZARR_FORMAT
    with fs.open_binary(entry.paths[0]) as stream:
        return format_of(entry.name, stream.read(128))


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
    """The id column as `read_cells` gives it, or None if there is none."""
    column = identifier_column(table, selection)
    return None if column is None else read_cells(table, column, start, stop)


def read_cells(table: Table, column: Column, start: int, stop: int) -> Any:
    """A column of ids or classes as an Arrow array: int64 if so stored, and otherwise text."""
    stop = min(stop, table.rows)
    with fs.reporting(table.entry.paths[0]):
        blocks = table.source.blocks([column.text_key or column.key], start, stop)
        parts = [to_arrow(block[0]) for block in blocks]
    _check_length(sum(map(len, parts)), stop - start)
    stored = parts[0].type
    if column.written_as_integers or (pa.types.is_integer(stored) and stored != pa.uint64()):
        return pa.concat_arrays([part.cast(pa.int64()) for part in parts])
    return pa.concat_arrays([_as_text(part) for part in parts])


def read_classes(table: Table, name: str, start: int, stop: int) -> Any:
    """A column of known classes as Arrow text, with null for a blank and with 2.0 as "2"."""
    cells = read_cells(table, named_column(table, name), start, stop).cast(pa.large_string())
    cells = pc.replace_substring_regex(pc.utf8_trim_whitespace(cells), r"^(-?\d+)\.0*$", r"\1")
    return pc.if_else(pc.is_in(cells, pa.array(_NO_CLASS, cells.type)), None, cells)


def _as_text(cells: Any) -> Any:
    if isinstance(cells.type, pa.UuidType) or cells.type == pa.binary(16):
        cells = getattr(cells, "storage", cells)
        return pa.array(
            [raw and str(uuid.UUID(bytes=raw)) for raw in cells.to_pylist()], pa.large_string()
        )
    with suppress(pa.ArrowException):
        return cells.cast(pa.large_string())
    items = (item.hex() if isinstance(item, bytes) else item for item in cells.to_pylist())
    return pa.array([None if item is None else str(item) for item in items], pa.large_string())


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
        column = column if is_plain_number(column.type) else column.cast(pa.float64())
        column = column.to_numpy(zero_copy_only=False)
    return np.asarray(column)


def _check_length(found: int, expected: int) -> None:
    if found != expected:
        raise InputError("it has lost rows since it was opened; run again once it is written")


def _surveyed(table: Table) -> Table:
    """Note from a few rows which numeric columns are whole, count the rows, or are mostly empty."""
    keys = [column.key for column in table.columns if column.numeric]
    if not keys:
        return table
    head = _peek(table, keys, 0, min(table.rows, _JUDGED_ROWS))
    filled = _filled_shares(table, head)
    with np.errstate(invalid="ignore"):
        whole = {key for key in keys if not np.any(np.mod(head[key], 1) > 0)}
        rising = [key for key in keys if key in whole and np.all(np.diff(head[key]) == 1)]
    counters = set()
    if rising and table.rows >= _FEWEST_COUNTED:
        last = _peek(table, rising, table.rows - 1, table.rows)
        counters = {key for key in rising if last[key][0] - head[key][0] == table.rows - 1}
    columns = (
        replace(
            c,
            whole=c.key in whole,
            consecutive=c.key in counters,
            filled=min(c.filled, filled.get(c.key, 1)),
        )
        for c in table.columns
    )
    return replace(table, columns=tuple(columns))


def _filled_shares(table: Table, head: dict[str, Array]) -> dict[str, float]:
    """For columns that begin with gaps and have not been counted: from rows all over the file."""
    uncounted = {
        column.key for column in table.columns if column.filled == 1 and not column.problem
    }
    if not (keys := [key for key in head if key in uncounted and np.isnan(head[key]).mean() > 0.5]):
        return {}
    starts = range(0, table.rows, max(_JUDGED_ROWS, table.rows // _JUDGED_PLACES))
    samples = [_peek(table, keys, at, min(table.rows, at + _JUDGED_ROWS)) for at in starts]
    return {key: 1 - np.isnan(np.concatenate([one[key] for one in samples])).mean() for key in keys}


def _peek(table: Table, keys: list[str], start: int, stop: int) -> dict[str, Array]:
    """A few rows of each column, in 64 bits so that differences cannot overflow."""
    parts = zip(*table.source.blocks(keys, start, stop), strict=True)
    columns = (np.concatenate([_to_numpy(block) for block in part]) for part in parts)
    return {
        key: values.astype(np.float64 if values.dtype.kind == "f" else np.int64)
        for key, values in zip(keys, columns, strict=True)
    }
