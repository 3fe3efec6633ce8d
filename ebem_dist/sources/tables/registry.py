"""The formats that hold tables. To add one, write its opener and list it in FORMATS."""

import re
from typing import NamedTuple

from ebem_dist.errors import InputError


class TableFormat(NamedTuple):
    suffixes: tuple[str, ...]
    opener: str
    """A function from a `Request` to a `Table`, imported when first needed."""
    magic: bytes | None = None
    """A regular expression for a file's first bytes, which count for more than its name."""


_PLAIN = (".csv", ".tsv", ".txt", ".dat", ".data")
_PARQUET = (".parquet", ".pq", ".parq", ".parquet.gzip", ".parquet.gz", ".parquet.snappy")
TEXT_FORMAT = TableFormat((*_PLAIN, *(f"{end}.gz" for end in _PLAIN)), "text.reader:open_text")
ZARR_FORMAT = TableFormat((".zarr",), "arrays:open_zarr")
FORMATS = (
    TableFormat(_PARQUET, "parquet:open_parquet", rb"PAR1[\x00-\x08\x15]"),
    TableFormat((".npy",), "arrays:open_npy", rb"\x93NUMPY"),
    TableFormat((".fcs", ".lmd"), "fcs:open_fcs", rb"FCS\d\.\d {4}"),
    TableFormat((".las", ".laz"), "las:open_las", rb"LASF.{20}\x01"),
    TableFormat((".h5ad",), "h5ad:open_h5ad"),
    ZARR_FORMAT,
    TEXT_FORMAT,
)
POINT_SUFFIXES = tuple(suffix for known in FORMATS for suffix in known.suffixes)

_SAVE = "save the table as CSV or Parquet"
_WORKBOOK = rb"\xd0\xcf\x11\xe0|PK\x03\x04.*(\[Content_Types|opendocument)"
_ARCHIVE = rb"PK\x03\x04|BZh\d1AY|\xfd7zXZ|\x28\xb5\x2f\xfd"
_IMAGE = rb"\x89PNG|\xff\xd8\xff|II\*\x00|MM\x00\*"
_UNREAD = (
    (".xlsx .xlsm .xls .ods", _WORKBOOK, "a spreadsheet", "save its sheet as CSV"),
    (".npz", None, "an archive of NumPy arrays", "save one array with numpy.save"),
    (".mat", rb"MATLAB \d\.\d MAT", "a MATLAB file", "save the matrix with writematrix"),
    (".h5 .hdf5 .nc .loom", rb"\x89HDF|CDF[\x01\x02]", "HDF5 or NetCDF", f"{_SAVE}, or as .h5ad"),
    (".feather .arrow", rb"ARROW1\x00", "an Arrow (Feather) file", "save it as Parquet"),
    (".rds .rdata .rda", None, "an R data file", "save the table with write.csv"),
    (".sav .dta .sas7bdat", None, "a file of SPSS, Stata or SAS", _SAVE),
    (".pkl .pickle", rb"\x80[\x02-\x05]", "a Python pickle", _SAVE),
    (".json .jsonl .geojson .xml", None, "a JSON or XML document", _SAVE),
    (".db .sqlite .gpkg .shp .dbf", rb"SQLite format 3", "a database or map layer", _SAVE),
    (".ply .pcd .e57", rb"ply\r?\n|ASTM-E57", "a point cloud", "convert it to LAS with PDAL"),
    (".zip .tar .tgz .tar.gz .7z .bz2 .xz .zst", _ARCHIVE, "an archive", "unpack it"),
    (".png .jpg .jpeg .tif .tiff", _IMAGE, "an image", "use `ebem segment`"),
)
"""What people may bring in place of a table: suffixes, first bytes, what it is, and the remedy."""


def format_of(name: str, head: bytes) -> TableFormat:
    """The format of a file with this name and these first bytes. Any unknown one may be text."""
    name = name.lower()
    by_content = [f for f in FORMATS if f.magic and re.match(f.magic, head, re.DOTALL)]
    by_name = [f for f in FORMATS if name.endswith(f.suffixes) and f is not TEXT_FORMAT]
    if found := by_content + by_name:
        return found[0]
    for suffixes, magic, what, remedy in _UNREAD:
        if name.endswith(tuple(suffixes.split())) or (magic and re.match(magic, head, re.DOTALL)):
            raise InputError(f"it is {what}, which is not read as a table; {remedy}")
    return TEXT_FORMAT
