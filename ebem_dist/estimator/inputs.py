"""NumPy, pandas, xarray and Dask inputs as sources of rows."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ebem_dist.arrays import Array
from ebem_dist.errors import InputError
from ebem_dist.growth.fitting import RowSource
from ebem_dist.mixture.devices import on_host


def unwrapped(x: Any) -> Any:
    """The NumPy or Dask array inside an xarray DataArray, or a tensor's values; else x itself."""
    return x.data if hasattr(x, "dims") and hasattr(x, "data") else on_host(x)


def is_lazy(x: Any) -> bool:
    return hasattr(x, "__dask_graph__")


def checked_weights(weights: Any, count: int) -> Array | None:
    if weights is None:
        return None
    values = np.asarray(weights, np.float64)
    values = np.full(count, values) if values.ndim == 0 else values
    if values.shape != (count,):
        raise InputError(
            f"sample_weight has shape {values.shape}. Give one weight for each of {count} rows."
        )
    if (values < 0).any() or np.isinf(values).any():
        raise InputError("sample_weight has negative or infinite values. Correct them.")
    return values


def as_blocks(x: Any) -> Any:
    """A Dask array whose blocks hold whole rows."""
    if hasattr(x, "to_dask_array"):
        x = x.map_partitions(_numbers).to_dask_array()
    if x.ndim != 2:
        raise InputError(
            f"X has {x.ndim} dimensions. Give one row for each point: X.reshape(-1, 1)."
        )
    return x if x.numblocks[1] == 1 else x.rechunk({1: -1})


def _numbers(frame: Any) -> Any:
    return (
        frame
        if all(kind in (np.float32, np.float64) for kind in frame.dtypes)
        else frame.astype(float)
    )


def stand_in(x: Any) -> Any:
    """One row with the columns of a Dask collection, for scikit-learn to check."""
    if not hasattr(x, "columns"):
        return np.zeros((1, as_blocks(x).shape[1]))
    import pandas as pd

    if text := [name for name, kind in x.dtypes.items() if not pd.api.types.is_numeric_dtype(kind)]:
        raise InputError(f"The column {text[0]!r} is not numeric. Select the numeric columns.")
    return pd.DataFrame(np.zeros((1, len(x.columns))), columns=x.columns)


def lazily(function: Callable[[Array], Array], x: Any, dtype: Any, width: int | None) -> Any:
    """Apply a function of rows to each block; it gives `width` values a row, or one."""
    blocks = as_blocks(x)
    if width is None:
        return blocks.map_blocks(function, drop_axis=1, meta=np.empty(0, dtype))
    return blocks.map_blocks(
        function, chunks=(blocks.chunks[0], (width,)), meta=np.empty((0, 0), dtype)
    )


def lazy_source(x: Any, weights: Any, threads: int) -> RowSource:
    """The blocks of a Dask collection as shards, on the current client if there is one."""
    import dask.array as da
    from distributed import Client

    from ebem_dist.engine.resources import spare_memory
    from ebem_dist.engine.shards import Loaded, Shards, shard
    from ebem_dist.engine.tasks import Engine, task

    try:
        client = Client.current()
    except ValueError:
        client = None
    engine = Engine(client, threads=threads, memory=spare_memory(client))
    blocks = as_blocks(x)
    if np.isnan(blocks.shape[0]):
        blocks = blocks.copy().compute_chunk_sizes()
    own = [None] * blocks.numblocks[0]
    if weights is not None:
        weights = (
            weights.to_dask_array(lengths=True) if hasattr(weights, "to_dask_array") else weights
        )
        weights = (
            weights if is_lazy(weights) else da.from_array(checked_weights(weights, len(blocks)))
        )
        own = weights.compute_chunk_sizes().rechunk((blocks.chunks[0],)).to_delayed()

    def load(*parts: Any) -> list[Loaded]:
        pairs = zip(parts[::2], parts[1::2], strict=True)
        return [Loaded(np.asarray(rows), checked_weights(w, len(rows))) for rows, w in pairs]

    parts = zip(blocks.to_delayed().ravel(), own, blocks.chunks[0], strict=True)
    groups = shard([part for part in parts if part[2]], blocks.shape[1], lambda part: part[2])
    shards = [
        task("rows", load, *(item for part in group for item in part[:2])) for group in groups
    ]
    return Shards(
        engine, shards, [sum(part[2] for part in group) for group in groups], blocks.shape[1]
    )
