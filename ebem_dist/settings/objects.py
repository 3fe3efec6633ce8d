"""Which objects are measured. A change measures again, and leaves the labels as they are."""

from dataclasses import dataclass
from typing import Any, ClassVar

from ebem_dist.settings.declare import IMAGES, Effect, Words, setting


@dataclass(frozen=True)
class Objects:
    DEFAULTS: ClassVar[dict[str, Any]] = {"effect": Effect.MEASUREMENTS, "only": IMAGES}

    objects: bool = setting(False, "Also store a row of measurements for each connected object.")
    object_classes: Words = setting(
        (), "Take only the objects of these classes, by name or number.", "A,B", commas=True
    )
    min_object: int = setting(1, "Leave out objects of fewer pixels than this.", "PIXELS", ge=1)
    split_objects: bool = setting(False, "Split objects that touch, at the necks between them.")
