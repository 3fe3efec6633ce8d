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
    axes: str | None = setting(
        None,
        "The order of the file's axes, if it does not say or is wrong: time t, depth z, rows y, "
        "columns x and channels c.",
        "LETTERS",
        pattern=("^[tzyxc]{2,5}$", "letters from t, z, y, x and c, such as zyx or yxc"),
    )
    time: Literal["frames", "features"] = setting(
        "frames", "Label each time point, or each pixel once by its whole history."
    )
