"""Zarr v3 nodes under a local path or an fsspec URL.

Nodes are written here directly: the zarr library takes 5 ms to create an array, several times
what labelling a photograph takes. Metadata and encoded chunks end in a checksum.
"""

import json
import os
import re
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import google_crc32c
import numpy as np

from ebem_dist import fs
from ebem_dist.arrays import Array
from ebem_dist.errors import EbemError

METADATA = "zarr.json"
_BYTES: dict[str, Any] = {"name": "bytes", "configuration": {"endian": "little"}}
_CRC = {"name": "crc32c"}
_SEAL = re.compile(rb'"checksum":"(.{8})"}}\Z', re.DOTALL)
"""The end of a node's metadata: its last attribute is the checksum of all that comes before."""
_ZSTD = {"name": "zstd", "configuration": {"level": 1, "checksum": False}}


class StoreError(EbemError):
    """The store cannot be read or written."""


class Damaged(StoreError):
    """A file of the store is missing, or is not as it was written."""

    def __init__(self, path: str, fault: str = "is damaged") -> None:
        super().__init__(path, fault)
        self.path, self.fault = path, fault

    @property
    def finding(self) -> str:
        return f"{fs.redact(self.path)} {self.fault}"

    def __str__(self) -> str:
        return (
            f"{self.finding}. Run ebem verify on the store to find all damage, "
            "then run its job again to mend it; or restore the store from a copy."
        )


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

    def node(self) -> dict[str, Any] | None:
        """The checked metadata of the group or array here, or None if there is none."""
        if (data := self.read(METADATA)) is None:
            return None
        seal = _SEAL.search(data)
        with suppress(ValueError, AttributeError):
            if seal is None or seal[1].decode() == checksum(data[: seal.start()]):
                node: dict[str, Any] = json.loads(data)
                node.setdefault("attributes", {}).pop("checksum", None)
                return node
        raise Damaged(f"{self.url}/{METADATA}")

    def required_node(self) -> dict[str, Any]:
        if (node := self.node()) is None:
            raise Damaged(f"{self.url}/{METADATA}", "is missing")
        return node

    def attributes(self) -> dict[str, Any] | None:
        """None if there is no node here."""
        return None if (node := self.node()) is None else dict(node["attributes"])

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
        plain: bool = False,
    ) -> None:
        """With `inner`, each chunk is a shard of chunks of that shape. `plain` ones are bare bytes."""
        text = dtype.kind == "O"
        codecs = [{"name": "vlen-utf8", "configuration": {}} if text else _BYTES, _ZSTD, _CRC]
        if plain:
            codecs = [_BYTES]
        if inner:
            shard = {"chunk_shape": list(inner), "codecs": codecs, "index_codecs": [_BYTES, _CRC]}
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
        self.write("c.0", b"".join([*parts, _sealed(index.tobytes())]))
        self.declare_array(values.shape, [len(parts) * chunk], values.dtype, inner=[chunk])

    def write_array(self, values: Array) -> None:
        """An array in one chunk. Its metadata come last, so it is whole if it exists."""
        if values.size:
            self.write_chunk([0] * values.ndim, values.shape, values)
        self.declare_array(values.shape, values.shape, values.dtype)

    def read_array(self) -> Array:
        """What `write_array` wrote is read without importing zarr, which would slow each summary."""
        from numcodecs import Zstd

        node = self.required_node()
        shape, chunk = node["shape"], node["chunk_grid"]["configuration"]["chunk_shape"]
        with self.decoding():
            if shape != chunk or node["codecs"] != [_BYTES, _ZSTD, _CRC]:
                return np.asarray(self.open_array()[...])
            data = self.read(name := ".".join(["c", *"0" * len(shape)]))
            if data is None or not is_intact(data):
                raise Damaged(f"{self.url}/{name}", "is missing" if data is None else "is damaged")
            values = np.empty(shape, np.dtype(node["data_type"]).newbyteorder("<"))
            Zstd().decode(data[:-4], values)
            return values

    def open_array(self, sparse: bool = False) -> Any:
        """A Zarr array that raises for a damaged chunk, and for a missing one unless `sparse`."""
        from ebem_dist.store.checked import open_checked

        node = self.required_node()
        with self.decoding():
            return open_checked(self.url, node, sparse)

    def _describe(self, node: dict[str, Any], exclusive: bool = False) -> None:
        attributes = node.pop("attributes", {}) | {"checksum": ""}
        whole = {"zarr_format": 3} | node | {"attributes": attributes}
        text = json.dumps(whole, allow_nan=False, separators=(",", ":")).encode()
        body = text.removesuffix(b'"checksum":""}}')
        self.write(
            METADATA, b'%s"checksum":"%s"}}' % (body, checksum(body).encode()), exclusive=exclusive
        )

    @contextmanager
    def decoding(self) -> Iterator[None]:
        """Codecs raise errors of every type on damaged bytes."""
        with self.reporting("read"):
            try:
                yield
            except (OSError, MemoryError, EbemError):
                raise
            except Exception:
                raise Damaged(self.url) from None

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
    return _sealed(bytes(Zstd(level=1).encode(VLenUTF8().encode(values) if text else little)))


def _sealed(data: bytes) -> bytes:
    """With the four bytes that Zarr's crc32c codec appends."""
    return data + int(google_crc32c.value(data)).to_bytes(4, "little")


def is_sealed(array: dict[str, Any]) -> bool:
    """Whether an array's chunks end in checksums, which those of format 1 do not."""
    codecs = array["codecs"]
    return _CRC in codecs[0].get("configuration", {}).get("codecs", codecs)


def is_intact(chunk: bytes) -> bool:
    return len(chunk) > 4 and _sealed(chunk[:-4])[-4:] == chunk[-4:]


def checksum(data: bytes) -> str:
    return f"{google_crc32c.value(data):08x}"


def escape(name: str) -> str:
    """One node name for any input name. `~` and two hex digits stand for a byte."""
    raw = name.encode("utf-8", "surrogateescape")
    safe = re.sub(rb"[^A-Za-z0-9._-]|^[._]|^z(?=arr\.json$)|\.$", lambda m: b"~%02X" % m[0][0], raw)
    if len(safe) > 200:
        return f"{safe[:160].decode()}~~{uuid.uuid5(uuid.NAMESPACE_URL, raw.hex()).hex}"
    return safe.decode()
