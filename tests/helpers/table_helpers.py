"""Opening a generated file as the pipeline does."""

from ebem_dist.sources.listing.search import find
from ebem_dist.sources.tables.reading import TextOptions, choose_columns, open_table, read_rows
from ebem_dist.sources.tables.registry import POINT_SUFFIXES


def opened(path, options=None, scratch=None):
    (entry,) = find([str(path)], POINT_SUFFIXES)
    return open_table(entry, scratch or f"{path}.scratch", options or TextOptions(as_written=()))


def load(path, options=None):
    table = opened(path, options)
    selection = choose_columns([table])
    return selection, read_rows(table, selection, 0, table.rows)[0]
