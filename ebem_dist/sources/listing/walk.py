"""Finding the inputs below a folder. Once it turns out to hold very many, workers share the rest."""

import json
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from posixpath import splitext
from typing import Any, NamedTuple

import numpy as np

from ebem_dist import fs
from ebem_dist.arrays import Array
from ebem_dist.columns import Spread, here, keys, spread_for
from ebem_dist.fs import Node
from ebem_dist.sources.listing.entry import Entry, entry_of, with_sidecars
from ebem_dist.sources.listing.ledger import LEDGER, Exports
from ebem_dist.sources.listing.listing import Listing

SLIDE_PHOTOGRAPHS = {"thumbnail", "label", "macro", "overview", "map", "probability"}
"""The names of the pictures that slide scanners save beside the slide."""
IN_TASK = 1 << 13
"""About how many files a task looks up. It hands back the folders that it did not reach."""
_MOST_TASKS = 128
_JUNK = {"__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information", "lost+found"}
# Cameras write _DSC0001.JPG, so a leading underscore alone proves nothing.
_JOB_MARKERS = {"_SUCCESS", "_temporary", "_metadata", "_common_metadata", "_delta_log"}
_PASSED_OVER = _JUNK | _JOB_MARKERS
_ABOUT_FOLDER = {"zarr.json", ".zarray", ".zattrs", ".zgroup", LEDGER}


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
class Search:
    """What may be taken below one folder. The filters are given paths below that folder."""

    wanted: Wanted
    prefix: str
    """Goes in front of every name."""
    enter: Callable[[str], bool]
    """For folders."""
    take: Callable[[str], bool] | None
    """For inputs. None takes all, which spares a call for each of a million files."""
    suffixes: tuple[str, ...]
    skip: set[str]
    """Resolved paths. The folders that have been searched join them."""


File = tuple[Entry, str, bool]
"""An entry, its path with its folder's links followed, and whether it is itself a link."""


class Found(NamedTuple):
    """Entries, with what it takes to tell which are the same file."""

    listing: Listing
    places: Array
    """The key of each one's path, with its folder's links followed."""
    links: Array
    """Which of them are links."""
    targets: Array
    """The key of the path to which each of those leads."""

    @classmethod
    def of(cls, files: Iterable[File]) -> "Found":
        entries, places, is_link = list(zip(*sorted(files, key=_name), strict=True)) or ((),) * 3
        links = np.flatnonzero(is_link)
        targets = keys(fs.resolve(entries[index].paths[0]) for index in links)
        return cls(Listing.of(entries), keys(places), links, targets)


def _name(file: File) -> str:
    return file[0].name


class _Folder(NamedTuple):
    below: str
    """Its path below the folder that the user named."""
    path: str
    exports: Exports
    names: str = ""
    """In a part of a large folder, the names that it covers, joined by slashes."""


@dataclass
class _Progress:
    """What one task has done, and what it leaves to others."""

    waiting: list[_Folder]
    """Folders still to search. The last is next."""
    linked: list[_Folder] = field(default_factory=list)
    """Links to folders, which are followed once all the others have been searched."""
    searched: list[str] = field(default_factory=list)
    """Resolved paths."""
    files: int = 0
    """How many it has looked up."""
    ahead: int = 0
    """How many files of large folders it has seen by name alone, and left in `waiting`."""


