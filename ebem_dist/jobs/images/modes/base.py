"""What the ways to segment have in common."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ebem_dist import windows
from ebem_dist.arrays import Window
from ebem_dist.imaging.labelling import Finish, Labeller, Layers
from ebem_dist.jobs.images.extraction import check_name
from ebem_dist.jobs.images.patches import Patch
from ebem_dist.model.label import Label
from ebem_dist.model.record import FittedModel
from ebem_dist.settings import Settings
from ebem_dist.sources.images.header import Pixels


class Segmented(NamedTuple):
    windows: Iterator[tuple[Window, Layers]]
    labels: Sequence[Label]
    own_model: FittedModel | None = None


@dataclass(frozen=True)
class Mode(ABC):
    settings: Settings

    def __post_init__(self) -> None:
        check_name(self.settings)

    @abstractmethod
    def segmenter(self, model: FittedModel | None) -> Callable[[Patch], Segmented]:
        """A function for the workers. `model` is the shared one, in the modes that have one."""

    def labeller(self, model: FittedModel) -> Labeller:
        assert model.features is not None and model.legend is not None
        tidying, legend = self.settings.tidying, model.legend
        strength = tidying.strength if tidying.smooth else None
        finish = Finish(strength, tidying.min_region, self.settings.labelling.confidence)
        return Labeller(model.features, legend.predictor, legend.numbers, finish, model.outliers)


def label_windows(
    labeller: Labeller, patch: Patch, held: Iterable[Pixels] | None = None
) -> Iterator[tuple[Window, Layers]]:
    """Label each window with a halo, so that no seam shows. `held` is a whole image, already read."""
    wide = [patch.widen(window, labeller.widen) for window in patch.windows]
    for pixels, window, outer in zip(
        held or patch.source.read(wide), patch.windows, wide, strict=True
    ):
        inner = windows.within(window, outer)
        frames = [labeller.layers(*frame) for frame in patch.frames(pixels, outer, inner)]
        layers = frames[0]
        if patch.timed:
            layers = {name: np.stack([frame[name] for frame in frames]) for name in layers}
        yield window, layers | {"pixels": pixels.values[inner]}
