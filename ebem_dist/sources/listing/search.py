"""From the files, folders, globs and lists that a user names to a sorted list of entries."""

import fnmatch
import json
import re
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise, takewhile
from operator import attrgetter
from posixpath import splitext
from typing import Any

from ebem_dist import fs
from ebem_dist.errors import InputError
from ebem_dist.fs import Node
from ebem_dist.sources.listing.entry import Entry, entry_of, look_up_input, with_sidecars
from ebem_dist.sources.listing.ledger import LEDGER, Exports

SLIDE_PHOTOGRAPHS = {"thumbnail", "label", "macro", "overview", "map", "probability"}
"""The names of the pictures that slide scanners save beside the slide."""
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


@dataclass(frozen=True, slots=True)
class Wanted:
    """Which files of a folder are inputs."""

    suffixes: tuple[str, ...]
    last_resort: tuple[str, ...] = ()
    """Suffixes that count only in a folder that has no other inputs."""
    recognises: Callable[[str], bool] = lambda path: False
    """Asked about files of other suffixes."""
    is_dataset: Callable[[str], bool] = lambda path: False
    """Whether a Zarr group is one input, and not a folder of them."""
    sidecar_names: Callable[[str], list[str]] = lambda name: []
    exports: bool = False
    """Whether our own exports count too."""


@dataclass(frozen=True, slots=True)
class _Filters:
    """What one location's search may take, each by its path below that location."""

    enter: Callable[[str], bool]
    """For folders."""
    take: Callable[[str], bool] | None
    """For inputs. None takes all, which spares a call for each of a million files."""
    suffixes: tuple[str, ...]
    skip: frozenset[str]
    """Resolved paths."""


_Found = tuple[Entry, str, bool]
"""An entry, its path with its folder's links followed, and whether it is itself a link."""


def find(
    inputs: Sequence[str],
    wanted: Iterable[str] | Wanted,
    *,
    include: Sequence[str] = (),
    exclude: Sequence[str] = (),
    skip: Sequence[str] = (),
    notes: list[str] | None = None,
) -> list[Entry]:
    """List files, folders, globs and list files, sorted by name. `wanted` may be just suffixes.

    `include` and `exclude` are shell patterns for a name or for any folder in it. The paths
    in `skip` are passed over. A missing input or an unreadable folder is an InputError.
    """
    wanted = wanted if isinstance(wanted, Wanted) else Wanted(tuple(wanted))
    locations = [location for text in inputs for location in _locations(text, wanted.suffixes)]
    prefixes = _prefixes({location.root for location in locations})
    included, excluded = _matcher(include), _matcher(exclude)
    skipped = frozenset(fs.resolve(fs.absolute(path)) for path in skip)
    entries: list[Entry] = []
    identities: list[str] = []
    links: list[int] = []
    for location in locations:
        start = (prefixes[location.root] + _name_below(location.root, location.node.path)).strip(
            "/"
        )
        found = _search(location, start, wanted, included, excluded, skipped)
        for entry, identity, is_link in _preferred(found, wanted, [] if notes is None else notes):
            if is_link:
                links.append(len(entries))
            entries.append(entry)
            identities.append(identity)
    if links or len(locations) > 1:
        entries = _once_each(entries, identities, links)
    return sorted_by_name(entries)


def _preferred(found: Iterable[_Found], wanted: Wanted, notes: list[str]) -> Iterator[_Found]:
    """Files of the last-resort suffixes count only if there is nothing else."""
    spare, has_usual = [], False
    for one in found:
        if one[0].name.lower().endswith(wanted.last_resort):
            spare.append(one)
        else:
            has_usual = True
            yield one
    if not has_usual:
        yield from spare
    elif spare:
        name = spare[0][0].name
        notes.append(
            f"Files such as {name} were passed over, since there are ordinary images beside "
            f"them. To segment those instead, give --include '*{splitext(name)[1]}'."
        )


def _once_each(entries: list[Entry], identities: list[str], links: list[int]) -> list[Entry]:
    """Drop repeats, and links to files that are listed under their own names."""
    first = dict(zip(reversed(identities), reversed(entries), strict=True))
    targets = {identities[index]: fs.resolve(entries[index].paths[0]) for index in links}
    aliases = {link for link, target in targets.items() if target != link and target in first}
    return [entry for identity, entry in first.items() if identity not in aliases]


def sidecars_beside(path: str, names: Callable[[str], list[str]]) -> tuple[Node, ...]:
    """Look up a file's sidecars one by one. A signed URL gives access to no other file."""
    folder, _, name = path.rpartition("/")
    found = []
    for one in [] if fs.is_url(path) and "?" in path else names(name):
        with suppress(InputError):  # Without the right to list, a store denies what is absent.
            if (node := fs.look_up(f"{folder}/{one}")) and not node.is_folder:
                found.append(node)
    return tuple(found)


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
    while (node := look_up_input("/".join(parts[:fixed]) or "/")) is None:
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
    wanted: Wanted,
    included: Callable[[str], bool] | None,
    excluded: Callable[[str], bool] | None,
    skip: frozenset[str],
) -> Iterable[_Found]:
    """The inputs at one location, whose own name is `start`."""
    top, prefix = location.node, f"{start}/" if start else ""
    leads_on, matches = _glob(location.pattern)

    def enter(below: str) -> bool:
        return leads_on(below) and not (excluded and excluded(prefix + below))

    def take(below: str) -> bool:
        name = (prefix + below).rstrip("/") or fs.basename(top.path)
        return (
            matches(below)
            and (not included or included(name))
            and not (excluded and excluded(name))
        )

    if not top.is_folder:
        folder, _, name = top.path.rpartition("/")
        if (identity := f"{fs.resolve(folder or '/')}/{name}") in skip or not take(""):
            return []
        sidecars = sidecars_beside(top.path, wanted.sidecar_names)
        return [(with_sidecars(entry_of(start, top), sidecars), identity, top.is_link)]
    suffixes = (*wanted.suffixes, *wanted.last_resort)
    named = splitext(location.pattern)[1].lower()
    if named and not _WILDCARD.search(named):
        suffixes += (named,)
    is_filtered = location.pattern or included or excluded
    return _walk(
        top, prefix, wanted, _Filters(enter, take if is_filtered else None, suffixes, skip)
    )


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


