"""The way to segment, what the model sees of an image, and how its label map is tidied."""

from dataclasses import dataclass
from typing import Any, ClassVar

from ebem_dist.settings.declare import IMAGES, Effect, Words, setting


@dataclass(frozen=True)
class Segmenting:
    DEFAULTS: ClassVar[dict[str, Any]] = {"effect": Effect.MODEL, "only": IMAGES}

    per_image: bool = setting(False, "Fit one model for each image.")
    regions: bool = setting(False, "Cut each photograph into regions.")
    train_masks: str | None = setting(None, "Learn classes from these masks or scribbles.", "DIR")
    class_names: Words = setting(
        (), "Name a mask's value, as in pore=1 or leaf=#00ff00.", "NAME=VALUE"
    )
    unlabelled: str | None = setting(
        None, "The mask or column value that is no class, or 'none'.", "VALUE", only=None
    )
    features: str = setting(
        "auto",
        "What the model sees: raw, lab, chromaticity, he, filters, texture or learned[:MODEL]. "
        "auto is raw, unless masks show that something else is better.",
        "NAME",
        pattern=(r"^\w+(:.+)?$", "a name such as lab, texture or learned:MODEL"),
    )
    normalise: bool | None = setting(
        None,
        "Even out each input's level, contrast and shading; by default only where masks call for it.",
        only=None,
        aliases=("normalize",),
    )
    channels: Words = setting(
        (), "Use only these channels, by name or number from 1.", "A,B", commas=True
    )

    @property
    def feature_name(self) -> str:
        return self.features.partition(":")[0]

    @property
    def feature_argument(self) -> str:
        return self.features.partition(":")[2]


@dataclass(frozen=True)
class Tidying:
    DEFAULTS: ClassVar[dict[str, Any]] = {"effect": Effect.LABELS, "only": IMAGES}

    smooth: bool = setting(False, "Make labels agree with their neighbours, except across edges.")
    strength: float = setting(
        1.0, "Smoothing strength; larger values remove larger specks.", "X", gt=0, le=100
    )
    min_region: int = setting(
        0, "Absorb regions of under N pixels, up to 256 long (16 in volumes).", "N", ge=0
    )
    coarseness: float = setting(1.0, "With --regions, larger values give fewer regions.", "X", gt=0)
