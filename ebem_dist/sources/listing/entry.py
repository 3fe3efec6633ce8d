"""One input as the listing found it, with a fingerprint of its files."""

import hashlib
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from ebem_dist.fs import Node, basename, children, look_up, redact, resolve

_ZARR_METADATA = ("zarr.json", ".zarray", ".zattrs")
_FEW_FILES = 16


@dataclass(
    slots=True, unsafe_hash=True
)  # Never changed; a frozen one is four times as slow to make.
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
    sidecars: tuple[Node, ...] = ()
    """Further files that bear on its contents, such as GDAL's .aux.xml."""

    def sidecars_of(self, path: str, names: Callable[[str], list[str]]) -> tuple[str, ...]:
        """Those that belong to one of its files. `names` gives their possible names."""
        if not self.sidecars:
            return ()
        folder, _, name = path.rpartition("/")
        own = {node.path for node in self.sidecars}
        return tuple(beside for one in names(name) if (beside := f"{folder}/{one}") in own)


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
    versions = [f"{basename(part.paths[0])} {_own(part.fingerprint)}" for part in parts]
    entry = Entry(
        name,
        tuple(path for part in parts for path in part.paths),
        sum(part.size for part in parts),
        max(part.modified for part in parts),
        _digest(versions) if len(parts) > 1 else _own(parts[0].fingerprint),
    )
    return with_sidecars(entry, (node for part in parts for node in part.sidecars))


def with_sidecars(entry: Entry, nodes: Iterable[Node]) -> Entry:
    if not (sidecars := (*entry.sidecars, *nodes)):
        return entry
    digest = _digest([f"{basename(node.path)} {node.version}" for node in sidecars])
    return replace(entry, fingerprint=f"{_own(entry.fingerprint)}+s{digest}", sidecars=sidecars)


def _own(fingerprint: str) -> str:
    """The part of a fingerprint that stands for the files themselves, without their sidecars."""
    return re.sub(r"\+s[0-9a-f]{24}$", "", fingerprint)


def listed_again(name: str, paths: Sequence[str]) -> Entry | None:
    """The entry that these files make now, without sidecars. None if one of them is gone."""
    parts = [entry_of(name, node) for path in paths if (node := look_up_input(path))]
    return merge(name, parts) if len(parts) == len(paths) else None


def unchanged(entry: Entry, *, quickly: bool = False) -> bool:
    """Whether the entry's files are all still as they were listed.

    With `quickly`, an input of many files, such as a Zarr folder, passes if it is still there.
    """
    if (first := look_up_input(entry.paths[0])) is None:
        return False
    files = len(entry.paths) + len(entry.sidecars)
    if files == 1 and not first.is_folder:
        return first.version == entry.fingerprint
    if quickly and (first.is_folder or files > _FEW_FILES):
        return True
    if (now := listed_again(entry.name, entry.paths)) is None:
        return False
    sidecars = (node for old in entry.sidecars if (node := look_up(old.path)))
    return with_sidecars(now, sidecars).fingerprint == entry.fingerprint


def is_served_zarr(path: str) -> bool:
    """Whether this is a Zarr folder on a web server, which cannot list it."""
    return path.startswith(("http://", "https://")) and ".zarr/" in f"{redact(path).lower()}/"


def look_up_input(path: str) -> Node | None:
    """Like `look_up`. A Zarr folder on a web server is known only by its metadata."""
    if not is_served_zarr(path):
        return look_up(path)
    node = next(filter(None, (look_up(f"{path}/{name}") for name in _ZARR_METADATA)), None)
    return node and node._replace(path=path, size=0)


def files_of(entry: Entry) -> list[str]:
    """Its paths, with a Zarr folder's files in place of the folder."""
    if len(entry.paths) == 1 and (node := look_up(entry.paths[0])) and node.is_folder:
        return sorted(file.path for file in _files_below(node.path, {resolve(node.path)}))
    return list(entry.paths)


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
