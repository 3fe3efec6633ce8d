"""What is known about an opened table, and what each format provides."""

import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from ebem_dist.settings import Settings
from ebem_dist.settings.tables import TableReading
from ebem_dist.sources.listing.entry import Entry

NUMBERS, TEXT, EMPTY, NESTED = "numbers", "text", "empty", "nested values"


@dataclass(frozen=True, slots=True)
class Request:
    """What a format's opener is given."""

    entry: Entry
    scratch: str
    """A folder for copies. Every worker must see it, and it must outlive the table."""
    options: TableReading
    id_column: str | None = None
    variable: str | None = None
    """The matrix, array or data set to read, in a file that holds several."""

    @classmethod
    def of(cls, entry: Entry, scratch: str, settings: Settings) -> "Request":
        id_column, variable = settings.labelling.id_column, settings.images.variable
        return cls(entry, scratch, settings.tables, id_column, variable)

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
    filled: float = 1.0
    """The share of its rows that have a value, which may be an estimate."""
    aside: str | None = None
    """Why its format does not count it as a feature, unless it is asked for."""
    aliases: tuple[str, ...] = ()
    """Other names for it, such as a cytometer's detector."""
    group: str | None = None
    """The list column or matrix that it is one element of."""
    transform: str | None = None
    """The value of --transform that suits it, if its format knows."""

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
    notes: tuple[str, ...] = ()
    """What the user should know of how it is read."""
    basis: str = ""
    """Names the axes of an embedding. Tables on different axes cannot share a model."""


def fold(name: str) -> str:
    """A column's name without the differences that people do not mean."""
    return unicodedata.normalize("NFC", name).strip().casefold()