def _matcher(patterns: Sequence[str]) -> Callable[[str], bool] | None:
    either = "|".join(fnmatch.translate(f"*/{pattern.strip('/')}/*") for pattern in patterns)
    compiled = re.compile(either)
    return (lambda name: compiled.match(f"/{name}/") is not None) if patterns else None


def sorted_by_name(entries: Iterable[Entry]) -> list[Entry]:
    ordered = sorted(entries, key=attrgetter("name"))
    for first, second in pairwise(ordered):
        if first.name == second.name:
            raise InputError(
                f"{fs.redact(first.paths[0])} and {fs.redact(second.paths[0])} would both "
                f"be named {first.name}; give a folder that holds both, or rename one"
            )
    return ordered


def _walk(top: Node, prefix: str, wanted: Wanted, filters: _Filters) -> Iterator[_Found]:
    """The files and Zarr data sets below a folder, named by `prefix` and their path below it.

    Linked folders come last, so that a folder is found under its own name where it has one.
    """
    queue = deque([("", top)])
    seen: set[str] = set()
    exports = Exports()
    take, suffixes, skip = filters.take, filters.suffixes, filters.skip
    while queue:
        below, folder = queue.popleft()
        real = fs.resolve(folder.path)
        if real in seen or real in skip:
            continue
        seen.add(real)
        children, start = fs.children(folder.path), len(folder.path.rstrip("/")) + 1
        # Metadata, sidecars and folders are among these. In a folder of images they are few.
        others = {
            n.path[start:]: n for n in children if not n.path.lower().endswith(wanted.suffixes)
        }
        metadata = _zarr_metadata(others)
        if "ebem" in metadata or _is_slide_photograph(metadata, below):
            continue
        is_group = ".zgroup" in others or metadata.get("node_type") == "group"
        if metadata.keys() & {"shape", "multiscales"} or (
            is_group and wanted.is_dataset(folder.path)
        ):
            if ".zarr" in suffixes and (not take or take(below)):
                name = (prefix + below).rstrip("/") or fs.basename(folder.path)
                yield entry_of(name, folder), real, False
            continue
        if LEDGER in others and not wanted.exports:
            exports.add(folder.path, fs.read_bytes(others[LEDGER].path))
        stems, has_exports = {name.partition(".")[0] for name in others}, bool(exports)
        folders = []
        while children:
            node = children.pop()  # So that a million nodes give way to their entries one by one.
            name = node.path[start:]
            if name.startswith((".", "~$")) or name in _PASSED_OVER:
                continue
            path = f"{below}/{name}" if below else name
            if node.is_folder:
                folders.append((path, node))
                continue
            identity = node.path if real == folder.path else f"{real}/{name}"
            if (
                (take and not take(path))
                or identity in skip
                or (has_exports and node.path in exports)
            ):
                continue
            if name not in others or _is_wanted(node, suffixes, wanted):
                entry = entry_of(prefix + path, node)
                if stems and name.partition(".")[0] in stems:
                    beside = map(others.get, wanted.sidecar_names(name))
                    entry = with_sidecars(
                        entry, (one for one in beside if one and not one.is_folder)
                    )
                yield entry, identity, node.is_link and node.version != fs.BROKEN_LINK
        for path, node in reversed(folders):
            if filters.enter(path) and not node.is_link:
                queue.appendleft((path, node))
            elif filters.enter(path) and not f"{real}/".startswith(
                f"{fs.resolve(node.path).rstrip('/')}/"
            ):
                queue.append((path, node))


def _is_wanted(node: Node, suffixes: tuple[str, ...], wanted: Wanted) -> bool:
    # A broken link with no suffix may stand for a folder on a disk that is not mounted.
    is_lost = node.version == fs.BROKEN_LINK and not splitext(node.path)[1]
    return is_lost or node.path.lower().endswith(suffixes) or wanted.recognises(node.path)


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
    known = attributes | attributes.get("ome", {})
    return {"node_type": "group"} | {k: known[k] for k in ("ebem", "multiscales") if k in known}


def _is_slide_photograph(metadata: dict[str, Any], below: str) -> bool:
    """bioformats2raw writes a slide's label and overview as further, numbered series."""
    titles = [str(pyramid.get("name", "")) for pyramid in metadata.get("multiscales", ())]
    is_series = below.rpartition("/")[2].isdigit()
    return is_series and any(t.lower().removesuffix(" image") in SLIDE_PHOTOGRAPHS for t in titles)


def _json_object(node: Node) -> dict[str, Any]:
    text = b"" if node.is_folder else fs.read_bytes(node.path)
    try:
        document = json.loads(text)
    except ValueError:
        return {}  # Something else under a name that Zarr uses.
    return document if isinstance(document, dict) else {}
