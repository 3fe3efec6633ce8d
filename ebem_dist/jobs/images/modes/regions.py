"""--regions: each photograph cut into connected regions."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np

from ebem_dist.arrays import Array, Window
from ebem_dist.errors import InputError, UsageError
from ebem_dist.imaging.features import EXTRACTORS, SPACES, fills_scale
from ebem_dist.imaging.features.filters import grey
from ebem_dist.imaging.labelling import Layers
from ebem_dist.jobs.images.inputs import valid_rows
from ebem_dist.jobs.images.modes.base import Mode, Segmented
from ebem_dist.jobs.images.patches import Patch
from ebem_dist.model.label import Label, distinct_colour
from ebem_dist.model.record import FittedModel
from ebem_dist.sources.images.header import Pixels
from ebem_dist.windows import cut

_STRIP = 1 << 19


class Regions(Mode):
    def __post_init__(self) -> None:
        super().__post_init__()
        if (name := self.settings.segmenting.feature_name) in SPACES:
            raise UsageError(
                f"--regions has its own colour space, so --features {name} has no effect. "
                f"Drop it, or give one of {', '.join(EXTRACTORS)}."
            )

    def segmenter(self, model: FittedModel | None) -> Callable[[Patch], Segmented]:
        return self._segment

    def _segment(self, patch: Patch) -> Segmented:
        from ebem_dist.imaging.regions import find_regions

        header, settings, own = patch.source.header, self.settings, self.settings.segmenting
        if header.axes != "yx" or header.channels not in (1, 3):
            raise InputError(
                "--regions is for grey or colour photographs; use --smooth for this image"
            )
        held = list(patch.source.read(patch.windows)) if len(patch.windows) == 1 else None

        def read() -> Iterator[tuple[Window, Pixels]]:
            return zip(patch.windows, held or patch.source.read(patch.windows), strict=True)

        white = _white(header.white, (pixels for _, pixels in read()))
        kind = EXTRACTORS.get(own.feature_name)
        found = find_regions(
            (strip for window, pixels in read() for strip in _strips(window, pixels, white)),
            header.shape,
            settings.tidying.coarseness,
            settings.fitting.seed,
            kind.named(own.feature_argument) if kind else None,
        )

        def labelled() -> Iterator[tuple[Window, Layers]]:
            for window, pixels in read():
                labels = np.vstack([found.label(*part) for part in _strips(window, pixels, white)])
                yield window, {"labels": labels, "pixels": pixels.values}

        result = found.result
        names = [f"feature {index + 1}" for index in range(result.predictor.mixture.dimension)]
        legend = [Label(n, f"region {n}", distinct_colour(n)) for n in range(1, found.total + 1)]
        return Segmented(labelled(), legend, FittedModel.of(result, names))


def _white(declared: float | None, read: Iterable[Pixels]) -> float:
    """The declared full scale if the values use it, and otherwise their peak."""
    if declared and declared <= 255:
        return declared
    rows = (valid_rows(pixels.values, pixels.valid) for pixels in read)
    peak = max(np.max(one, initial=1, where=np.isfinite(one)) for one in rows)
    return declared if declared and fills_scale(np.array(peak), declared) else float(peak)


def _strips(window: Window, pixels: Pixels, white: float) -> Iterator[tuple[Window, Array, Array]]:
    """A few rows at a time as sRGB from 0 to 1, since floats take far more memory than the pixels."""
    height, width = pixels.values.shape[:2]
    for rows, _ in cut((height, width), (_STRIP // width + 1, width)):
        values = pixels.values[rows].astype(np.float32) / np.float32(white)
        if pixels.values.dtype.kind == "f":  # A missing colour takes the mean of the others.
            values = np.where(np.isfinite(values), values, np.nan)
            values = np.where(np.isnan(values), grey(values), values)
        rgb = np.ascontiguousarray(np.broadcast_to(values.clip(0, 1), (*values.shape[:2], 3)))
        valid = ~np.isnan(rgb[..., 0])
        if pixels.valid is not None:
            valid &= pixels.valid[rows]
        top = window[0].start
        yield (slice(top + rows.start, top + rows.stop), window[1]), rgb, valid
