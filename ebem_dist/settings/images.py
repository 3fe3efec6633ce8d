"""How images are read."""

from dataclasses import dataclass
from typing import Any, ClassVar, Literal

from ebem_dist.settings.declare import IMAGES, Effect, setting


@dataclass(frozen=True)
class ImageReading:
    DEFAULTS: ClassVar[dict[str, Any]] = {"effect": Effect.MODEL, "only": IMAGES}

    stack: Literal["bands", "slices"] | None = setting(
        None, "Files are the bands of a scene, or the slices of a volume."
    )
    nodata: float | None = setting(None, "Pixels with this value hold no data.", "VALUE")
    masks: str | None = setting(None, "Use only pixels where the image's mask is not 0.", "DIR")
    variable: str | None = setting(
        None, "The array, scene or matrix to use, in a file that holds several.", "NAME", only=None
    )
