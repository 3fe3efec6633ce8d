"""What the ways to segment have in common."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ebem_dist import windows
from ebem_dist.arrays import Array, Window
from ebem_dist.imaging.labelling import Finish, Labeller
from ebem_dist.jobs.images.patches import Patch
from ebem_dist.model.label import Label
from ebem_dist.model.record import FittedModel
from ebem_dist.settings import Settings
from ebem_dist.sources.images.header import Pixels

Layers = dict[str, Array]
"""Arrays of one window by name: "labels", and any of "confidence", "unexplained" and "pixels"."""


class Segmented(NamedTuple):
    windows: Iterator[tuple[Window, Layers]]
    labels: Sequence[Label]
    own_model: FittedModel | None = None


@dataclass(frozen=True)
class Mode(ABC):
    settings: Settings

    @abstractmethod
    def segmenter(self, model: FittedModel | None) -> Callable[[Patch], Segmented]:
        """A function for the workers. `model` is the shared one, in the modes that have one."""

    def labeller(self, model: FittedModel) -> Labeller:
        assert model.features is not None and model.legend is not None
        tidying, legend = self.settings.tidying, model.legend
        strength = tidying.strength if tidying.smooth else None
        finish = Finish(strength, tidying.min_region, self.settings.labelling.confidence)
        return Labeller(
            model.features, legend.predictor, legend.numbers, finish, model.outlier_log_density
        )


def label_windows(
    labeller: Labeller, patch: Patch, held: Iterable[Pixels] | None = None
) -> Iterator[tuple[Window, Layers]]:
    """Label each window with a halo, so that no seam shows. `held` is a whole image, already read."""
    shape, axes = patch.source.header.shape, patch.source.header.axes
    halo = labeller.finish.halo(len(axes.replace("t", "")))
    halos = [0 if axis == "t" else halo for axis in axes]
    wide = [windows.with_halo(window, halos, shape) for window in patch.windows]
    for pixels, window, outer in zip(
        held or patch.source.read(wide), patch.windows, wide, strict=True
    ):
        layers = _by_time(labeller, patch.selected(pixels), pixels.valid, axes)
        layers["pixels"], inner = pixels.values, windows.within(window, outer)
        yield window, {name: layer[inner] for name, layer in layers.items()}


def _by_time(labeller: Labeller, selected: Array, valid: Array | None, axes: str) -> Layers:
    """Time points are labelled one by one, so that smoothing stays in space."""
    if axes[0] != "t":
        return labeller.layers(selected, valid)
    frames = [
        labeller.layers(s, None if valid is None else valid[t]) for t, s in enumerate(selected)
    ]
    return {name: np.stack([frame[name] for frame in frames]) for name in frames[0]}
