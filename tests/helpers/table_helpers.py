"""Opening a generated file as the pipeline does."""

from ebem_dist.settings.tables import TableReading
from ebem_dist.sources.listing.search import find
from ebem_dist.sources.tables.columns import choose_columns, identifier_column, numeric_columns
from ebem_dist.sources.tables.reading import open_table, read_rows
from ebem_dist.sources.tables.registry import POINT_SUFFIXES
from ebem_dist.sources.tables.table import Request


def opened(path, options=None, scratch=None, **more):
    (entry,) = find([str(path)], POINT_SUFFIXES)
    return open_table(
        Request(entry, scratch or f"{path}.scratch", options or TableReading(), **more)
    )


def check_table(table, selection):
    numeric_columns(table, selection)
    identifier_column(table, selection)


def load(path, options=None):
    table = opened(path, options)
    selection = choose_columns([table])
    return selection, read_rows(table, selection, 0, table.rows)[0]
