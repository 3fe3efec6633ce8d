"""The formats that hold tables. To add one, write its opener and list it in FORMATS."""

from typing import NamedTuple


class TableFormat(NamedTuple):
    suffixes: tuple[str, ...]
    opener: str
    """A function from a `Request` to a `Table`, imported when first needed."""


_PLAIN = (".csv", ".tsv", ".txt", ".dat", ".data")
TEXT_FORMAT = TableFormat((*_PLAIN, *(f"{end}.gz" for end in _PLAIN)), "text.reader:open_text")
FORMATS = (
    TableFormat((".parquet", ".pq", ".parq"), "parquet:open_parquet"),
    TableFormat((".npy",), "arrays:open_npy"),
    TableFormat((".zarr",), "arrays:open_zarr"),
    TEXT_FORMAT,
)
POINT_SUFFIXES = tuple(suffix for known in FORMATS for suffix in known.suffixes)
UNREAD_SUFFIXES = (".xls", ".xlsx", ".ods", ".npz", ".zip", ".h5", ".feather", ".json")
