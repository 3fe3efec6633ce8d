"""A store's results as ordinary files."""

FORMATS = ("png", "tiff", "overlay", "mean", "csv", "parquet")
