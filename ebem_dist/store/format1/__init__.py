"""Reading stores of format 1, whose labels stay where they are when the store is migrated."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from ebem_dist.settings import IMAGES
from ebem_dist.store.bundles import copies
from ebem_dist.store.folder import Folder, StoreError
from ebem_dist.store.records import Record

_DEFAULTS: dict[str, dict[str, Any]] = {
    "model": {
        "seed": 0, "per_image": False, "regions": False, "features": "raw", "max_components": 256,
        "covariance_type": "auto", "stop": "mdl", "penalty": 0.5, "min_gain": 0.005,
        "entropy": "knn", "split": "likelihood", "growth": "split", "R": 5.0, "m0": 10,
        "select_features": False, "normalise": False,
    },
    "labelling": {
        "group": [], "smooth": False, "strength": 1.0, "min_region": 0, "coarseness": 1.0,
        "confidence": False, "unexplained": False, "with_pixels": False, "layout": "ome",
        "probabilities": False, "log_density": False,
    },
}  # fmt: skip
"""Those of the release that wrote format 1, which stored only the settings that differed."""
NO_DIGEST = "format 1"
_DRIFT = 0.1


def generation_attributes(stored: dict[str, Any], name: str, kind: str) -> dict[str, Any]:
    settings = {group: dict(usual) for group, usual in _DEFAULTS.items()}
    if kind == IMAGES:
        settings["model"] |= {"max_components": 16, "stop": "gap"}
    for group, own in settings.items():
        own |= stored["settings"][group]
    if kind != IMAGES or settings["model"]["regions"] or "model" in settings["model"]:
        del settings["model"]["features"]  # It had no meaning there.
    return stored | {"settings": settings, "numbering": name, "lineage": name, "action": "fit"}


def read_records(store: Folder, generation: str | None) -> Iterator[Record]:
    """The manifest was a list of groups, with the records in their attributes."""
    if generation is None:
        return
    folder = store / generation / "manifest"
    if not (names := folder.children()):
        raise StoreError(
            f"{folder} cannot be listed, which a store of format 1 needs. Open it where it can be, "
            "or run its job there once more, which brings it up to format 2."
        )
    for name in filter(str.isdigit, names):
        segment = (
            folder / name
        ).attributes() or {}  # A run that was killed can leave a bare folder.
        for data in segment.get("records", ()):
            values: dict[str, Any] = {
                k: tuple(v) if type(v) is list else v for k, v in data.items()
            }
            yield from _upgraded(Record(generation=generation, digest=NO_DIGEST, **values))
        yield from (Record(gone, "", "forgotten") for gone in segment.get("forget", ()))


def _upgraded(record: Record) -> Iterator[Record]:
    # Format 1 deleted an input's earlier result, and emptied the fingerprint of one being pruned.
    yield Record(record.name, "", "forgotten")
    if record.status != "removed" or record.fingerprint:
        drift = f"the model explains {record.unexplained_share:.0%} of it badly"
        yield replace(record, drift=drift) if record.unexplained_share > _DRIFT else record


def add_record(store: Folder, path: str, record: bytes) -> None:
    """Add the model's whole record to its group, and give the group its second copy."""
    model, backup = copies(store, path)
    (model / "record").write_array(np.frombuffer(record, np.uint8))
    attributes = model.attributes() or {}
    names = [*dict.fromkeys([*attributes["arrays"], "record"])]
    for name in names:
        (backup / name).write_array((model / name).read_array())
    for folder in (backup, model):
        folder.write_group(attributes | {"arrays": names})
