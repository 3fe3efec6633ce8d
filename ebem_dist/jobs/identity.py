"""Which listed file is which of the store's inputs, and what became of those that were not listed.

An input is known by its address: its paths, with its scene and a URL's query. It keeps the name
under which it entered the store, also when its folder is moved or is listed beside another.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from posixpath import commonpath

from ebem_dist import fs
from ebem_dist.errors import InputError
from ebem_dist.sources.listing.entry import Entry, files_of, listed_again, look_up_input
from ebem_dist.store.folder import checksum
from ebem_dist.store.format1 import NO_DIGEST
from ebem_dist.store.records import Record
from ebem_dist.store.root import COPIED_INPUTS

_BLOCK, _BLOCKS = 1 << 18, 32
"""A file of up to so many blocks is digested whole. Of a larger one, so many are, evenly spread."""
Address = tuple[tuple[str, ...], str, str]


def address(entry: Entry) -> Address:
    """Paths without credentials, the part, and the hash of a query."""
    if not fs.is_url(entry.paths[0]):
        return entry.paths, entry.part, ""
    return tuple(map(fs.redact, entry.paths)), entry.part, fs.query_digest(entry.paths[0])


def digest(entry: Entry) -> str:
    """The size and a checksum of a local file, stack or Zarr folder; otherwise nothing."""
    if fs.is_url(path := entry.paths[0]):
        return ""
    try:
        if not entry.fingerprint.startswith(f"{entry.size}-"):  # That of one file begins so.
            files = files_of(entry)
            parts = [fs.read(own, 0, _BLOCK) for own in files[:: len(files) // _BLOCKS + 1]]
        elif entry.size <= _BLOCK * _BLOCKS:
            parts = [fs.read_bytes(path)]
        else:
            starts = ((entry.size - _BLOCK) * index // (_BLOCKS - 1) for index in range(_BLOCKS))
            parts = [fs.read(path, at, at + _BLOCK) for at in starts]
    except (InputError, OSError):  # Its reader will say what is wrong.
        return ""
    return f"{entry.size}-{checksum(b''.join(parts))}"


def _has_digest(record: Record) -> bool:
    return record.digest not in ("", NO_DIGEST)


def _may_be(record: Record, entry: Entry | None) -> bool:
    """Whether nothing shows that the entry has other contents than the record's input had."""
    return entry is not None and (not _has_digest(record) or record.digest == digest(entry))


def identify(
    entries: Sequence[Entry], records: Mapping[str, Record], taken: Collection[str]
) -> list[Entry]:
    """The entries in order of name, each under its name in the store or one that is not `taken`."""
    if not taken:
        return list(entries)
    by_address: dict[Address, list[Record]] = defaultdict(list)
    for record in sorted(records.values(), key=lambda record: record.status == "removed"):
        by_address[record.paths, record.part, record.query].append(record)
    # An archived input's place may be taken by another file, as in a folder that serves as an inbox.
    names = [
        next(
            (
                r.name
                for r in by_address.get(address(e), ())
                if r.status != "removed" or _may_be(r, e)
            ),
            None,
        )
        for e in entries
    ]
    if None in names:
        listed = set(names)
        strays = _Strays(record for name, record in records.items() if name not in listed)
        names = [name or strays.claim(entry) for name, entry in zip(names, entries, strict=True)]
        names = _with_free_names(entries, names, taken)
    named = (
        e if e.name == name else replace(e, name=str(name))
        for e, name in zip(entries, names, strict=True)
    )
    return sorted(named, key=lambda entry: entry.name)


class _Strays:
    """The records whose address was not listed. A new address may be one of theirs."""

    def __init__(self, records: Iterable[Record]) -> None:
        self._by_size: dict[tuple[str, str], list[Record]] = defaultdict(list)
        self._by_path: dict[str, Record] = {}
        self._claimed: set[str] = set()
        for record in (record for record in records if record.paths):
            known = record.digest if _has_digest(record) else record.fingerprint
            size = known.partition("-")[0] if record.digest else known
            self._by_size[fs.basename(record.paths[0]), size.partition("+")[0]].append(record)
            if record.status != "removed":
                self._by_path |= dict.fromkeys(record.paths, record)

    def claim(self, entry: Entry) -> str | None:
        """The name of the input that this is after a move, or after its stack gained or lost files."""
        paths, base = address(entry)[0], fs.basename(entry.paths[0])
        sizes = dict.fromkeys((str(entry.size), entry.fingerprint.partition("+")[0]))
        alike = [record for size in sizes for record in self._by_size.get((base, size), ())]
        contents = digest(entry) if any(record.digest for record in alike) else ""
        moved = (r for r in alike if _same_contents(r, entry, contents) and _has_left(r, paths))
        stacks = (self._by_path[path] for path in paths if path in self._by_path)
        restacked = (record for record in stacks if _is_restacked(record, entry))
        for found in (moved, restacked):
            for record in found:
                if record.name not in self._claimed and record.part == entry.part:
                    self._claimed.add(record.name)
                    return record.name
        return None


