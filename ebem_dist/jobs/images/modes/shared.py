"""The default: one model for all images, so that a label means the same in each."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from ebem_dist.engine.shards import Shards, shard
from ebem_dist.engine.tasks import Engine
from ebem_dist.imaging.features import Features
from ebem_dist.jobs.bulk import Unopened
from ebem_dist.jobs.fitting import Checkpoint, fit_options, fit_shards
from ebem_dist.jobs.images.colours import count_colours
from ebem_dist.jobs.images.extraction import asked_features, fit_to_grids, needs_grids, sample_grids
from ebem_dist.jobs.images.inputs import OpenedImage
from ebem_dist.jobs.images.modes.base import Mode, Segmented, label_windows
from ebem_dist.jobs.images.patches import Patch, patches
from ebem_dist.model.record import FittedModel


class SharedModel(Mode):
    def fit(
        self,
        engine: Engine,
        images: list[OpenedImage],
        features: Features,
        memo: Checkpoint,
        notes: list[str],
        unopened: Sequence[Unopened],
    ) -> FittedModel:
        features = asked_features(engine, images, features, self.settings)
        if needs_grids(features):
            with engine.progress.stage("Finding features"):
                grids = sample_grids(engine, images, features, self.settings.fitting.seed)
                found = fit_to_grids(grids, features, self.settings)
            if isinstance(found, FittedModel):
                return found
            features, grids = found, []
            if features.reduction:
                notes.append(
                    f"The {len(features.chosen)} bands were reduced to the "
                    f"{len(features.names)} axes that hold the most signal."
                )
        cut, d = partial(patches, features=features), len(features.names)
        pieces: list[Patch | Unopened] = [patch for image in images for patch in cut(image)]
        pieces += [replace(batch, pieces=cut) for batch in unopened]
        count = len(images) + sum(len(batch.entries) for batch in unopened)
        if features.key_bits:
            with engine.progress.stage("Counting colours", count, "images"):
                source = count_colours(engine, pieces, features, memo)
        else:
            source = Shards.of(engine, shard(pieces, d), d, memo)
        return fit_shards(source, fit_options(self.settings, features), features.names, features)

    def segmenter(self, model: FittedModel | None) -> Callable[[Patch], Segmented]:
        assert model is not None and model.legend is not None
        labeller, labels = self.labeller(model), model.legend.labels
        return lambda patch: Segmented(label_windows(labeller, patch), labels)
