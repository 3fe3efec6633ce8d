"""From the files, folders, globs and lists that a user names to a listing of entries."""

import fnmatch
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import accumulate, groupby, takewhile
from posixpath import splitext

import numpy as np

from ebem_dist import fs
from ebem_dist.columns import Spread, here, positions
from ebem_dist.errors import InputError
from ebem_dist.fs import Node
from ebem_dist.sources.listing.entry import entry_of, look_up_input, with_sidecars
from ebem_dist.sources.listing.listing import Listing
from ebem_dist.sources.listing.walk import File, Found, Search, Wanted, walk

_WILDCARD = re.compile(r"[*?\[]")


@dataclass(frozen=True, slots=True)
class _Location:
    """A file, a folder, or a pattern below a folder."""

    root: str
    """The folder that names are relative to."""
    node: Node
    pattern: str = ""


def find(
    inputs: Sequence[str],
    wanted: Iterable[str] | Wanted,
    *,
    include: Sequence[str] = (),
    exclude: Sequence[str] = (),
    skip: Sequence[str] = (),
    notes: list[str] | None = None,
    spread: Spread = here,
) -> Listing:
    """List files, folders, globs and list files. `wanted` may be just suffixes.

    `include` and `exclude` are shell patterns for a name or for any folder in it. The paths
    in `skip` are passed over. A missing input or an unreadable folder is an InputError.
    """
    wanted = wanted if isinstance(wanted, Wanted) else Wanted(tuple(wanted))
    locations = [location for text in inputs for location in _locations(text, wanted.suffixes)]
    prefixes = _prefixes({location.root for location in locations})
    included, excluded = _matcher(include), _matcher(exclude)
    skipped = {fs.resolve(fs.absolute(path)) for path in skip}
    found: list[Found] = []
    for is_folder, run in groupby(locations, lambda location: location.node.is_folder):
        files: dict[str, File] = {}
        for location in run:
            top = location.node
            name = (prefixes[location.root] + _name_below(location.root, top.path)).strip("/")
            search = _search(location, name, wanted, included, excluded, set(skipped))
            if is_folder:
                found += _preferred(walk(top.path, search, spread), [] if notes is None else notes)
            elif file := _named_file(top, name, search):
                files.setdefault(file[1], file)
        found.append(Found.of(files.values()))
    return Listing.joined(_once_each(found, may_repeat=len(locations) > 1), spread)


def _named_file(node: Node, name: str, search: Search) -> File | None:
    folder, _, base = node.path.rpartition("/")
    place = f"{fs.resolve(folder or '/')}/{base}"
    if place in search.skip or (search.take and not search.take("")):
        return None
    sidecars = sidecars_beside(node.path, search.wanted.sidecar_names)
    return with_sidecars(entry_of(name, node), sidecars), place, node.is_link


def _preferred(parts: Iterable[tuple[Found, Found]], notes: list[str]) -> list[Found]:
    """Files of the last-resort suffixes count only if there is nothing else."""
    usual, spare = ([one for one in side if one.listing] for side in zip(*parts, strict=True))
    if usual and spare:
        name = min(one.listing[0].name for one in spare)
        notes.append(
            f"Files such as {name} were passed over, since there are ordinary images beside "
            f"them. To segment those instead, give --include '*{splitext(name)[1]}'."
        )
    return usual or spare


def _once_each(found: list[Found], may_repeat: bool) -> list[Listing]:
    """Drop repeats, and links to files that are listed under their own names."""
    if not found or not (may_repeat or any(len(one.links) for one in found)):
        return [one.listing for one in found]
    places = np.concatenate([one.places for one in found])
    distinct, first = np.unique(places, return_index=True)
    kept = np.zeros(len(places), bool)
    kept[first] = True
    listings = []
    for one, end in zip(found, accumulate(len(one.places) for one in found), strict=True):
        own = kept[end - len(one.places) : end]
        is_listed = positions(distinct, one.targets) >= 0
        own[one.links[is_listed & (one.targets != one.places[one.links])]] = False
        listings.append(one.listing.where(own))
    return listings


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
    skip: set[str],
) -> Search:
    """What may be taken at one location, whose own name is `start`."""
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

    suffixes = (*wanted.suffixes, *wanted.last_resort)
    named = splitext(location.pattern)[1].lower()
    if named and not _WILDCARD.search(named):
        suffixes += (named,)
    is_filtered = location.pattern or included or excluded
    return Search(wanted, prefix, enter, take if is_filtered else None, suffixes, skip)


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
