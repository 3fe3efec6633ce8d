"""Pictures, pages and exports of a stored result."""

FORMATS = ("png", "tiff", "overlay", "mean", "csv", "parquet")
