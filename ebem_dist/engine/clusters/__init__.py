"""Starting or joining a Dask cluster."""
