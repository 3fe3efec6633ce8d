"""Finding damage in a store, and what can be done about it without the inputs."""

import secrets
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ebem_dist.store.bundles import copies
from ebem_dist.store.folder import (
    METADATA,
    Damaged,
    Folder,
    StoreError,
    escape,
    is_intact,
    is_sealed,
)
from ebem_dist.store.images import layer_folder
from ebem_dist.store.records import Record
from ebem_dist.store.root import Root
from ebem_dist.store.segments import Segment, to_lines


@dataclass
class Damage:
    files: list[str] = field(default_factory=list)
    """A sentence on each damaged file that was found."""
    restorable: list[tuple[Folder, Folder, bool]] = field(default_factory=list)
    """A whole copy, the damaged one, and whether all below them is concerned or just the group."""
    lost: list[str] = field(default_factory=list)
    """The paths of which both copies are damaged."""
    results: list[Record] = field(default_factory=list)
    checked: int = 0
    """How many results were checked."""


def find_damage(root: Root, seconds: float = np.inf) -> Damage:
    """Check the root, the manifest and the current model; then results, for as long as given.

    A check with a time limit begins at a random result, so that nightly runs come to cover all.
    """
    damage, checked = Damage(), {""}

    def check_generation(name: str) -> None:
        if name not in checked and root.format > 1:
            checked.add(name)
            _check_copies(root, name, Folder.required_node, damage, deep=False)
            if name not in damage.lost and root.generation(name).labels:
                _check_copies(root, f"{name}/model", _check_node, damage)

    if root.format > 1 and root.state["generations"]:
        _check_copies(root, "", Folder.required_node, damage, deep=False)
    for name in root.state["manifest"]:
        _check_copies(root, f"manifest/{name}", Segment.read, damage)
    check_generation(root.state["current"] or "")
    if any(path.startswith("manifest/") for path in damage.lost):
        return damage
    first, deadline = secrets.randbelow(len(root.manifest) or 1), time.monotonic() + seconds
    packs: dict[tuple[str, str | None], bool] = {}
    for record in root.manifest.results(first):
        if time.monotonic() > deadline:
            break
        check_generation(record.generation)
        damage.checked += 1
        if record.generation in damage.lost or not _is_whole(root, record, packs, damage, deadline):
            damage.results.append(record)
    root.manifest.release()
    return damage


def mend(root: Root, damage: Damage) -> None:
    """Restore what has a second copy, and mark damaged results for the next run to make again."""
    for whole, broken, deep in damage.restorable:
        _copy(whole, broken, deep)
    if lost := {path.removeprefix("manifest/") for path in damage.lost} & {*root.state["manifest"]}:
        # Their inputs become new to the store, and so are labelled again.
        root.commit(manifest=[name for name in root.state["manifest"] if name not in lost])
    cause = "its stored result is damaged; run the job again, with this input, to mend it"
    latest = (root.manifest[record.name] for record in damage.results)
    if rows := [replace(row, status="failed", cause=cause) for row in latest if row.cause != cause]:
        root.abandon()
        root.append(to_lines(rows))


def _check_copies(
    root: Root, path: str, check: Callable[[Folder], Any], damage: Damage, deep: bool = True
) -> None:
    whole, pair = [], copies(root.folder, path)
    for folder in pair:
        try:
            check(folder)
            whole.append(folder)
        except StoreError as error:
            _note(error, damage)
    if len(whole) == 1:
        damage.restorable.append((whole[0], pair[whole[0] == pair[0]], deep))
    elif not whole:
        damage.lost.append(path)


def _note(error: StoreError, damage: Damage) -> None:
    """A store that cannot be reached is not a damaged one."""
    if not isinstance(error, Damaged):
        raise error
    damage.files.append(error.finding)


def _copy(source: Folder, target: Folder, deep: bool) -> None:
    names = [name for name in source.children() if not name.endswith(".partial")] if deep else []
    for name in [*(name for name in names if name != METADATA), METADATA]:
        if name == METADATA or name.startswith("c."):
            target.write(name, source.read(name) or b"")
        else:
            _copy(source / name, target / name, deep)


def _is_whole(
    root: Root,
    record: Record,
    packs: dict[tuple[str, str | None], bool],
    damage: Damage,
    deadline: float,
) -> bool:
    folder, key = root.folder_of(record), (record.folder, record.location)
    if record.offset is not None and key in packs:
        return packs[key]
    packs[key] = True
    try:
        for group in _groups(root, record):
            _check_node(group, deadline)
        if (objects := folder / "objects" / escape(record.name)).read(METADATA) is not None:
            _check_node(objects, deadline)
    except StoreError as error:
        _note(error, damage)
        packs[key] = False
    return packs[key] if record.offset is not None else packs.pop(key)


def _groups(root: Root, record: Record) -> Iterator[Folder]:
    """The nodes that hold an input's layers."""
    folder, location = root.folder_of(record), str(record.location)
    if not record.axes:
        yield folder / location
        return
    if record.offset is not None:
        (folder / location).required_node()
    wanted = root.generation(record.generation).settings.labelling
    layers = {"confidence": wanted.confidence, "unexplained": wanted.unexplained}
    for layer, stored in ({"labels": True, "pixels": wanted.with_pixels} | layers).items():
        if stored:
            yield layer_folder(folder, location, layer)


def _check_node(folder: Folder, deadline: float = np.inf) -> None:
    """An array, or a group with the arrays that its attributes list."""
    node = folder.required_node()
    attributes = node["attributes"]
    if node["node_type"] == "array":
        _check_chunks(folder, node, deadline)
    pyramids = attributes.get("ome", {}).get("multiscales", ())
    levels = [level["path"] for pyramid in pyramids for level in pyramid["datasets"]]
    for name in (*attributes.get("arrays", ()), *attributes.get("layers", ()), *levels):
        _check_node(folder / name, deadline)


def _check_chunks(folder: Folder, node: dict[str, Any], deadline: float) -> None:
    chunk = node["chunk_grid"]["configuration"]["chunk_shape"]
    shard = node["codecs"][0].get("configuration", {}).get("chunk_shape")
    for index in np.ndindex(
        *(-(-size // step) for size, step in zip(node["shape"], chunk, strict=True))
    ):
        if time.monotonic() > deadline:
            return
        name = ".".join(["c", *map(str, index)])
        if not is_sealed(node):  # Of format 1, one can only tell whether a chunk decodes.
            with folder.decoding():
                folder.open_array(sparse=folder.url.endswith("/unexplained")).blocks[index]
        elif (data := folder.read(name)) is None:
            raise Damaged(f"{folder.url}/{name}", "is missing")
        elif not (_is_intact_shard(data, chunk[0] // shard[0]) if shard else is_intact(data)):
            raise Damaged(f"{folder.url}/{name}")


def _is_intact_shard(data: bytes, chunks: int) -> bool:
    index = data[-16 * chunks - 4 :]
    if len(index) != 16 * chunks + 4 or not is_intact(index):
        return False
    places = np.frombuffer(index[:-4], "<u8").reshape(-1, 2).tolist()
    return all(is_intact(data[start : start + size]) for start, size in places)
