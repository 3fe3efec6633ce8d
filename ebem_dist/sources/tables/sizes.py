"""The limits on a table, and the sizes of the pieces in which it is read."""

from collections.abc import Iterator

from ebem_dist.errors import InputError, InputSkipped

MAX_FEATURES = 2048
MAX_COLUMNS = 4096
MAX_VALUES = 10**12
_MOST_VALUES_A_BYTE = 1000
"""Measurements never compress so well: such a file is mostly unwritten, or its header is wrong."""
_ALWAYS_READ = 1 << 24
_SHARD_VALUES = 1 << 22
_SHARD_ROWS = 1 << 20
_BLOCK_VALUES = 1 << 18


def shard_length(width: int, unit: int = 1) -> int:
    """Rows in a shard of `width` numeric columns: a multiple of `unit`, unless that is too many."""
    target = min(_SHARD_ROWS, _SHARD_VALUES // max(width, 1))
    return target if unit > 2 * target else unit * max(1, target // unit)


def block_length(width: int) -> int:
    """Rows to move at a time: few enough to stay in cache while columns become rows."""
    return max(2048, _BLOCK_VALUES // max(width, 1))


def spans(start: int, stop: int, step: int) -> Iterator[tuple[int, int]]:
    """Cut a range of rows at the multiples of step."""
    while start < stop:
        end = min(stop, (start // step + 1) * step)
        yield start, end
        start = end


def check_shape(rows: int, width: int) -> None:
    if width > MAX_COLUMNS:
        raise InputError(
            f"it has {width:,} columns and the limit is {MAX_COLUMNS:,}; "
            "if each column is a point, transpose it, and otherwise keep fewer columns"
        )
    if not rows or not width:
        raise InputSkipped("it holds no rows of data")


def check_volume(values: int, size: int) -> None:
    """Refuse a declared number of values that is past the limit, or that `size` bytes cannot hold."""
    if values > MAX_VALUES:
        raise InputError(
            f"it declares {values:,} values and the limit for one file is {MAX_VALUES:,}; "
            "write it again if it is damaged, and otherwise split it"
        )
    if values > max(_ALWAYS_READ, _MOST_VALUES_A_BYTE * size):
        raise InputError(
            f"it declares {values:,} values in only {size:,} bytes, and the limit is "
            f"{_MOST_VALUES_A_BYTE:,} values a byte; check that it was written in full"
        )
