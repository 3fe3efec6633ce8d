"""--per-image: a model for each image, fitted to a sample of its pixels."""

from collections.abc import Callable, Iterable
from dataclasses import replace

from ebem_dist.arrays import Array
from ebem_dist.engine.shards import Unreadable
from ebem_dist.engine.tasks import Engine
from ebem_dist.errors import InputEmpty, InputError, UsageError
from ebem_dist.growth.fitting import Rows, fit
from ebem_dist.imaging.features import Features
from ebem_dist.jobs.fitting import fit_options
from ebem_dist.jobs.images.extraction import asked_features, fit_to_grids, needs_grids, sample_grids
from ebem_dist.jobs.images.format import common_features
from ebem_dist.jobs.images.modes.base import Mode, Segmented, label_windows
from ebem_dist.jobs.images.patches import Patch
from ebem_dist.model.legend import legend_of
from ebem_dist.model.record import FittedModel
from ebem_dist.sources.images.header import Pixels

_SAMPLE = 12_288
"""Pixels to which a model is fitted: more would not move a label's border visibly."""
_DRAWN = 700
"""The fewest pixels to draw for each component, from which its gap is read."""


class PerImage(Mode):
    def segmenter(self, model: FittedModel | None) -> Callable[[Patch], Segmented]:
        return self._segment

    def _segment(self, patch: Patch) -> Segmented:
        try:
            found, grids = self._features(patch)
        except Unreadable as error:
            raise error.causes[patch.name] from None
        held = None
        if isinstance(found, FittedModel):
            model = found
        else:
            patch = replace(patch, features=found)
            held = list(patch.source.read(patch.windows)) if len(patch.windows) == 1 else None
            model = self._fit(patch, held or patch.source.read(patch.windows))
        # An image with fewer components than the classes asked for keeps them all.
        asked = self.settings.labelling.group
        legend = legend_of(
            model, [str(min(int(g), len(model.numbers))) if g.isdigit() else g for g in asked]
        )
        model = replace(model, legend=legend)
        labeller, patch = self.labeller(model), replace(patch, features=model.features)
        if (extractor := labeller.features.extractor) and len(patch.windows) == 1:
            stride, shape = extractor.stride, patch.source.header.shape
            if grids[0].shape[:-1] == tuple(-(-size // stride) for size in shape):
                labeller = replace(labeller, extracted=grids[0])
        return Segmented(label_windows(labeller, patch, held), legend.labels, model)

    def _features(self, patch: Patch) -> tuple[FittedModel | Features, list[Array]]:
        """As `fit_to_grids`, with the grids that were sampled for it, if any."""
        engine, images, settings = Engine(None), [patch.source], self.settings
        try:
            features = common_features(images, settings)
        except UsageError as error:  # The settings may suit the other images.
            raise InputError(str(error)) from None
        features = asked_features(engine, images, features, settings)
        if not needs_grids(features):
            return features, []
        grids = sample_grids(engine, images, features, settings.fitting.seed)
        return fit_to_grids(grids, features, settings), grids

    def _fit(self, patch: Patch, pixels: Iterable[Pixels]) -> FittedModel:
        assert patch.features is not None
        features, options = patch.features, fit_options(self.settings, patch.features)
        source = Rows(features.convert(patch.sample(pixels, _SAMPLE, options.seed)))
        summary = source.summary(options.seed)
        if not summary.size:
            raise InputEmpty
        options = replace(options, drawn=_DRAWN, grouped=bool(self.settings.labelling.group))
        model = FittedModel.of(fit(source, options, summary=summary), features.names, features)
        seen = summary.prepared(model.predictor.preparation)
        return replace(model, data={"low": seen.low, "high": seen.high})
