"""What is known about an opened table, and what each format provides."""

import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from ebem_dist.errors import UsageError
from ebem_dist.sources.listing.entry import Entry

NUMBERS, TEXT, EMPTY = "numbers", "text", "empty"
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
    as_written: tuple[str, ...] | None = None
    """Columns to keep as text too, because they will be read as ids. None keeps all."""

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
    text_key: str | None = None
    """Where the source keeps the cells as they were written, if `key` gives them as numbers."""
    written_as_integers: bool = False
    """Whether that text loses nothing as int64."""
    fits_float32: bool = False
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

    def blocks(self, keys: Sequence[str], start: int, stop: int) -> Iterator[Sequence[Any]]:
        """Successive blocks of those rows, each as a 1-D NumPy or Arrow array for each key."""


@dataclass(frozen=True, slots=True)
class Table:
    entry: Entry
    rows: int
    columns: tuple[Column, ...]
    source: Source
    shard_rows: int = 1
    """The rows that one task reads. An opener gives those that its format decodes at a time."""


def fold(name: str) -> str:
    """A column's name without the differences that people do not mean."""
    return unicodedata.normalize("NFC", name).strip().casefold()
