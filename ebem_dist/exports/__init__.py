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
    ExportFormat("netcdf", "images", "netcdf:write", "labels with the input's coordinates"),
    ExportFormat("nifti", "images", "nifti:write", "labels with the input's affine"),
    ExportFormat("csv", "images points", "tables:write", "areas by label, or each row's label"),
    ExportFormat("parquet", "images points", "tables:write", "the same table"),
    ExportFormat("fcs", "points", "points.fcs:write", "each FCS file with a label channel"),
    ExportFormat("las", "points", "points.las:write", "each point cloud with a label dimension"),
    ExportFormat("summary", "images points", "measurements.summary:write", "each class's size and medians"),
    ExportFormat("objects", "images", "measurements.objects:write", "a row for each connected object"),
    ExportFormat("geojson", "images", "measurements.outlines:write", "objects' outlines, for QGIS or QuPath"),
    ExportFormat("instances", "images", "measurements.instances:write", "TIFFs of the objects' numbers"),
)  # fmt: skip
FORMATS = {format.name: format for format in EXPORTS}
