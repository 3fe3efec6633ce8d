"""The table of one image's objects, in the group `objects` of its result.

It is stored in parts, each a float64 array (columns, objects): one for each window, with the
objects that lie wholly in it, and a last one for those that were joined across windows. Objects
are numbered from 1 in that order. The group's attributes are written last, and name the parts.
"""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ebem_dist.arrays import Array
from ebem_dist.store.folder import METADATA, Folder, checksum

GROUP = "objects"
Columns = dict[str, Array]


@dataclass(frozen=True)
class Index:
    rules: dict[str, Any]
    """All that decided the objects, besides the stored labels."""
    window: list[int]
    columns: dict[str, str]
    """Each column's name and type."""
    counts: list[int]
    """The objects in each part."""
    seams: list[int]
    """The pieces on each window's seams."""


def _node(result: Folder, rules: Mapping[str, Any], part: int | str) -> Folder:
    """Named by the rules, so that a reader never mixes an old table with a new one."""
    return result / GROUP / f"{checksum(json.dumps(rules, sort_keys=True).encode())}-{part}"


def write_part(result: Folder, rules: Mapping[str, Any], part: int, columns: Columns) -> None:
    if len(columns["label"]):
        _node(result, rules, part).write_array(np.array(list(columns.values()), np.float64))


def publish(result: Folder, index: Index, on_seams: Sequence[Array]) -> None:
    """`on_seams` has, for each window, the object of each piece on its seams, or 0 for none."""
    if any(index.seams):
        _node(result, index.rules, "seams").write_array(np.concatenate(on_seams))
    (group := result / GROUP).write_group(asdict(index))
    for child in group.children():
        current = (group / child).url.startswith(_node(result, index.rules, "").url)
        if child != METADATA and not current:
            (group / child).remove()


@dataclass(frozen=True)
class ObjectTable:
    result: Folder
    index: Index

    @classmethod
    def open(cls, result: Folder, rules: Mapping[str, Any]) -> "ObjectTable | None":
        """None unless the result has objects that were found by these rules."""
        found = (result / GROUP).attributes()
        return cls(result, Index(**found)) if found and found["rules"] == rules else None

    @cached_property
    def firsts(self) -> list[int]:
        """The number of each part's first object."""
        return np.cumsum([1, *self.index.counts[:-1]]).tolist()

    def part(self, part: int) -> Columns:
        count, types = self.index.counts[part], self.index.columns
        node = _node(self.result, self.index.rules, part)
        values = node.read_array() if count else np.empty((len(types), 0))
        columns = {name: own.astype(types[name]) for name, own in zip(types, values, strict=True)}
        return {"object": self.firsts[part] + np.arange(count)} | columns

    def parts(self) -> Iterator[Columns]:
        return map(self.part, range(len(self.index.counts)))

    @cached_property
    def on_seams(self) -> list[Array]:
        """As given to `publish`."""
        sizes, node = self.index.seams, _node(self.result, self.index.rules, "seams")
        return np.split(node.read_array() if any(sizes) else np.empty(0), np.cumsum(sizes)[:-1])
