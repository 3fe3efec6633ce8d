"""Fitting and labelling image collections."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Literal

from ebem_dist.engine.shards import Shards, shard
from ebem_dist.engine.tasks import Engine
from ebem_dist.errors import InputError, UsageError
from ebem_dist.imaging.features import Features
from ebem_dist.imaging.labelling import Labeller
from ebem_dist.jobs.images.colours import count_colours
from ebem_dist.jobs.images.format import UNSEEN, common_features, glance
from ebem_dist.jobs.images.inputs import OpenedImage, Patch, mask_key, open_mask, patches
from ebem_dist.jobs.images.training import train
from ebem_dist.jobs.images.writer import Writer, finish_of
from ebem_dist.jobs.work import Checkpoint, Work, fit_shards
from ebem_dist.model.legend import Legend
from ebem_dist.model.record import FittedModel, plan_for
from ebem_dist.sources.images.opening import probe
from ebem_dist.sources.listing.entry import Entry
from ebem_dist.sources.listing.search import IMAGE_SUFFIXES, combine, find
from ebem_dist.store.folder import Folder

Masks = dict[str, list[Entry]]
"""By what their names have in common with their images'."""


@dataclass
class Images(Work[OpenedImage]):
    _features: Features | None = field(default=None, init=False)

    @property
    def _separately(self) -> bool:
        return self.settings.per_image or self.settings.regions

    def entries(self, inputs: Sequence[str]) -> list[Entry]:
        s = self.settings
        skip = [self.output.url, *filter(None, (s.masks, s.train_masks))]
        found = find(inputs, IMAGE_SUFFIXES, include=s.include, exclude=s.exclude, skip=skip)
        return combine(found, s.stack) if s.stack else found

    def fingerprint(self, entry: Entry) -> str:
        masks = _masks_of(entry, self._regions_of_interest or {})
        return "+".join(one.fingerprint for one in (entry, *masks))

    def opener(self) -> Callable[[Entry], OpenedImage]:
        s = self.settings
        return partial(_open, stack=s.stack, nodata=s.nodata, masks=self._regions_of_interest)

    def admit(
        self, engine: Engine | None, inputs: dict[str, OpenedImage], fitted: FittedModel | None
    ) -> dict[str, str]:
        """Images that cannot take the common format fail when they are read."""
        if fitted is not None:
            self._features = fitted.features
        elif not self._separately:

            def survey(sources: Sequence[OpenedImage]) -> list[tuple[bool, float]]:
                """As tasks, since a file may crash its decoder."""
                if engine is None:
                    return glance(sources)
                parts = engine.map("glance", glance, ([one] for one in sources), lambda _: UNSEEN)
                return [seen for part in parts for seen in part]

            self._features = common_features(list(inputs.values()), self.settings, survey)
        return {}

    def pieces(self, one: OpenedImage) -> list[Patch]:
        return patches(one, self._features, whole=self._separately)

    def fit(
        self, engine: Engine, inputs: list[OpenedImage], memo: Checkpoint
    ) -> FittedModel | None:
        features, settings, progress = self._features, self.settings, engine.progress
        if features is None:
            return None
        if settings.train_masks:
            with progress.stage("Learning classes"):
                return train(engine, self._pairs(inputs), features, settings, self.notes)
        pieces = [patch for source in inputs for patch in self.pieces(source)]
        if features.key_bits:
            with progress.stage("Counting colours", len(inputs), "images"):
                source = count_colours(engine, pieces, features, memo)
        else:
            source = Shards.of(
                engine, shard(pieces, len(features.names)), len(features.names), memo
            )
        return fit_shards(source, plan_for(settings, features), features.names, features)

    def branches(self) -> list[str]:
        s = self.settings
        wanted = {
            "confidence": s.confidence,
            "unexplained": s.unexplained,
            "packs": s.layout == "packed",
        }
        return ["overlays" if s.with_pixels else "images", *(k for k, v in wanted.items() if v)]

    def writer(
        self, generation: Folder, fitted: FittedModel | None, legend: Legend | None
    ) -> Writer:
        if fitted is None or legend is None or fitted.features is None:
            return Writer(generation, self.settings, None, ())
        finish = finish_of(self.settings)
        labeller = Labeller(
            fitted.features, legend.model, legend.numbers, finish, fitted.outlier_log_density
        )
        return Writer(generation, self.settings, labeller, legend.labels)

    def batch_limits(self) -> tuple[int, int]:
        if self.settings.layout == "packed":
            return 1 << 24, 512
        return (1 << 21, 32) if self._separately else (1 << 23, 256)

    @cached_property
    def _regions_of_interest(self) -> Masks | None:
        return self._masks(self.settings.masks) if self.settings.masks else None

    def _masks(self, folder: str) -> Masks:
        found = find([folder], IMAGE_SUFFIXES)
        if not found:
            raise UsageError(f"There are no masks in {folder}. Check the path.")
        if self.settings.stack == "slices" and len(found) > 1:
            found = combine(found, "slices")
        masks: Masks = {}
        for entry in found:
            masks.setdefault(mask_key(entry.name), []).append(entry)
        return masks

    def _pairs(self, inputs: list[OpenedImage]) -> list[tuple[OpenedImage, OpenedImage]]:
        masks, pairs = self._masks(str(self.settings.train_masks)), []
        for source in inputs:
            if _masks_of(source.entry, masks):
                try:
                    pairs.append((source, _mask(source, masks)))
                except InputError as error:
                    raise InputError(f"Cannot train on {source.entry.name}: {error}") from None
        used = {mask.entry.name for _, mask in pairs}
        if spare := [mask.name for own in masks.values() for mask in own if mask.name not in used]:
            raise InputError(
                f"The mask {spare[0]} matches no readable image. Give a mask its image's name, "
                "as in a/07.png or a/07_mask.png for a/07.jpg."
            )
        return pairs


def _masks_of(entry: Entry, masks: Masks) -> list[Entry]:
    """Those that bear the image's name. A stack's name has no extension to drop."""
    return masks.get(mask_key(entry.name)) or masks.get(mask_key(f"{entry.name}.x"), [])


def _mask(source: OpenedImage, masks: Masks) -> OpenedImage:
    found = _masks_of(source.entry, masks)
    if len(found) != 1:
        fault = (
            f"both {found[0].name} and {found[1].name} are its mask" if found else "it has no mask"
        )
        raise InputError(f"{fault}; keep one file of the same name, or with _mask added, for it")
    return open_mask(found[0], source.header, "slices" if len(found[0].paths) > 1 else None)


def _open(
    entry: Entry,
    stack: Literal["bands", "slices"] | None,
    nodata: float | None,
    masks: Masks | None,
) -> OpenedImage:
    source = OpenedImage(entry, probe(entry, stack=stack), stack, nodata)
    return source if masks is None else replace(source, mask=_mask(source, masks))
