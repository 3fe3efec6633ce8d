"""From the files, folders, globs and lists that a user names to a sorted list of entries."""

import fnmatch
import json
import re
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise, takewhile
from posixpath import splitext
from typing import Any, Literal

from ebem_dist import fs
from ebem_dist.errors import InputError
from ebem_dist.fs import Node
from ebem_dist.sources.images import registry
from ebem_dist.sources.listing.entry import Entry, entry_of, merge
from ebem_dist.sources.listing.scenes import natural_order, scene_names, volume_names

_TEXT = (".csv", ".tsv", ".txt", ".dat", ".data")
POINT_SUFFIXES = (".parquet", ".pq", ".npy", ".zarr", *_TEXT, *(f"{text}.gz" for text in _TEXT))
IMAGE_SUFFIXES = registry.SUFFIXES
_WILDCARD = re.compile(r"[*?\[]")
_JUNK = {"__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information", "lost+found"}
# Cameras write _DSC0001.JPG, so a leading underscore alone proves nothing.
_JOB_MARKERS = {"_SUCCESS", "_temporary", "_metadata", "_common_metadata", "_delta_log"}
_PASSED_OVER = _JUNK | _JOB_MARKERS


@dataclass(frozen=True, slots=True)
class _Location:
    """A file, a folder, or a pattern below a folder."""

    root: str
    """The folder that names are relative to."""
    node: Node
    pattern: str = ""


def find(
    inputs: Sequence[str],
    suffixes: Iterable[str],
    *,
    include: Sequence[str] = (),
    exclude: Sequence[str] = (),
    skip: Sequence[str] = (),
) -> list[Entry]:
    """List files, folders, globs and list files, sorted by name.

    `include` and `exclude` are shell patterns for a name or for any folder in it. The paths
    in `skip` are passed over. A missing input or an unreadable folder is an InputError.
    """
    wanted = tuple(suffixes)
    locations = [location for text in inputs for location in _locations(text, wanted)]
    prefixes = _prefixes({location.root for location in locations})
    included, excluded = _matcher(include or ["*"]), _matcher(exclude)
    skipped = frozenset(fs.resolve(fs.absolute(path)) for path in skip)
    found: dict[str, tuple[str, Node]] = {}
    for location in locations:
        start = prefixes[location.root] + _name_below(location.root, location.node.path)
        for name, identity, node in _search(location, start, wanted, excluded, skipped):
            if identity not in skipped and included(name) and not excluded(name):
                found.setdefault(identity, (name, node))
    return _sorted(
        entry_of(name, node)
        for identity, (name, node) in found.items()
        if not _is_alias(identity, node, found)
    )


def combine(entries: Sequence[Entry], how: Literal["bands", "slices"]) -> list[Entry]:
    """One entry for each scene stored a band to a file, or for each folder of slices."""
    names = scene_names(entries) if how == "bands" else volume_names(entries)
    groups: dict[tuple[str, str], list[Entry]] = defaultdict(list)
    for name, entry in zip(names, entries, strict=True):
        groups[name, entry.name.rpartition("/")[0]].append(entry)
    return _sorted(
        merge(name, sorted(parts, key=natural_order)) for (name, _), parts in groups.items()
    )


def unchanged(entry: Entry) -> bool:
    """Whether the entry's files are all still as they were listed."""
    nodes = [fs.look_up(path) for path in entry.paths]
    parts = [entry_of(entry.name, node) for node in nodes if node is not None]
    return len(parts) == len(nodes) and merge(entry.name, parts).fingerprint == entry.fingerprint


def _locations(text: str, wanted: tuple[str, ...]) -> list[_Location]:
    path = fs.absolute(text.removeprefix("@"))
    is_list = path.lower().endswith((".txt", ".lst")) and ".txt" not in wanted
    if not (text.startswith("@") or is_list):
        return [_locate(path)]
    root = path.rpartition("/")[0]
    lines = fs.read_bytes(path).decode("utf-8-sig", "surrogateescape").splitlines()
    located = (
        _locate(fs.absolute(line if _is_absolute(line) else f"{root}/{line}"))
        for line in map(str.strip, lines)
        if line and not line.startswith("#")
    )
    return [_Location(root, location.node, location.pattern) for location in located]


def _is_absolute(path: str) -> bool:
    return path.startswith(("/", "~/")) or fs.is_url(path)


def _locate(path: str) -> _Location:
    """Split a path into the part that exists and a glob. An existing path is never a glob."""
    parts = path.split("/")
    fixed = len(parts)
    while (node := fs.look_up("/".join(parts[:fixed]) or "/")) is None:
        wild = [index for index in range(fixed) if _WILDCARD.search(parts[index])]
        if not wild or path.startswith(("http://", "https://")):
            with fs.reporting("/".join(parts[:fixed])):
                raise FileNotFoundError
        fixed = wild[-1]
    pattern = "/".join(parts[fixed:])
    is_root = node.is_folder and (pattern or not path.lower().endswith(".zarr"))
    return _Location(node.path if is_root else fs.redact(path).rpartition("/")[0], node, pattern)


def _prefixes(roots: set[str]) -> dict[str, str]:
    """Nothing for a single root. Otherwise the shortest end of each that no other root has."""
    if len(roots) == 1:
        return dict.fromkeys(roots, "")
    parts = {root: _full_name(root).split("/") for root in roots}
    prefixes: dict[str, str] = {}
    for length in range(1, max(map(len, parts.values()), default=0) + 1):
        owners = defaultdict(list)
        for root in roots:
            owners["/".join(parts[root][-length:])].append(root)
        prefixes = {same[0]: f"{end}/" for end, same in owners.items() if len(same) == 1} | prefixes
    return {root: prefixes.get(root, f"{_full_name(root)}/") for root in roots}