def walk(top: str, search: Search, spread: Spread) -> Iterator[tuple[Found, Found]]:
    """The files and Zarr data sets below a folder, in parts: ordinary ones, and last resorts.

    Linked folders come last, so that a folder is found under its own name where it has one.
    """
    starts, known = deque([_Folder("", top, Exports())]), 0
    while starts:
        waiting = [starts.popleft()]
        linked: list[_Folder] = []
        while waiting:
            run = spread_for(known, spread if len(waiting) > 1 else here)
            step = len(waiting) if run is here else -(-len(waiting) // _MOST_TASKS)
            shares = [waiting[at : at + step] for at in range(0, len(waiting), step)]
            waiting = []
            for usual, spare, progress in run(list_folders, shares, search):
                yield usual, spare
                waiting += progress.waiting
                linked += progress.linked
                search.skip.update(progress.searched)
                known += max(progress.files, progress.ahead)
        starts += _in_order_of_precedence(linked)


def _in_order_of_precedence(links: list[_Folder]) -> list[_Folder]:
    """Of several links to one folder, the first names its inputs, so stores depend on this order.

    A folder's own links come first, by name, and then those of its subfolders, last name first.
    """
    by_name = sorted(links, key=lambda link: link.below)
    after_any_name = chr(sys.maxunicode)
    return sorted(
        by_name, key=lambda link: [*link.below.split("/")[:-1], after_any_name], reverse=True
    )


def list_folders(folders: list[_Folder], search: Search) -> tuple[Found, Found, _Progress]:
    """One task's search of about IN_TASK files: ordinary inputs, last resorts, and what is left.

    It goes in order of name, so that the listings of different tasks seldom interleave.
    """
    progress, last_resort = _Progress(list(folders)), search.wanted.last_resort
    usual: list[File] = []
    spare: list[File] = []
    # A list of exports may be long, so the task that has read it keeps the folders below it.
    while progress.waiting and (progress.files < IN_TASK or progress.waiting[-1].exports):
        for file in _visit(progress.waiting.pop(), search, progress):
            (spare if file[0].name.lower().endswith(last_resort) else usual).append(file)
    return Found.of(usual), Found.of(spare), progress


def _visit(folder: _Folder, search: Search, progress: _Progress) -> Iterable[File]:
    """The inputs directly in a folder. Further folders go into `progress`."""
    wanted, real, names = search.wanted, fs.resolve(folder.path), None
    if folder.names:
        part = fs.children(folder.path, folder.names.split("/"))
        return _files(folder, real, part, search, progress)
    if real in search.skip:
        return ()
    progress.searched.append(real)
    if not fs.is_url(folder.path):  # An object store gives sizes and times along with the names.
        with fs.reporting(folder.path):
            names = fs.names_in(folder.path)
    many = names if names and len(names) > IN_TASK else None
    children = fs.children(folder.path, sorted(_ABOUT_FOLDER.intersection(many)) if many else names)
    start = len(folder.path.rstrip("/")) + 1
    about = {name: node for node in children if (name := node.path[start:]) in _ABOUT_FOLDER}
    metadata = _zarr_metadata(about)
    if "ebem" in metadata or _is_slide_photograph(metadata, folder.below):
        return ()
    is_group = ".zgroup" in about or metadata.get("node_type") == "group"
    if metadata.keys() & {"shape", "multiscales"} or (is_group and wanted.is_dataset(folder.path)):
        progress.files += len(children)
        if ".zarr" not in search.suffixes or (search.take and not search.take(folder.below)):
            return ()
        name = (search.prefix + folder.below).rstrip("/") or fs.basename(folder.path)
        return [(entry_of(name, Node(folder.path, True, 0, 0.0, "")), real, False)]
    if LEDGER in about and not wanted.exports:
        ledger = fs.read_bytes(about[LEDGER].path)
        folder = folder._replace(exports=folder.exports.including(folder.path, ledger))
    if not many:
        return _files(folder, real, children, search, progress)
    progress.ahead += len(many)
    progress.waiting += reversed([folder._replace(names=part) for part in _parts(many)])
    return ()


def _stem(name: str) -> str:
    return name.partition(".")[0]


def _parts(names: list[str]) -> Iterator[str]:
    """A large folder's names in runs, each of which has its files' sidecars."""
    names, start = sorted(names, key=_stem), 0
    while start < len(names):
        stop = start + IN_TASK
        while stop < len(names) and _stem(names[stop]) == _stem(names[stop - 1]):
            stop += 1
        yield "/".join(names[start:stop])
        start = stop


def _files(
    folder: _Folder, real: str, children: Sequence[Node], search: Search, progress: _Progress
) -> Iterator[File]:
    wanted, take, skip, exports = search.wanted, search.take, search.skip, folder.exports or ()
    start, below = len(folder.path.rstrip("/")) + 1, f"{folder.below}/" if folder.below else ""
    # Sidecars and folders are among these. In a folder of images they are few.
    others = {n.path[start:]: n for n in children if not n.path.lower().endswith(wanted.suffixes)}
    stems, inner = set(map(_stem, others)), []
    progress.files += len(children)
    for node in children:
        name = node.path[start:]
        if name.startswith((".", "~$")) or name in _PASSED_OVER:
            continue
        path = below + name
        if node.is_folder:
            if not search.enter(path):
                continue
            if not node.is_link:
                inner.append(_Folder(path, node.path, folder.exports))
            elif not f"{real}/".startswith(f"{fs.resolve(node.path).rstrip('/')}/"):
                progress.linked.append(_Folder(path, node.path, folder.exports))
            continue
        place = node.path if real == folder.path else f"{real}/{name}"
        if (take and not take(path)) or place in skip or node.path in exports:
            continue
        if name not in others or _is_wanted(node, search):
            entry = entry_of(search.prefix + path, node)
            if stems and _stem(name) in stems:
                beside = map(others.get, wanted.sidecar_names(name))
                entry = with_sidecars(entry, (one for one in beside if one and not one.is_folder))
            yield entry, place, node.is_link and node.version != fs.BROKEN_LINK
    progress.waiting += sorted(inner, key=lambda one: f"{one.below}/", reverse=True)


def _is_wanted(node: Node, search: Search) -> bool:
    # A broken link with no suffix may stand for a folder on a disk that is not mounted.
    is_lost = node.version == fs.BROKEN_LINK and not splitext(node.path)[1]
    has_suffix = node.path.lower().endswith(search.suffixes)
    return is_lost or has_suffix or search.wanted.recognises(node.path)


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
