"""Arrays as images: named axes in any order, guesses for unnamed ones, and .npy and .mat files."""

import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from itertools import product
from math import prod
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from ebem_dist import fs
from ebem_dist.arrays import Array, Window
from ebem_dist.errors import InputError
from ebem_dist.extras import require
from ebem_dist.sources.images.header import (
    InputFile,
    Pixels,
    Reader,
    ReadOptions,
    describe,
    listed,
    size_text,
    spatial_axes,
)
from ebem_dist.sources.images.samples import View, working_dtype

_AXIS_NAMES = {
    "c": "c s band bands channel channels rgb wavelength wavelengths variable",
    "t": "t time times frame date day month year valid_time",
    "z": "z depth slice level lev plev height altitude",
    "y": "y row rows lat latitude northing",
    "x": "x col column columns lon longitude easting",
}
_AXIS_OF = {name: axis for axis, names in _AXIS_NAMES.items() for name in names.split()}
_WORDS = {"t": "time", "z": "depth", "y": "rows", "x": "columns", "c": "channels"}
_MATLAB_TYPES = {"double": "float64", "single": "float32", "logical": "bool"} | {
    f"{sign}int{bits}": f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)
}


def array_reader(
    array: Any,
    axes: str,
    options: ReadOptions,
    *,
    chunks: Sequence[int] | None = None,
    **facts: Any,
) -> Reader:
    """Read anything that has a shape and a type, and takes a slice for each axis.

    `axes` has a letter from tzyxc for each of its axes, and all those marked c become the channels.
    Any other letter must have size 1. `facts` go to `describe`.
    """
    shape = tuple(array.shape)
    odd = any(axis not in "tzyxc" and size > 1 for axis, size in zip(axes, shape, strict=False))
    repeated = any(axes.count(axis) > 1 for axis in "tzyx")
    if odd or repeated or len(axes) != len(shape) or not {"y", "x"} <= set(axes):
        raise InputError(
            f"an array of shape {size_text(shape)} with axes {axes or 'unnamed'} is not clearly an "
            "image; name its axes from t, z, y, x and c, with --axes or as dimension_names"
        )
    sizes, pieces = (
        dict(zip(axes, shape, strict=True)),
        dict(zip(axes, chunks or shape, strict=True)),
    )
    kept = spatial_axes(sizes)
    header = describe(
        [sizes[axis] for axis in kept],
        prod(size for axis, size in zip(axes, shape, strict=True) if axis == "c"),
        working_dtype(np.dtype(array.dtype)),
        axes=kept,
        tile=[pieces[axis] for axis in kept],
        **facts,
    )
    order = sorted(range(len(axes)), key=lambda index: "tzyxc".find(axes[index]))

    def read(window: Window) -> Pixels:
        sides = dict(zip(kept, window, strict=True))
        index = tuple(sides.get(axis, slice(0, n)) for axis, n in zip(axes, shape, strict=True))
        values = np.asarray(array[index]).transpose(order)
        if np.dtype(array.dtype) == bool:
            values = values * np.uint8(1 if options.as_data else 255)
        return Pixels(values.reshape(*(side.stop - side.start for side in window), header.channels))

    return View(header, read)


@dataclass(frozen=True)
class Planes:
    """An array that is read one plane at a time. Its first `outer` axes run over the planes."""

    shape: tuple[int, ...]
    dtype: Any
    outer: int
    read_plane: Callable[[tuple[int, ...], Window], Array]
    """From a plane's index and a window in it."""

    @property
    def chunks(self) -> tuple[int, ...]:
        return (1,) * self.outer + self.shape[self.outer :]

    def __getitem__(self, index: Window) -> Array:
        values = np.empty([side.stop - side.start for side in index], self.dtype)
        places = product(*(range(side.start, side.stop) for side in index[: self.outer]))
        for target, place in zip(np.ndindex(values.shape[: self.outer]), places, strict=True):
            values[target] = self.read_plane(place, index[self.outer :])
        return values


def decoded_once(shape: Sequence[int], dtype: Any, decode: Callable[[], Array]) -> Planes:
    """An array that can only be decoded whole, which happens at the first read."""
    held = cache(decode)
    return Planes(tuple(shape), dtype, 0, lambda _, window: held()[window])


def axis_of(name: object) -> str:
    """The letter for a dimension's name, or a question mark."""
    return _AXIS_OF.get(str(name).lower(), "?")


