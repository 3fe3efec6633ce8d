"""The task that labels images and writes them to the store."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from ebem_dist.imaging.labelling import Layers, tally
from ebem_dist.jobs.failures import failure
from ebem_dist.jobs.images.modes.base import Segmented
from ebem_dist.jobs.images.patches import Patch
from ebem_dist.jobs.ledger import add_up
from ebem_dist.settings.labelling import Labelling
from ebem_dist.store.folder import Folder
from ebem_dist.store.images import write_layers, write_pack
from ebem_dist.store.model_schema import to_json
from ebem_dist.store.records import Record


@dataclass(frozen=True)
class ImageWriter:
    generation: Folder
    labelling: Labelling
    segment: Callable[[Patch], Segmented]

    def __call__(self, patches: Sequence[Patch]) -> list[Record]:
        records, pack = [], {}
        for index, patch in enumerate(patches):
            try:
                record, packed = self._label(patch)
            except Exception as error:
                record, packed = failure(patch.name, error), None
            records.append(record)
            if packed is not None:
                pack[index] = packed
        if pack:
            location, offset = write_pack(self.generation, *zip(*pack.values(), strict=True)), 0
            for index in pack:
                records[index] = replace(records[index], location=location, offset=offset)
                offset += patches[index].size
        return records

    def _label(self, patch: Patch) -> tuple[Record, tuple[Layers, dict[str, Any]] | None]:
        """The patch's record, and its layers and notes if they are to go into a pack."""
        header, grid, wanted = patch.source.header, patch.source.grid, self.labelling
        windows, labels, model = self.segment(patch)
        notes = header.notes
        if model is not None:
            notes |= {"model": to_json(model), "labels": list(map(asdict, labels))}
        parts, packed, location = [], None, None
        for window, layers in windows:
            flags = layers["unexplained"] if wanted.unexplained else layers.pop("unexplained", 0)
            if not wanted.with_pixels:
                del layers["pixels"]
            if wanted.layout == "packed" and grid.window == grid.shape:
                packed = layers, notes
            else:
                location = write_layers(
                    self.generation, patch.name, grid, window, layers, labels, notes
                )
            counts, unexplained = tally(layers["labels"]), int(np.count_nonzero(flags))
            areas = patch.source.label_areas(layers["labels"], window)
            parts.append(
                Record(patch.name, "", "done", counts=counts, unexplained=unexplained, areas=areas)
            )
        record = replace(
            add_up(parts),
            location=location,
            shape=header.shape,
            axes=header.axes,
            components=len(model.numbers) if model else None,
            spacing=header.spacing,
            unit=header.unit,
        )
        return record, packed
