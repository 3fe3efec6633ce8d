"""An image collection, as the runner sees it."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial

import numpy as np

from ebem_dist.columns import Spread
from ebem_dist.engine.tasks import Engine
from ebem_dist.errors import InputError
from ebem_dist.imaging.features import EXTRACTORS, Features
from ebem_dist.imaging.features.filters import Filters
from ebem_dist.jobs.bulk import Unopened
from ebem_dist.jobs.fitting import Checkpoint
from ebem_dist.jobs.images.format import common_features
from ebem_dist.jobs.images.inputs import OpenedImage, list_images, open_input, read_options, remarks
from ebem_dist.jobs.images.masks import Masks
from ebem_dist.jobs.images.modes import mode_for
from ebem_dist.jobs.images.modes.base import Mode
from ebem_dist.jobs.images.modes.shared import SharedModel
from ebem_dist.jobs.images.patches import Patch, patches
from ebem_dist.jobs.images.writer import ImageWriter
from ebem_dist.jobs.kind import InputKind
from ebem_dist.model.record import FittedModel
from ebem_dist.sources.images.header import ReadOptions
from ebem_dist.sources.listing.entry import Entry
from ebem_dist.sources.listing.listing import Listing
from ebem_dist.store.folder import Folder

_WINDOW_BYTES = 150e6
"""What labelling and writing one window takes."""
_DECODER_COPIES = 2
"""An untiled image is decoded whole, and may be copied once to turn or convert it."""


@dataclass
class Images(InputKind[OpenedImage]):
    _features: Features | None = field(default=None, init=False)
    _masks: Masks | None = field(default=None, init=False)
    _listed: list[str] = field(default_factory=list, init=False)

    @cached_property
    def mode(self) -> Mode:
        return mode_for(self.settings)

    @property
    def shares_model(self) -> bool:
        return isinstance(self.mode, SharedModel)

    def takes_bulk(self, fits: bool) -> bool:
        """Training needs to see every image that has a mask."""
        return not (fits and self.settings.segmenting.train_masks)

    def entries(self, inputs: Sequence[str], spread: Spread) -> Listing:
        found = list_images(inputs, self.settings, self.output.url, self.notes, spread)
        if masks := self.settings.images.masks:  # A relabelling lists the stored inputs as well.
            self._listed += [entry.name for entry in found]
            self._masks = Masks.find(masks, self.settings.images.stack).among(
                self._listed, shared=True
            )
        return found

    def fingerprint(self, entry: Entry) -> str:
        masks = self._masks.matching(entry.name) if self._masks else []
        return "+".join(one.fingerprint for one in (entry, *masks))

    def opener(self) -> Callable[[Entry], OpenedImage]:
        return partial(_open, options=read_options(self.settings), masks=self._masks)

    def task_memory(self, one: OpenedImage) -> float:
        header, own = one.header, self.settings.segmenting
        tile = math.prod(map(min, header.tile, header.shape)) * header.channels
        extractor = EXTRACTORS.get(own.feature_name, Filters if own.train_masks else None)
        working = extractor.MEMORY[len(header.axes.replace("t", "")) - 2] if extractor else 0
        return _WINDOW_BYTES + _DECODER_COPIES * tile * np.dtype(header.dtype).itemsize + working

    def admit(
        self, engine: Engine, inputs: dict[str, OpenedImage], model: FittedModel | None
    ) -> dict[str, InputError]:
        """Images that cannot take the common format fail when they are read."""
        self.notes += remarks(inputs.values())
        if model is not None:
            self._features = model.features
        elif self.shares_model:
            self._features = common_features(list(inputs.values()), self.settings, engine)
        return {}

    def pieces(self, one: OpenedImage) -> list[Patch]:
        return patches(one, self._features, entire=not self.shares_model)

    def fit(
        self,
        engine: Engine,
        inputs: list[OpenedImage],
        unopened: Sequence[Unopened],
        memo: Checkpoint,
    ) -> FittedModel:
        assert isinstance(self.mode, SharedModel) and self._features is not None
        model = self.mode.fit(engine, inputs, self._features, memo, self.notes, unopened)
        self._features = model.features
        return model

    def branches(self) -> list[str]:
        own = self.settings.labelling
        wanted = {
            "confidence": own.confidence,
            "unexplained": own.unexplained,
            "packs": own.layout == "packed",
        }
        return ["overlays" if own.with_pixels else "images", *(k for k, v in wanted.items() if v)]

    def writer(self, generation: Folder, model: FittedModel | None) -> ImageWriter:
        return ImageWriter(generation, self.settings.labelling, self.mode.segmenter(model))

    def batch_limits(self) -> tuple[int, int]:
        if self.settings.labelling.layout == "packed":
            return 1 << 24, 512
        return (1 << 23, 256) if self.shares_model else (1 << 21, 32)


def _open(entry: Entry, options: ReadOptions, masks: Masks | None) -> OpenedImage:
    image = open_input(entry, options)
    return image if masks is None else masks.restrict(image)
