"""Arrays and frames as inputs.

Each is copied into the store, piece by piece, and is then an input like any file. A copy is named
by a hash of its contents, so two arrays never share a result and no array is labelled twice.
"""

import hashlib
import json
import os
import re
import uuid
import warnings
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from ebem_dist import fs
from ebem_dist.arrays import Array
from ebem_dist.errors import InputError
from ebem_dist.store.root import COPIED_INPUTS

_FINISHED = "staged"
"""The attribute that a Zarr copy gets last. It also tells the reader that the axes are NumPy's."""
_CHUNK_BYTES = 1 << 24
_GROUP_ROWS = 1 << 14
_NUMERIC = "biuf"


def stage(inputs: Any, output: str, *, images: bool, client: Any = None) -> list[str]:
    """The path of each input: its own, or that of its copy in the store at `output`."""
    folder, paths = f"{fs.absolute(output)}/{COPIED_INPUTS}", []
    for one in _several(inputs):
        if isinstance(one, str | os.PathLike):
            paths.append(os.fspath(one))
            continue
        try:
            paths.append(_copy(one, folder, images, client))
        except OSError as error:
            message = f"Cannot copy the data to {folder} ({error}). Check its access and room."
            raise InputError(fs.redact(message)) from None
    return paths


def points_as_xarray(labels: Any, ids: Any, id_column: str | None, path: str) -> Any:
    """The labels of one table along its ids. Those of a staged input keep the type that they had."""
    import pyarrow.parquet as pq
    import xarray as xr

    if id_column is None:
        return xr.DataArray(labels, dims="row", name="label")
    if re.search(rf"/{COPIED_INPUTS}/frame-\w+\.parquet$", path) and fs.look_up(path):
        with fs.open_binary(path) as stream:
            ids = pq.ParquetFile(stream).read([id_column])[0].to_numpy()
    return xr.DataArray(labels, {id_column: np.asarray(ids[:])}, [id_column], name="label")


def _several(inputs: Any) -> list[Any]:
    """An array or a frame is one input, though it can be iterated like a list of inputs."""
    if getattr(inputs, "ndim", 0) == 1 and getattr(inputs.dtype, "kind", "") in ("O", "U", "T"):
        return list(inputs)  # An array of paths.
    is_data = any(hasattr(inputs, name) for name in ("shape", "__arrow_c_stream__"))
    is_one = is_data or isinstance(inputs, str | Mapping) or not isinstance(inputs, Iterable)
    return [inputs] if is_one else list(inputs)


def _copy(data: Any, folder: str, images: bool, client: Any) -> str:
    """Kinds of data are told by their attributes, so that their libraries need not be imported."""
    is_xarray, dtype = (
        hasattr(data, "coords") and hasattr(data, "dims"),
        getattr(data, "dtype", None),
    )
    if is_xarray and images:
        if not all(str(name).startswith("dim_") for name in data.dims):
            return _copy_cube(data, folder, client)
        data = data.data  # xarray made those names up, and they say nothing of the axes.
    elif is_xarray:
        return _copy_frames(_xarray_frames(data), folder)
    is_table = (
        hasattr(data, "iloc")
        or hasattr(data, "map_partitions")
        or hasattr(data, "__arrow_c_stream__")
    )
    if not images and (is_table or getattr(dtype, "names", None)):
        return _copy_frames(_frames(data, client), folder)
    if isinstance(dtype, np.dtype) and dtype.kind in _NUMERIC and not hasattr(data, "tocsr"):
        return _copy_array(
            np.asarray(data) if isinstance(data, np.matrix) else data, folder, images, client
        )
    wanted = "" if images else ", or a data frame"
    raise InputError(
        f"An input is a {type(data).__name__}{f' of {dtype}' if dtype else ''}. "
        f"Give a path, or a NumPy, Dask or xarray array of numbers{wanted}."
    )


