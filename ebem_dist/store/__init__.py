"""The Zarr result format, which is written and read here only."""
