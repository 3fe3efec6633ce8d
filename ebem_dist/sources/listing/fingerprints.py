"""Entries for files, Zarr folders and groups of files, with their fingerprints."""

import hashlib
from collections.abc import Iterator, Sequence

from ebem_dist.fs import Node, basename, children, resolve
from ebem_dist.sources.listing.entry import Entry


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
