"""The ways to segment: one class for each."""

from ebem_dist.jobs.images.modes.base import Mode
from ebem_dist.jobs.images.modes.per_image import PerImage
from ebem_dist.jobs.images.modes.regions import Regions
from ebem_dist.jobs.images.modes.shared import SharedModel
from ebem_dist.jobs.images.modes.trained import Trained
from ebem_dist.settings import Settings

_MODES: dict[str, type[Mode]] = {"per_image": PerImage, "regions": Regions, "train_masks": Trained}
"""By the setting that asks for each."""


def mode_for(settings: Settings) -> Mode:
    asked = (mode for name, mode in _MODES.items() if getattr(settings.segmenting, name))
    return next(asked, SharedModel)(settings)