def _same_contents(record: Record, entry: Entry, contents: str) -> bool:
    if _has_digest(record):
        return record.digest == contents
    # Format 1 knew an input by its name alone. Here its size must be the same too.
    by_name = record.digest == NO_DIGEST and record.name == entry.name
    return by_name or record.fingerprint.partition("+")[0] == entry.fingerprint.partition("+")[0]


def _has_left(record: Record, paths: Sequence[str]) -> bool:
    """Whether the recorded file is no longer there, or is this very file by another way."""
    return exists(record.paths[0]) is False or fs.resolve(record.paths[0]) == fs.resolve(paths[0])


def _is_restacked(record: Record, entry: Entry) -> bool:
    is_stack = len(record.paths) > 1 or len(entry.paths) > 1
    return is_stack and fs.basename(record.name) == fs.basename(entry.name)


def left_out(entries: Iterable[Entry], records: Mapping[str, Record]) -> Iterator[tuple[str, str]]:
    """Each stack that was listed without one of its files, though that is still there."""
    for entry in entries:
        if (record := records.get(entry.name)) and len(record.paths) > 1:
            others = sorted(set(record.paths).difference(address(entry)[0]))
            if len(others) < len(record.paths):
                yield from ((entry.name, path) for path in others if exists(path))


def _with_free_names(
    entries: Sequence[Entry], names: Sequence[str | None], taken: Collection[str]
) -> list[str | None]:
    """New inputs of one folder get as many of its parents' names in front as keep them all apart."""
    result, used = list(names), set[str]()
    new: dict[str, list[int]] = defaultdict(list)
    prefixes: dict[str, str] = {}
    for index, (entry, name) in enumerate(zip(entries, names, strict=True)):
        path = fs.redact(entry.paths[0])
        folder = (
            path.removesuffix(f"/{entry.name}")
            if path.endswith(f"/{entry.name}")
            else path.rpartition("/")[0]
        )
        if name is None:
            new[folder].append(index)
        elif name.endswith(f"/{entry.name}"):
            prefixes[folder] = name.removesuffix(entry.name)
    for folder, members in new.items():
        parents, prefix = (
            folder.rpartition("://")[2].strip("/").split("/"),
            prefixes.get(folder, ""),
        )
        depth = prefix.count("/")
        while any((name := prefix + entries[i].name) in used or name in taken for i in members):
            depth += 1
            prefix = "/".join(parents[-depth:]) + (
                "/" if depth <= len(parents) else f" ({depth - len(parents) + 1})/"
            )
        for index in members:
            result[index] = name = prefix + entries[index].name
            used.add(name)
    return result


def exists(path: str) -> bool | None:
    """None if there is no telling: a web server hides what it will not give without a signature."""
    try:
        return look_up_input(path) is not None or (
            None if path.startswith(("http:", "https:")) else False
        )
    except InputError:
        return None


@dataclass
class Unlisted:
    """The store's inputs that this run's paths and patterns did not find."""

    present: list[Record] = field(default_factory=list)
    """Still there; with their new paths, if they moved along with listed inputs."""
    gone: list[Record] = field(default_factory=list)
    unreachable: list[Record] = field(default_factory=list)


def locate_unlisted(
    entries: Sequence[Entry], records: Mapping[str, Record], store: str, recheck: bool
) -> Unlisted:
    """Inputs that are already marked as gone are looked for again only with `recheck`."""
    found, listed = Unlisted(), {entry.name for entry in entries}
    unlisted = [record for name, record in records.items() if name not in listed]
    moves = _moves(entries, records) if unlisted else set()
    # Arrays that were given from memory lie in the store, and move with it.
    copied = (path.rpartition(f"/{COPIED_INPUTS}/") for r in unlisted for path in r.paths[:1])
    moves |= {(old + folder[:-1], store + folder[:-1]) for old, folder, _ in copied if folder}
    for record in unlisted:
        is_archived = record.status == "removed"
        states = {False} if is_archived and not recheck else set(map(exists, record.paths))
        if is_archived and True in states and _has_digest(record):
            states = {_may_be(record, listed_again(record.name, record.paths))}
        if True in states:
            found.present.append(record)
        elif None in states:
            found.unreachable.append(record)
        elif paths := _followed(record, moves):
            found.present.append(replace(record, paths=paths))
        else:
            found.gone.append(record)
    return found


def _moves(entries: Sequence[Entry], records: Mapping[str, Record]) -> set[tuple[str, str]]:
    """The old and new name of each folder that is seen to have moved."""
    moves = set()
    for entry in entries:
        record, new = records.get(entry.name), fs.redact(entry.paths[0])
        if record and record.paths and (old := record.paths[0]) != new:
            shared = commonpath([f"x/{path[::-1]}" for path in (old, new)]).removeprefix("x")
            moves.add((old[: len(old) - len(shared)], new[: len(new) - len(shared)]))
    return moves


def _followed(record: Record, moves: Iterable[tuple[str, str]]) -> tuple[str, ...]:
    for old, new in moves:
        paths = tuple(
            new + path.removeprefix(old) for path in record.paths if path.startswith(f"{old}/")
        )
        if paths and exists(paths[0]) and _may_be(record, listed_again(record.name, paths)):
            return paths
    return ()