def guess_axes(shape: Sequence[int]) -> str:
    """The axes of an array that has no names, as NumPy's users mostly order them."""
    if len(shape) == 3:
        first, middle, last = shape
        if last <= 4 and last <= first:
            return "yxc"
        is_stack = middle == last or 2 * first < min(middle, last)
        return "cyx" if first <= 4 else "zyx" if is_stack else "yxc"
    if len(shape) == 4:
        return "zyxc" if shape[3] < min(shape[1:3]) else "tcyx" if shape[1] <= 4 else "tzyx"
    return {2: "yx", 5: "tczyx"}.get(len(shape), "")


def unnamed_reader(
    array: Any, options: ReadOptions, guess: str, chunks: Sequence[int] | None = None
) -> Reader:
    """For an array whose axes have no names: the user's, or else a guess, which is reported."""
    shape = array.shape
    is_given = bool(options.axes)
    if options.as_data:  # A mask is offered its image's axes, which need not suit it.
        is_given = len(options.axes or "") == len(shape) and shape[-1] > 1
    axes = str(options.axes) if is_given else guess
    if options.time_as_features and not is_given and "t" not in axes:
        axes = axes.replace("z", "t")
    is_colour = array.dtype == np.uint8 or axes.endswith("c")
    reader = array_reader(array, axes, options, chunks=chunks, rgb=is_colour)
    header = reader.header
    if (order := axes.replace("c", "")) not in ("yx", "zyx", "tyx", "tzyx"):
        header = replace(header, native={"array": {"axes": order}})  # Its masks are ordered alike.
    if not is_given and sum(size > 4 for size in shape) > 2:
        words = ", ".join(_WORDS[axis] for axis in axes)
        remark = f"Its axes have no names, and were taken as {words}. If they are not, give --axes."
        header = replace(header, remark=remark)
    return View(header, reader.read)


def only_variable(names: Sequence[str], wanted: str | None) -> str:
    if wanted in names or (wanted is None and len(names) == 1):
        return wanted or names[0]
    if not names:
        raise InputError("it holds no array of numbers with two or more axes; exclude it")
    problem = "holds several arrays" if wanted is None else f"has no array named {wanted}"
    raise InputError(f"it {problem}; pick one of {listed(names)} with --variable")


def open_npy(file: InputFile) -> Reader:
    array = np.load(local_path(file), mmap_mode="r", allow_pickle=False)
    return unnamed_reader(array, file.options, guess_axes(array.shape), [1] * array.ndim)


def open_mat(file: InputFile) -> Reader:
    """MATLAB orders axes as rows, columns, and then whatever else."""
    import scipy.io

    if file.stream.read(10) == b"MATLAB 7.3":
        array = _open_hdf5_mat(file)
    else:
        found = {
            name: (shape, _MATLAB_TYPES[kind])
            for name, shape, kind in scipy.io.whosmat(file.stream)
            if kind in _MATLAB_TYPES and min(shape[:2]) > 1
        }
        name = only_variable(list(found), file.options.variable)

        def decode() -> Array:
            values: Array = scipy.io.loadmat(file.stream, variable_names=[name])[name]
            if values.dtype.kind == "c":
                raise InputError(f"{name} is complex; save its magnitude or real part")
            return values

        array = decoded_once(*found[name], decode)
    return unnamed_reader(array, file.options, "yxct"[: len(array.shape)])


def _open_hdf5_mat(file: InputFile) -> Planes:
    """Version 7.3 is HDF5, with the axes in reverse."""
    h5py = require("h5py", "cubes", "reading MATLAB 7.3")
    group = file.resources.enter_context(h5py.File(file.stream))
    found = {
        name: node
        for name, node in group.items()
        if bytes(node.attrs.get("MATLAB_class", b"")).decode() in _MATLAB_TYPES
        and min(getattr(node, "shape", (0,))[-2:]) > 1
    }
    node = found[only_variable(list(found), file.options.variable)]
    return Planes(node.shape[::-1], node.dtype, 0, lambda _, window: node[window[::-1]].T)


def local_path(file: InputFile) -> str:
    """For a library that needs a file on disk: the file itself, or this process's copy of it."""
    if not fs.is_url(file.path):
        return file.path
    node = fs.look_up(file.path)
    folder = _download(file.path, node and node.version)
    file.resources.callback(lambda: folder)  # Keeps the copy, even if the cache lets go of it.
    return f"{folder.name}/copy"


@lru_cache(2)
def _download(url: str, version: str | None) -> TemporaryDirectory[str]:
    folder = TemporaryDirectory(prefix="ebem-")
    with fs.open_binary(url) as source, Path(folder.name, "copy").open("wb") as target:
        shutil.copyfileobj(source, target, 1 << 24)
    return folder
