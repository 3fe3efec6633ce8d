"""Arrays for readers. Zarr itself reads a missing chunk as 0, which here would mean "no data"."""

import asyncio
from collections.abc import AsyncIterator, Iterable
from typing import Any, NoReturn

import zarr
from zarr.abc.store import ByteRequest, OffsetByteRequest, RangeByteRequest, Store
from zarr.core.buffer import Buffer, BufferPrototype
from zarr.storage import StorePath

from ebem_dist import fs
from ebem_dist.store.folder import Damaged, is_intact, is_sealed


def open_checked(url: str, node: dict[str, Any], sparse: bool) -> Any:
    """The array with this metadata. Every chunk is always written, so none may be missing."""
    sealed = is_sealed(node) and node["codecs"][0]["name"] != "sharding_indexed"
    # Our chunks are named with dots. Zarr itself, in copying an array, leaves out those of zeros.
    sparse |= node["chunk_key_encoding"].get("configuration", {}).get("separator") != "."
    return zarr.Array.from_dict(StorePath(_Chunks(url, sealed, sparse)), node)


class _Chunks(Store):
    """The chunks of one array, for reading only. Zarr checks those inside a shard itself."""

    supports_writes = supports_deletes = supports_listing = False

    def __init__(self, url: str, sealed: bool, sparse: bool) -> None:
        super().__init__(read_only=True)
        self._url, self._sealed, self._sparse = url, sealed, sparse

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Chunks) and other._url == self._url

    def __str__(self) -> str:
        return fs.redact(self._url)

    async def get(
        self, key: str, prototype: BufferPrototype, byte_range: ByteRequest | None = None
    ) -> Buffer | None:
        path = f"{self._url}/{key}"
        try:
            data = await asyncio.to_thread(fs.read, path, *_bounds(byte_range))
        except FileNotFoundError:
            if self._sparse:
                return None
            raise Damaged(path, "is missing, or was pruned since the store was opened") from None
        if not data or (self._sealed and byte_range is None and not is_intact(data)):
            raise Damaged(path)
        return prototype.buffer.from_bytes(data)

    async def get_partial_values(
        self, prototype: BufferPrototype, key_ranges: Iterable[tuple[str, ByteRequest | None]]
    ) -> list[Buffer | None]:
        return [await self.get(key, prototype, part) for key, part in key_ranges]

    async def exists(self, key: str) -> bool:
        return fs.look_up(f"{self._url}/{key}") is not None

    async def set(self, key: str, value: Buffer) -> None:
        self._refuse()

    async def delete(self, key: str) -> None:
        self._refuse()

    def list(self) -> AsyncIterator[str]:
        self._refuse()

    def list_prefix(self, prefix: str) -> AsyncIterator[str]:
        self._refuse()

    def list_dir(self, prefix: str) -> AsyncIterator[str]:
        self._refuse()

    def _refuse(self) -> NoReturn:
        raise NotImplementedError(f"{self} can only be read. Open it with zarr itself for more.")


def _bounds(part: ByteRequest | None) -> tuple[int | None, int | None]:
    if part is None:
        return None, None
    if isinstance(part, RangeByteRequest):
        return part.start, part.end
    return part.offset if isinstance(part, OffsetByteRequest) else -part.suffix, None
