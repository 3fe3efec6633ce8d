"""A store's results as ordinary files. To add a format, write a new file and a line in EXPORTS."""

from typing import NamedTuple


class ExportFormat(NamedTuple):
    name: str
    kinds: str
    """The stores that it suits: "images", "points" or "images points"."""
    writer: str
    """As module:function in this package, imported on first use: `run.Export` -> the files."""
    summary: str
    """Its line in `ebem export --help`."""


EXPORTS = (
    ExportFormat("png", "images", "images:write", "indexed images whose values are the label numbers"),
    ExportFormat("tiff", "images", "images:write", "the same, with the input's place or pixel size"),
    ExportFormat("overlay", "images", "images:write", "the labels' colours over the original"),
    ExportFormat("mean", "images", "images:write", "each label in its mean colour"),
    ExportFormat("csv", "images points", "run:write_table", "areas by label, or each row's label"),
    ExportFormat("parquet", "images points", "run:write_table", "the same table"),
)  # fmt: skip
FORMATS = {format.name: format for format in EXPORTS}
