"""Point sets in Parquet, NumPy, Zarr and text files, read a range of rows at a time."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ebem_dist.arrays import Array
from ebem_dist.errors import InputError
from ebem_dist.fs import reporting
from ebem_dist.sources.listing.entry import Entry
from ebem_dist.sources.tables.choosing import (
    check_table,
    choose_columns,
    identifier_column,
    numeric_columns,
)
from ebem_dist.sources.tables.records import MAX_FEATURES, Column, Selection, Table, TextOptions

__all__ = [
    "MAX_FEATURES",
    "Column",
    "Selection",
    "Table",
    "TextOptions",
    "check_table",
    "choose_columns",
    "open_table",
    "read_identifiers",
    "read_rows",
]


def open_table(entry: Entry, scratch: str, text: TextOptions | None = None) -> Table:
    """Describe one file, first copying it below `scratch` if it cannot be read in pieces.

    Every worker must see `scratch`, and it must outlive the table.
    """
    from ebem_dist.sources.tables.opening import open_any

    with reporting(entry.paths[0]):
        return open_any(entry, scratch, text or TextOptions())


def read_rows(
    table: Table, selection: Selection, start: int, stop: int
) -> tuple[Array, Array | None]:
    """C-contiguous values (n, d) and weights (n,) or None, with NaN for whatever is missing.

    Values are float32 where the stored types lose nothing by it, and otherwise float64.
    """
    columns = numeric_columns(table, selection)
    stop = min(stop, table.rows)
    rows, width = max(0, stop - start), len(selection.features)
    is_single = all(column.single for column in columns[:width])
    values = np.empty((rows, width), np.float32 if is_single else np.float64)
    weights = None if selection.weight is None else np.empty(rows)
    targets = [*values.T] if weights is None else [*values.T, weights]
    with reporting(table.entry.paths[0]):
        _fill(targets, table, [column.key for column in columns], start)
    if weights is not None:
        _check_weights(weights, columns[-1].name, start)
    return values, weights


def read_identifiers(table: Table, selection: Selection, start: int, stop: int) -> Any | None:
    """The id column as a pyarrow array, exactly as stored, or None if there is none."""
    column = identifier_column(table, selection)
    if column is None:
        return None
    stop = min(stop, table.rows)
    with reporting(table.entry.paths[0]):
        if start >= stop:
            return table.source.cells(column.key, 0, 1)[:0]
        cells = table.source.cells(column.key, start, stop)
    _check_length(len(cells), stop - start)
    return cells


def _fill(targets: Sequence[Array], table: Table, keys: Sequence[str], start: int) -> None:
    at, rows = 0, len(targets[0])
    for block in table.source.numbers(keys, start, start + rows) if rows else ():
        for target, column in zip(targets, block, strict=True):
            target[at : at + len(column)] = column
        at += len(block[0])
    _check_length(at, rows)


def _check_length(found: int, expected: int) -> None:
    if found != expected:
        raise InputError("it has lost rows since it was opened; run again once it is written")


def _check_weights(weights: Array, name: str, start: int) -> None:
    bad = np.flatnonzero((weights < 0) | (weights == np.inf))
    if len(bad):
        raise InputError(
            f"row {start + bad[0] + 1:,} of the data has weight {weights[bad[0]]:g} in column "
            f"{name!r}; weights must be finite and not negative, so correct it or choose "
            "another --weight-column"
        )
