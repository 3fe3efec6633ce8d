"""Running on Dask: clusters, shards, reductions, retries and progress."""
