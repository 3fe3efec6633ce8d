"""--per-image: a model for each image, fitted to a sample of its pixels."""

from collections.abc import Callable, Iterable
from dataclasses import replace

import numpy as np

from ebem_dist.errors import InputEmpty, InputError, UsageError
from ebem_dist.growth.fitting import Rows, fit
from ebem_dist.jobs.fitting import fit_options
from ebem_dist.jobs.images.format import common_features
from ebem_dist.jobs.images.modes.base import Mode, Segmented, label_windows
from ebem_dist.jobs.images.patches import Patch
from ebem_dist.model.legend import legend_of
from ebem_dist.model.record import FittedModel
from ebem_dist.sources.images.header import Pixels

_SAMPLE = 12_288
"""Pixels to which a model is fitted: more would not move a label's border visibly."""
_DRAWN = 700


class PerImage(Mode):
    def segmenter(self, model: FittedModel | None) -> Callable[[Patch], Segmented]:
        return self._segment

    def _segment(self, patch: Patch) -> Segmented:
        try:
            patch = replace(patch, features=common_features([patch.source], self.settings))
        except UsageError as error:  # The settings may suit the other images.
            raise InputError(str(error)) from None
        held = list(patch.source.read(patch.windows)) if len(patch.windows) == 1 else None
        model = self._fit(patch, held or patch.source.read(patch.windows))
        # An image with fewer components than the classes asked for keeps them all.
        asked = self.settings.labelling.group
        legend = legend_of(
            model, [str(min(int(g), len(model.numbers))) if g.isdigit() else g for g in asked]
        )
        model = replace(model, legend=legend)
        return Segmented(label_windows(self.labeller(model), patch, held), legend.labels, model)

    def _fit(self, patch: Patch, pixels: Iterable[Pixels]) -> FittedModel:
        assert patch.features is not None
        features, options = patch.features, fit_options(self.settings, patch.features)
        source = Rows(features.convert(patch.sample(pixels, _SAMPLE, options.seed)))
        summary = source.summary(options.seed)
        if not summary.size:
            raise InputEmpty
        options = replace(options, drawn=_DRAWN, grouped=bool(self.settings.labelling.group))
        model = FittedModel.of(fit(source, options, summary=summary), features.names, features)
        extremes = summary.extremes.astype(np.float64)
        return replace(model, data={"low": extremes.min(axis=0), "high": extremes.max(axis=0)})
