"""What is known about an opened table, and what each format provides."""

import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from ebem_dist.settings.tables import TableReading
from ebem_dist.sources.listing.entry import Entry

NUMBERS, TEXT, EMPTY = "numbers", "text", "empty"


@dataclass(frozen=True, slots=True)
class Request:
    """What a format's opener is given."""

    entry: Entry
    scratch: str
    """A folder for copies. Every worker must see it, and it must outlive the table."""
    options: TableReading
    id_column: str | None = None

    @property
    def path(self) -> str:
        return self.entry.paths[0]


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
