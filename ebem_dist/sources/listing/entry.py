"""One input as the listing found it, with a fingerprint of its files."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ebem_dist.fs import Node, basename, children, resolve


@dataclass(frozen=True, slots=True)
class Entry:
    """One image or table. Tasks carry these, never the contents."""

    name: str
    """Path below its input root, with forward slashes and its extension."""
    paths: tuple[str, ...]
    """Absolute paths or fsspec URLs: one, or one for each band or slice."""
    size: int
    """Bytes in all."""
    modified: float
    """The latest modification, in seconds since the epoch."""
    fingerprint: str
    """Changes whenever the contents may have."""
    part: str = ""
    """Which scene or series, in a file that holds several."""


def entry_of(name: str, node: Node) -> Entry:
    """The entry of one file, or of a Zarr folder with every file below it."""
    if not node.is_folder:
        return Entry(name, (node.path,), node.size, node.modified, node.version)
    files = list(_files_below(node.path, {resolve(node.path)}))
    versions = [f"{file.path.removeprefix(node.path)} {file.version}" for file in files]
    modified = max((file.modified for file in files), default=0.0)
    return Entry(name, (node.path,), sum(file.size for file in files), modified, _digest(versions))


def merge(name: str, parts: Sequence[Entry]) -> Entry:
    """One entry for several, in the order given."""
    versions = [f"{basename(part.paths[0])} {part.fingerprint}" for part in parts]
    return Entry(
        name,
        tuple(path for part in parts for path in part.paths),
        sum(part.size for part in parts),
        max(part.modified for part in parts),
        _digest(versions) if len(parts) > 1 else parts[0].fingerprint,
    )


def _files_below(folder: str, seen: set[str]) -> Iterator[Node]:
    for node in children(folder):
        if not node.is_folder:
            yield node
        elif (real := resolve(node.path)) not in seen:
            seen.add(real)
            yield from _files_below(node.path, seen)


def _digest(lines: list[str]) -> str:
    text = "\n".join(lines).encode(errors="surrogateescape")
    return hashlib.blake2b(text, digest_size=12).hexdigest()
