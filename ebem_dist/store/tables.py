"""The results for one file of a point set: arrays in its row order."""

from typing import Any

from ebem_dist.arrays import Array
from ebem_dist.errors import UsageError
from ebem_dist.store.folder import Folder, escape
from ebem_dist.store.records import Record

NO_ID = -(2**63)
"""Stands for a missing whole-number id."""


def write_rows(
    generation: Folder,
    name: str,
    rows: int,
    chunk: int,
    start: int,
    layers: dict[str, Array],
    id_column: str | None,
) -> str:
    """Write the chunk that begins at row `start` of each layer, and return the file's location."""
    location = f"tables/{escape(name)}"
    for layer, values in layers.items():
        array, width = generation / location / layer, values.shape[1:]
        chunks = (min(chunk, rows), *width)
        array.write_chunk([start // chunk, *(0 for _ in width)], chunks, values)
        if not start:
            array.declare_array((rows, *width), chunks, values.dtype)
    if not start:
        (generation / location).write_group({"layers": list(layers), "id_column": id_column})
    return location


def read_rows(generation: Folder, record: Record, layer: str) -> Any:
    """A layer as a Zarr array."""
    group = generation / str(record.location)
    if layer not in group.required_node()["attributes"]["layers"]:
        raise UsageError(f"{record.name} was stored without {layer}. Run with its flag to add it.")
    return (group / layer).open_array()


def id_column(generation: Folder, record: Record) -> str | None:
    return (generation / str(record.location)).required_node()["attributes"].get("id_column")  # type: ignore[no-any-return]