def _copy_array(data: Any, folder: str, images: bool, client: Any) -> str:
    import dask.array as da
    import zarr

    array = _in_chunks(data, whole_rows=not images)
    path = f"{folder}/array-{_digest([array], None, client)}.zarr"
    if not _is_finished(path):
        # A chunk of zeros is written too, as an absent one may be read as no data.
        copy: Any = zarr.create_array(
            path,
            shape=array.shape,
            chunks=array.chunksize,
            dtype=array.dtype,
            overwrite=True,
            config={"write_empty_chunks": True},
        )
        da.store(array, copy, lock=False, scheduler=client)
        copy.attrs[_FINISHED] = True
    return path


def _copy_cube(data: Any, folder: str, client: Any) -> str:
    """An xarray object as a Zarr group, with its dimensions' names, coordinates and map."""
    import zarr

    cube = (
        data if hasattr(data, "data_vars") else data.to_dataset(name=str(data.name or "values"))
    ).copy()
    cube.attrs = {}
    # Zarr has a standard type only for text of any length.
    cube = cube.assign_coords(
        {n: c.astype(object) for n, c in cube.coords.items() if c.dtype.kind == "U"}
    )
    for name, variable in cube.variables.items():
        # The encoding says how the data were once packed and chunked. Only the map's name stays.
        notes = {k: v for k, v in variable.encoding.items() if k == "grid_mapping"} | variable.attrs
        variable.attrs = json.loads(json.dumps(notes, default=_plain))
        variable.encoding = {}
        if name in cube.data_vars and variable.ndim:
            variable.data = _in_chunks(variable.data, whole_rows=False)
        else:
            variable.load()
    described = [
        (name, one.dims, one.attrs, None if one.chunks else _values_digest(one.values))
        for name, one in sorted(cube.variables.items(), key=lambda item: str(item[0]))
    ]
    arrays = [cube[name].data for name, _, _, values in described if values is None]
    path = f"{folder}/array-{_digest(arrays, described, client)}.zarr"
    if not _is_finished(path):
        # Consolidated metadata mark the group as one data set, even if it has no coordinates.
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Consolidated metadata")
            writing = cube.to_zarr(
                path, mode="w", consolidated=True, write_empty_chunks=True, compute=False
            )
            writing.compute(scheduler=client)
        zarr.open_group(path).attrs[_FINISHED] = True
    return path


def _plain(attribute: Any) -> Any:
    return attribute.tolist() if hasattr(attribute, "tolist") else str(attribute)


def _in_chunks(data: Any, *, whole_rows: bool) -> Any:
    """A Dask array whose chunks depend on its shape alone, with NaN for what is masked."""
    import dask.array as da

    if not data.ndim or not all(size > 0 for size in data.shape):
        raise InputError(
            f"The array has shape {data.shape}. Give one with values, and for a Dask array of "
            "unknown size call compute_chunk_sizes() first."
        )
    wanted = ("auto", *[-1] * (data.ndim - 1)) if whole_rows else "auto"
    chunks = da.core.normalize_chunks(wanted, data.shape, limit=_CHUNK_BYTES, dtype=data.dtype)
    array = (
        data.rechunk(chunks)
        if isinstance(data, da.Array)
        else da.from_array(data, chunks, name=False)
    )
    if isinstance(array._meta, np.ma.MaskedArray):
        array = da.ma.filled(array.astype(np.result_type(array.dtype, np.float32)), np.nan)
    return array.astype(array.dtype.newbyteorder("="))


def _digest(arrays: list[Any], description: object, client: Any) -> str:
    from dask.delayed import delayed

    chunks = [chunk for array in arrays for chunk in array.to_delayed().ravel()]
    digests = delayed(list(map(delayed(_values_digest), chunks))).compute(scheduler=client)
    identity = repr(([array.shape for array in arrays], description, digests))
    return hashlib.sha256(identity.encode()).hexdigest()[:20]


def _values_digest(values: Array) -> str:
    values = np.ascontiguousarray(values)
    raw = repr(values.tolist()).encode() if values.dtype.hasobject else values.view(np.uint8).data
    return f"{values.dtype} {hashlib.sha256(raw).hexdigest()}"


