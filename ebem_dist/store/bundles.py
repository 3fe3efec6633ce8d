"""Small groups of arrays, and the second copy of whatever a rerun could not make again."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple, TypeVar

from ebem_dist.arrays import Array
from ebem_dist.store.folder import Damaged, Folder

BACKUP = "backup"
"""This group repeats the root's metadata, the manifest, and each generation's metadata and model."""
Value = TypeVar("Value")


class Bundle(NamedTuple):
    """A group's attributes and its arrays."""

    attributes: dict[str, Any]
    arrays: dict[str, Array]


def write_bundle(folder: Folder, bundle: Bundle) -> None:
    """The group's own metadata come last, so a bundle that exists is whole."""
    for name, values in bundle.arrays.items():
        (folder / name).write_array(values)
    folder.write_group(bundle.attributes | {"arrays": list(bundle.arrays)})


def read_bundle(folder: Folder) -> Bundle | None:
    attributes = folder.attributes()
    if attributes is None:
        return None
    names = attributes.pop("arrays")
    return Bundle(attributes, {name: (folder / name).read_array() for name in names})


def copies(store: Folder, path: str) -> tuple[Folder, Folder]:
    """A node and its second copy. The root's path is empty."""
    return (store / path, store / BACKUP / path) if path else (store, store / BACKUP)


def write_twice(store: Folder, path: str, write: Callable[[Folder], None]) -> None:
    """The second copy comes first, so that it is never behind what readers have seen."""
    for folder in reversed(copies(store, path)):
        write(folder)


def read_either(store: Folder, path: str, read: Callable[[Folder], Value]) -> Value:
    first, second = copies(store, path)
    try:
        return read(first)
    except Damaged:
        with suppress(Damaged):
            return read(second)
        raise