def _full_name(path: str) -> str:
    return fs.redact(path).rpartition("://")[2].strip("/")


def _name_below(root: str, path: str) -> str:
    """The path below the root. A file outside it is named by its whole path, which is stable."""
    root, path = fs.redact(root).rstrip("/"), fs.redact(path).rstrip("/")
    return path[len(root) + 1 :] if f"{path}/".startswith(f"{root}/") else _full_name(path)


def _search(
    location: _Location,
    start: str,
    wanted: tuple[str, ...],
    excluded: Callable[[str], bool],
    skipped: frozenset[str],
) -> Iterator[tuple[str, str, Node]]:
    """The name, identity and node of each input in one location, whose own name is `start`."""
    start = start.strip("/")
    if not location.node.is_folder:
        folder, _, name = location.node.path.rpartition("/")
        yield start, f"{fs.resolve(folder or '/')}/{name}", location.node
        return
    leads_on, matches = _glob(location.pattern)
    named = splitext(location.pattern)[1].lower()
    wanted = (*wanted, named) if named and not _WILDCARD.search(named) else wanted
    prefix = f"{start}/" if start else ""

    def enter(below: str) -> bool:
        return leads_on(below) and not excluded(prefix + below)

    for below, identity, node in _walk(location.node, enter, skipped):
        if matches(below) and _is_wanted(node, wanted):
            yield (prefix + below).rstrip("/") or fs.basename(node.path), identity, node


def _is_wanted(node: Node, wanted: tuple[str, ...]) -> bool:
    if node.is_folder:
        return ".zarr" in wanted
    # A broken link with no suffix may stand for a folder on a disk that is not mounted.
    is_lost = node.version == fs.BROKEN_LINK and not splitext(node.path)[1]
    return is_lost or node.path.lower().endswith(wanted)


def _glob(pattern: str) -> tuple[Callable[[str], bool], Callable[[str], bool]]:
    """Whether a folder can hold matches, and whether a path is a match or lies in one."""
    if not pattern:
        return lambda _: True, lambda _: True
    from fsspec.utils import glob_translate

    pattern = re.sub(r"(?<=[^/])\*\*+|\*\*+(?=[^/])", "*", pattern)  # As a shell reads them.
    leading = list(takewhile(lambda part: part != "**", pattern.split("/")))
    whole = re.compile(f"{glob_translate(pattern)}|{glob_translate(pattern + '/**')}")
    return (
        lambda path: all(map(fnmatch.fnmatchcase, path.split("/"), leading)),
        lambda path: whole.match(path) is not None,
    )


def _matcher(patterns: Sequence[str]) -> Callable[[str], bool]:
    either = "|".join(fnmatch.translate(f"*/{pattern.strip('/')}/*") for pattern in patterns)
    compiled = re.compile(either or "(?!)")
    return lambda name: compiled.match(f"/{name}/") is not None


def _is_alias(identity: str, node: Node, found: dict[str, tuple[str, Node]]) -> bool:
    """Whether this is a link to a file that is listed under its own name."""
    if not node.is_link or node.version == fs.BROKEN_LINK:
        return False
    target = fs.resolve(node.path)
    return target != identity and target in found


def _sorted(entries: Iterable[Entry]) -> list[Entry]:
    ordered = sorted(entries, key=lambda entry: entry.name)
    for first, second in pairwise(ordered):
        if first.name == second.name:
            raise InputError(
                f"{fs.redact(first.paths[0])} and {fs.redact(second.paths[0])} would both "
                f"be named {first.name}; give a folder that holds both, or rename one"
            )
    return ordered


def _walk(
    top: Node, enter: Callable[[str], bool], skip: frozenset[str]
) -> Iterator[tuple[str, str, Node]]:
    """Yield the path below top, the identity and the node of each file and Zarr data set.

    `enter` chooses folders by their path below top, and `skip` holds resolved paths. Linked
    folders come last, so that a folder is found under its own name where it has one.
    """
    queue = deque([("", top)])
    seen: set[str] = set()
    while queue:
        below, folder = queue.popleft()
        real = fs.resolve(folder.path)
        if real in seen or real in skip:
            continue
        seen.add(real)
        nodes = {node.path.rpartition("/")[2]: node for node in fs.children(folder.path)}
        metadata = _zarr_metadata(nodes)
        if "ebem" in metadata:
            continue
        if metadata.keys() & {"shape", "multiscales"}:
            yield below, real, folder
            continue
        for name, node in nodes.items():
            if name.startswith((".", "~$")) or name in _PASSED_OVER:
                continue
            path = f"{below}/{name}" if below else name
            if not node.is_folder:
                yield path, f"{real}/{name}", node
            elif enter(path) and not node.is_link:
                queue.appendleft((path, node))
            elif enter(path) and not f"{real}/".startswith(f"{fs.resolve(node.path).rstrip('/')}/"):
                queue.append((path, node))


def _zarr_metadata(nodes: dict[str, Node]) -> dict[str, Any]:
    """The keys that tell arrays, OME images and result stores from other folders."""
    if ".zarray" in nodes:
        return _json_object(nodes[".zarray"])
    if ".zattrs" in nodes:
        return _json_object(nodes[".zattrs"])
    document = _json_object(nodes["zarr.json"]) if "zarr.json" in nodes else {}
    if document.get("node_type") != "group":
        return document
    attributes = document.get("attributes", {})
    ome = attributes.get("ome", attributes)
    return {key: True for key in ("ebem", "multiscales") if key in attributes or key in ome}


def _json_object(node: Node) -> dict[str, Any]:
    text = b"" if node.is_folder else fs.read_bytes(node.path)
    try:
        document = json.loads(text)
    except ValueError:
        return {}  # Something else under a name that Zarr uses.
    return document if isinstance(document, dict) else {}
