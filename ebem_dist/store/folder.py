"""Zarr v3 nodes under a local path or an fsspec URL.

Nodes are written here directly: the zarr library takes 5 ms to create an array, several times
what labelling a photograph takes. They are read with the library.
"""

import json
import os
import re
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from ebem_dist import fs
from ebem_dist.arrays import Array
from ebem_dist.errors import EbemError

METADATA = "zarr.json"
_BYTES: dict[str, Any] = {"name": "bytes", "configuration": {"endian": "little"}}
_ZSTD = {"name": "zstd", "configuration": {"level": 1, "checksum": False}}


class StoreError(EbemError):
    """The store cannot be read or written."""


@dataclass(frozen=True)
class Folder:
    url: str

    @classmethod
    def at(cls, location: str | os.PathLike[str]) -> "Folder":
        return cls(fs.resolve(fs.absolute(os.fspath(location))))

    def __truediv__(self, name: str) -> "Folder":
        return Folder(f"{self.url}/{name}")

    def __str__(self) -> str:
        return fs.redact(self.url)

    def read(self, name: str) -> bytes | None:
        with self.reporting("read"), suppress(FileNotFoundError, NotADirectoryError):
            return fs.read(f"{self.url}/{name}")
        return None

    def write(self, name: str, data: bytes, *, exclusive: bool = False) -> None:
        """Replace a file in one step. With `exclusive`, raise FileExistsError if there is one."""
        with self.reporting("write"):
            fs.write(f"{self.url}/{name}", data, exclusive=exclusive)

    def children(self) -> list[str]:
        """Raises NotADirectoryError if this is a file."""
        with self.reporting("list"), suppress(FileNotFoundError):
            return fs.names_in(self.url)
        return []

    def remove(self) -> None:
        with self.reporting("delete"), suppress(FileNotFoundError):
            fs.remove(self.url)

    def attributes(self) -> dict[str, Any] | None:
        """None if there is no node here."""
        data = self.read(METADATA)
        if data is None:
            return None
        try:
            return dict(json.loads(data).get("attributes", {}))
        except (ValueError, AttributeError):
            raise StoreError(
                f"{self}/{METADATA} is damaged; restore it from a copy, or use another output"
            ) from None

    def write_group(
        self, attributes: dict[str, Any] | None = None, exclusive: bool = False
    ) -> None:
        self._describe({"node_type": "group", "attributes": attributes or {}}, exclusive)

    def declare_array(
        self,
        shape: Sequence[int],
        chunks: Sequence[int],
        dtype: np.dtype[Any],
        dimensions: Sequence[str] | None = None,
        inner: Sequence[int] | None = None,
    ) -> None:
        """With `inner`, each chunk is a shard of chunks of that shape."""
        text = dtype.kind == "O"
        codecs = [{"name": "vlen-utf8", "configuration": {}} if text else _BYTES, _ZSTD]
        if inner:
            shard = {"chunk_shape": list(inner), "codecs": codecs, "index_codecs": [_BYTES]}
            codecs = [
                {"name": "sharding_indexed", "configuration": shard | {"index_location": "end"}}
            ]
        grid = {"chunk_shape": [max(size, 1) for size in chunks]}
        self._describe(
            {
                "node_type": "array",
                "shape": list(shape),
                "data_type": "string" if text else dtype.name,
                "chunk_grid": {"name": "regular", "configuration": grid},
                "chunk_key_encoding": {"name": "default", "configuration": {"separator": "."}},
                "fill_value": "" if text else 0,
                "codecs": codecs,
                "attributes": {},
            }
            | ({"dimension_names": list(dimensions)} if dimensions else {})
        )

    def write_chunk(self, index: Sequence[int], chunks: Sequence[int], values: Array) -> None:
        """Write one whole chunk of this array; `values` is smaller at the array's far edges."""
        self.write(".".join(["c", *map(str, index)]), _encode(values, chunks))

    def write_shard(self, values: Array, chunk: int) -> None:
        """A 1-D array in one file: its chunks, then the offset and length of each."""
        parts = [_encode(values[at : at + chunk], [chunk]) for at in range(0, len(values), chunk)]
        sizes = np.array([len(part) for part in parts])
        index = np.column_stack([sizes.cumsum() - sizes, sizes]).astype("<u8")
        self.write("c.0", b"".join([*parts, index.tobytes()]))
        self.declare_array(values.shape, [len(parts) * chunk], values.dtype, inner=[chunk])

    def write_array(self, values: Array) -> None:
        """An array in one chunk. Its metadata come last, so it is whole if it exists."""
        if values.size:
            self.write_chunk([0] * values.ndim, values.shape, values)
        self.declare_array(values.shape, values.shape, values.dtype)

    def read_array(self) -> Array:
        return np.asarray(self.open_array()[...])

    def open_array(self) -> Any:
        import zarr

        with self.reporting("read"):
            return zarr.open_array(self.url, mode="r", zarr_format=3)

    def _describe(self, node: dict[str, Any], exclusive: bool = False) -> None:
        text = json.dumps({"zarr_format": 3} | node, allow_nan=False, separators=(",", ":"))
        self.write(METADATA, text.encode(), exclusive=exclusive)

    @contextmanager
    def reporting(self, verb: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            signal = NotADirectoryError if verb == "list" else FileExistsError
            if isinstance(error, (signal, EbemError)):
                raise
            cause = getattr(error, "strerror", None) or str(error).replace(self.url, str(self))
            raise StoreError(
                f"Cannot {verb} {self}: {cause}. Check the path, the free space and your access, "
                "then run the same command again; finished work is kept."
            ) from None


def _encode(values: Array, shape: Sequence[int]) -> bytes:
    """A chunk of this shape, of which `values` fill the start."""
    from numcodecs import VLenUTF8, Zstd

    text = values.dtype.kind == "O"
    if values.shape != tuple(shape):
        whole = np.full(shape, "" if text else 0, values.dtype)
        whole[tuple(map(slice, values.shape))] = values
        values = whole
    little = np.ascontiguousarray(values, values.dtype.newbyteorder("<"))
    return bytes(Zstd(level=1).encode(VLenUTF8().encode(values) if text else little))


def escape(name: str) -> str:
    """One node name for any input name. `~` and two hex digits stand for a byte."""
    raw = name.encode("utf-8", "surrogateescape")
    safe = re.sub(rb"[^A-Za-z0-9._-]|^[._]|^z(?=arr\.json$)|\.$", lambda m: b"~%02X" % m[0][0], raw)
    if len(safe) > 200:
        return f"{safe[:160].decode()}~~{uuid.uuid5(uuid.NAMESPACE_URL, raw.hex()).hex}"
    return safe.decode()
