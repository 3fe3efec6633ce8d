"""The limits on a table, and the sizes of the pieces in which it is read."""

from collections.abc import Iterator

from ebem_dist.errors import InputError

MAX_FEATURES = 1024
MAX_COLUMNS = 4096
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
        raise InputError("it holds no rows of data; write it again or leave it out")
