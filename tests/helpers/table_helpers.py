"""Opening a generated file as the pipeline does."""

from ebem_dist.sources.listing.search import POINT_SUFFIXES, find
from ebem_dist.sources.tables.reading import choose_columns, open_table, read_rows


def opened(path, options=None, scratch=None):
    (entry,) = find([str(path)], POINT_SUFFIXES)
    return open_table(entry, scratch or f"{path}.scratch", options)


def load(path, options=None):
    table = opened(path, options)
    selection = choose_columns([table])
    return selection, read_rows(table, selection, 0, table.rows)[0]
