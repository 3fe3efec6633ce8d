"""An image collection, as the runner sees it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

from ebem_dist.engine.tasks import Engine
from ebem_dist.errors import InputError
from ebem_dist.imaging.features import Features
from ebem_dist.jobs.fitting import Checkpoint
from ebem_dist.jobs.images.format import common_features
from ebem_dist.jobs.images.inputs import OpenedImage, list_images, open_input
from ebem_dist.jobs.images.masks import Masks
from ebem_dist.jobs.images.modes import mode_for
from ebem_dist.jobs.images.modes.base import Mode
from ebem_dist.jobs.images.modes.shared import SharedModel
from ebem_dist.jobs.images.patches import Patch, patches
from ebem_dist.jobs.images.writer import ImageWriter
from ebem_dist.jobs.kind import InputKind
from ebem_dist.model.record import FittedModel
from ebem_dist.settings.images import ImageReading
from ebem_dist.sources.listing.entry import Entry
from ebem_dist.store.folder import Folder


@dataclass
class Images(InputKind[OpenedImage]):
    _features: Features | None = field(default=None, init=False)

    @cached_property
    def mode(self) -> Mode:
        return mode_for(self.settings)

    @property
    def shares_model(self) -> bool:
        return isinstance(self.mode, SharedModel)

    def entries(self, inputs: Sequence[str]) -> list[Entry]:
        return list_images(inputs, self.settings, self.output.url)

    def fingerprint(self, entry: Entry) -> str:
        masks = self._masks.matching(entry) if self._masks else []
        return "+".join(one.fingerprint for one in (entry, *masks))

    def opener(self) -> Callable[[Entry], OpenedImage]:
        return partial(_open, reading=self.settings.images, masks=self._masks)

    def admit(
        self, engine: Engine, inputs: dict[str, OpenedImage], model: FittedModel | None
    ) -> dict[str, InputError]:
        """Images that cannot take the common format fail when they are read."""
        if model is not None:
            self._features = model.features
        elif self.shares_model:
            self._features = common_features(list(inputs.values()), self.settings, engine)
        return {}

    def pieces(self, one: OpenedImage) -> list[Patch]:
        return patches(one, self._features, entire=not self.shares_model)

    def fit(self, engine: Engine, inputs: list[OpenedImage], memo: Checkpoint) -> FittedModel:
        assert isinstance(self.mode, SharedModel) and self._features is not None
        model = self.mode.fit(engine, inputs, self._features, memo, self.notes)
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

    @cached_property
    def _masks(self) -> Masks | None:
        reading = self.settings.images
        return Masks(reading.masks, reading.stack) if reading.masks else None


def _open(entry: Entry, reading: ImageReading, masks: Masks | None) -> OpenedImage:
    image = open_input(entry, reading)
    return image if masks is None else replace(image, mask=masks.open_for(image))