def _is_finished(path: str) -> bool:
    metadata = f"{path}/zarr.json"
    return bool(fs.look_up(metadata)) and _FINISHED in json.loads(fs.read(metadata))["attributes"]


def _frames(data: Any, client: Any) -> Iterator[Any]:
    """A table in pieces: pandas frames, or Arrow batches for Arrow, Polars and the like."""
    import pandas as pd
    import pyarrow as pa

    if hasattr(data, "map_partitions"):
        yield from (pd.DataFrame(part.compute(scheduler=client)) for part in data.partitions)
    elif hasattr(data, "iloc") or isinstance(data, np.ndarray):
        yield pd.DataFrame(data)
    else:
        yield from pa.RecordBatchReader.from_stream(data)


def _xarray_frames(data: Any) -> Iterator[Any]:
    """The first dimension gives the rows, and the second, or a Dataset's variables, the columns."""
    is_dataset = hasattr(data, "data_vars")
    if len(data.dims) not in ((1,) if is_dataset else (1, 2)):
        raise InputError(
            f"The data have the dimensions {tuple(data.dims)}. Stack them to (points, features), "
            "or use segment if they are an image."
        )
    along = next(iter(data.dims))
    if along not in data.coords:
        data = data.assign_coords({along: range(data.sizes[along])})
    step = max(1, data.sizes[along] * 8 * _CHUNK_BYTES // max(data.nbytes, 1))
    for start in range(0, data.sizes[along], step):
        piece = data.isel({along: slice(start, start + step)}).reset_coords(drop=True)
        yield (
            piece.to_pandas()
            if len(data.dims) == 2 or is_dataset
            else piece.to_dataframe(piece.name or "values")
        )


def _copy_frames(pieces: Iterator[Any], folder: str) -> str:
    """One Parquet file. It is named once it is whole, since the pieces can be read only once."""
    import fsspec
    import pyarrow as pa
    import pyarrow.parquet as pq

    system, inner = fsspec.url_to_fs(folder)
    draft = f"{inner}/.{uuid.uuid4().hex}.partial"
    try:
        tables = (table for table in map(_to_arrow, pieces) if len(table))
        if (first := next(tables, None)) is None:
            raise InputError("The frame has no rows. Give one with a row for each point.")
        system.makedirs(inner, exist_ok=True)
        with system.open(draft, "wb") as stream, pq.ParquetWriter(stream, first.schema) as writer:
            writer.write_table(first, _GROUP_ROWS)
            for table in tables:
                writer.write_table(table.cast(first.schema), _GROUP_ROWS)
        with system.open(draft, "rb") as stream:
            name = f"frame-{hashlib.file_digest(stream, 'sha256').hexdigest()[:20]}.parquet"
        if not system.exists(f"{inner}/{name}"):
            system.mv(draft, f"{inner}/{name}")
    except (pa.ArrowInvalid, pa.ArrowTypeError, pa.ArrowNotImplementedError) as error:
        raise InputError(f"A column cannot be stored ({error}). Convert it, or drop it.") from None
    finally:
        if system.exists(draft):
            system.rm_file(draft)
    return f"{folder}/{name}"


def _to_arrow(piece: Any) -> Any:
    """A frame's index is kept, to serve as the id of its rows."""
    import pandas as pd
    import pyarrow as pa

    if not isinstance(piece, pd.DataFrame):
        return pa.table(piece)
    frame = piece.set_axis(list(map(str, piece.columns)), axis=1).infer_objects()
    if frame.columns.has_duplicates:
        twice = frame.columns[frame.columns.duplicated()][0]
        raise InputError(f"Two columns are named {twice!r}. Rename one.")
    if frame.index.names == [None] and "index" not in frame:
        frame = frame.rename_axis("index")
    mixed = [n for n in frame if pd.api.types.infer_dtype(frame[n]) == "mixed-integer"]
    return pa.Table.from_pandas(frame.astype(dict.fromkeys(mixed, "string")), preserve_index=True)
