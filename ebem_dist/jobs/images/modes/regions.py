"""--regions: each photograph cut into connected regions."""

from collections.abc import Callable

import numpy as np

from ebem_dist.errors import InputEmpty, InputError
from ebem_dist.imaging.features import fills_scale
from ebem_dist.jobs.images.inputs import valid_rows
from ebem_dist.jobs.images.modes.base import Mode, Segmented
from ebem_dist.jobs.images.patches import Patch
from ebem_dist.model.label import Label, distinct_colour
from ebem_dist.model.record import FittedModel
from ebem_dist.windows import whole

MOST_REGION_PIXELS = 100_000_000


class Regions(Mode):
    def segmenter(self, model: FittedModel | None) -> Callable[[Patch], Segmented]:
        return self._segment

    def _segment(self, patch: Patch) -> Segmented:
        from ebem_dist.imaging.regions import regions

        header, settings = patch.source.header, self.settings
        if header.axes != "yx" or header.channels not in (1, 3) or patch.size > MOST_REGION_PIXELS:
            raise InputError(
                f"--regions is for grey or colour photographs of up to {MOST_REGION_PIXELS:,} "
                "pixels; use --smooth for this image"
            )
        [pixels] = patch.source.read([whole(header.shape)])
        if not len(rows := valid_rows(pixels.values, pixels.valid)):
            raise InputEmpty
        peak = max(float(rows.max()), 1e-30)
        white = header.white if header.white and fills_scale(rows, header.white) else max(peak, 1)
        rgb = np.broadcast_to(pixels.values / np.float32(white), (*header.shape, 3))
        rgb = np.nan_to_num(rgb).clip(0, 1).astype(np.float32, copy=False)
        labels, result = regions(
            rgb, pixels.valid, settings.tidying.coarseness, settings.fitting.seed
        )
        parts = ((w, {"labels": labels[w], "pixels": pixels.values[w]}) for w in patch.windows)
        names = [f"feature {index + 1}" for index in range(result.predictor.mixture.dimension)]
        legend = [Label(n, f"region {n}", distinct_colour(n)) for n in range(1, labels.max() + 1)]
        return Segmented(parts, legend, FittedModel.of(result, names))
