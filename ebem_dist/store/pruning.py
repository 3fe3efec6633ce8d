"""--prune, the one thing that deletes results: those superseded, and those of forgotten inputs."""

import math
import re
from collections import defaultdict
from collections.abc import Collection
from dataclasses import replace

from ebem_dist.store.folder import METADATA, Damaged, Folder, escape
from ebem_dist.store.images import read_layer, read_notes, write_pack
from ebem_dist.store.records import Record
from ebem_dist.store.root import Root
from ebem_dist.store.segments import Segment, to_lines

_NOT_BRANCHES = (METADATA, "model")


def prune(root: Root, forgotten: Collection[str]) -> None:
    """First the manifest gives results up, and then whatever it does not point to is deleted.

    So a prune that is interrupted loses nothing, and the next one finishes it.
    """
    rows, manifest = [], root.manifest
    for name in sorted(manifest.keys() - set(forgotten)):
        latest, result = manifest[name], manifest.result(name)
        rows += [result, latest] if result and not latest.location else [latest]
    rows = _repacked(root, rows)
    root.rewrite(Segment.from_lines(to_lines(rows)))
    live: dict[str, set[str]] = defaultdict(set)
    for row in rows:
        if row.location:
            live[row.folder] |= {row.location, escape(row.name)}
    needed = {folder.partition("/")[0] for folder in live} | {root.state["current"]}
    generations = [name for name in root.folder.children() if re.fullmatch(r"g\d+", name)]
    root.remove([name for name in generations if name not in needed])
    for name in needed.intersection(generations):
        _sweep(root.folder, name, live)


def _sweep(store: Folder, path: str, live: dict[str, set[str]]) -> None:
    for branch in (store / path).children():
        folder = store / path / branch
        if branch in _NOT_BRANCHES or branch.endswith(".partial"):
            continue
        if re.fullmatch(r"r\d+(-\d+)?", branch):
            if f"{path}/{branch}" in live:
                _sweep(store, f"{path}/{branch}", live)
            else:
                folder.remove()
            continue
        for node in folder.children():
            kept = f"packs/{node}" if branch == "packs" else node
            if kept not in live[path] and node != METADATA and not node.endswith(".partial"):
                (folder / node).remove()


def _repacked(root: Root, rows: list[Record]) -> list[Record]:
    """Copy the images that are still needed out of each pack that also holds others."""
    packs: dict[tuple[str, str], list[int]] = defaultdict(list)
    for index, row in enumerate(rows):
        if row.offset is not None:
            packs[row.folder, str(row.location)].append(index)
    for (path, location), members in packs.items():
        folder, kept = root.folder / path, [rows[index] for index in members]
        try:
            [length] = (folder / location / "labels").required_node()["shape"]
            if sum(math.prod(row.shape) for row in kept) == length:
                continue
            layers = {"labels", "confidence", "unexplained"} & {*(folder / location).children()}
            images = [{layer: read_layer(folder, row, layer) for layer in layers} for row in kept]
            notes = [read_notes(folder, row) for row in kept]
        except Damaged:
            continue  # It stays whole until its images have been labelled again.
        moved, offset = write_pack(folder, images, notes), 0
        for index, row in zip(members, kept, strict=True):
            rows[index] = replace(row, location=moved, offset=offset)
            offset += math.prod(row.shape)
    return rows
