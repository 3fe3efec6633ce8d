"""What is known about an opened table, and what each format provides."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from ebem_dist.arrays import Array
from ebem_dist.errors import InputError, UsageError
from ebem_dist.sources.listing.entry import Entry

MAX_FEATURES = 1024
MAX_COLUMNS = 4096
NUMBERS, TEXT, EMPTY = "numbers", "text", "empty"

_SHARD_VALUES = 1 << 22
_SHARD_ROWS = 1 << 20
_BLOCK_VALUES = 1 << 18
_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " ", "whitespace": " "}


@dataclass(frozen=True, slots=True)
class TextOptions:
    """How to read a text table. Whatever is None is worked out from the file."""

    separator: str | None = None
    """One character, "tab", or "space" for any run of spaces and tabs."""
    decimal: str | None = None
    header: bool | None = None
    skip_rows: int | None = None
    """Lines to drop from the top, blank lines and comments included."""
    encoding: str | None = None

    def __post_init__(self) -> None:
        mark = self.delimiter
        if mark is not None and (len(mark) != 1 or not mark.isascii() or mark in '"\r\n'):
            raise UsageError(f"--separator is {mark!r}; give one ASCII character, tab or space")
        if self.decimal not in (None, ".", ","):
            raise UsageError(f"--decimal is {self.decimal!r}; give '.' or ','")
        if (self.skip_rows or 0) < 0:
            raise UsageError("--skip-rows is negative; give the number of lines above the table")
        try:
            "".encode(self.encoding or "utf-8")
        except LookupError:
            raise UsageError(
                f"--encoding {self.encoding} is unknown; give a name such as cp1252 or utf-16"
            ) from None

    @property
    def delimiter(self) -> str | None:
        return _SEPARATOR_NAMES.get(self.separator or "", self.separator)


@dataclass(frozen=True, slots=True)
class Column:
    name: str
    key: str
    """What the table's source calls the column."""
    kind: str
    """NUMBERS, or what it holds instead, in words for the user."""
    single: bool = False
    """Whether float32 holds every value of its type."""
    index: bool = False
    """Whether the file marks it as a data frame's index."""
    whole: bool = False
    """Whether the leading rows hold only whole numbers."""
    consecutive: bool = False
    """Whether it counts up by one from row to row."""
    problem: str | None = None
    """Why a mostly numeric column cannot be used."""

    @property
    def numeric(self) -> bool:
        return self.kind == NUMBERS


class Source(Protocol):
    """Where a table's rows are. Holds paths, never open files."""

    def numbers(self, keys: Sequence[str], start: int, stop: int) -> Iterator[Sequence[Array]]:
        """Successive blocks of rows, each as one 1-D array for each key."""

    def cells(self, key: str, start: int, stop: int) -> Any:
        """One column exactly as stored, as a pyarrow array."""


@dataclass(frozen=True, slots=True)
class Table:
    entry: Entry
    rows: int
    columns: tuple[Column, ...]
    shard_rows: int
    """The length of the pieces in which this file is cheapest to read."""
    source: Source


@dataclass(frozen=True, slots=True)
class Selection:
    """The part that each column plays."""

    features: tuple[str, ...]
    weight: str | None = None
    identifier: str | None = None
    passed_over: dict[str, str] = field(default_factory=dict)
    """The reason for each column that was left out without being asked."""
    needs_identifier: bool = False
    """Whether the user named the identifier, so that every file must have it."""


def shard_length(width: int, unit: int = 1) -> int:
    """Rows in a piece of a table with this many numeric columns, in whole units if they fit."""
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
