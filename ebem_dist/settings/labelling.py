"""Which labels and other layers are stored."""

import re
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

from ebem_dist.settings.declare import IMAGES, POINTS, Effect, Words, setting

NAMED_GROUP = re.compile(r"([^=/]+)=(\d+(?:,\d+)*)")


@dataclass(frozen=True)
class Labelling:
    DEFAULTS: ClassVar[dict[str, Any]] = {"effect": Effect.LABELS}

    group: Words = setting(
        (),
        "Join components into classes; none labels the components.",
        "auto|none|N|NAME=1,3",
        by_kind={POINTS: ("auto",)},
    )
    confidence: bool = setting(
        False, "Also store how sure each pixel's label is, 0 to 255.", only=IMAGES
    )
    unexplained: bool = setting(
        False, "Also store which pixels the model explains badly.", only=IMAGES
    )
    with_pixels: bool = setting(
        False, "Store the pixels too, so that viewers show an overlay.", only=IMAGES
    )
    layout: Literal["ome", "packed"] = setting(
        "ome", "Packed suits millions of small images.", only=IMAGES
    )
    probabilities: bool = setting(False, "Also store each row's class probabilities.", only=POINTS)
    log_density: bool = setting(
        False, "Also store each row's log-density, an outlier score.", only=POINTS
    )
    id_column: str | None = setting(
        None, "Carry this column through to the results.", "NAME", only=POINTS
    )
