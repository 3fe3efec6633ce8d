"""The plain records in which the store speaks."""

import math
from dataclasses import dataclass, fields
from typing import Any, Literal, NamedTuple

from ebem_dist.arrays import Array

Status = Literal["done", "empty", "skipped", "failed", "pending", "removed"]


@dataclass(frozen=True, slots=True)
class Record:
    """What the manifest knows of one input."""

    name: str
    fingerprint: str
    status: Status
    cause: str | None = None
    """Why it is not done."""
    paths: tuple[str, ...] = ()
    location: str | None = None
    """Its group, relative to the generation."""
    offset: int | None = None
    """Where its pixels begin in a pack."""
    shape: tuple[int, ...] = ()
    axes: str = ""
    counts: tuple[int, ...] = ()
    """Pixels or rows by label number, from 0 for no data."""
    unexplained: int = 0
    """How many of them the model explains badly."""
    components: int | None = None
    """Where the image has a model of its own."""
    spacing: tuple[float, ...] | None = None
    unit: str | None = None
    crashed: bool = False
    """Whether it failed by bringing down its worker."""

    @property
    def unexplained_share(self) -> float:
        return self.unexplained / max(sum(self.counts[1:]), 1)

    @property
    def drifts(self) -> bool:
        """Whether a hundred times as much is badly explained as in the data that were fitted."""
        return self.unexplained_share > 0.1

    @property
    def pixel_size(self) -> float:
        """The area or volume of a pixel in `area_unit`."""
        return math.prod(self.spacing or ())

    @property
    def area_unit(self) -> str:
        return f"{self.unit}^{len(self.axes.replace('t', ''))}" if self.unit else "pixel"

    def to_json(self) -> dict[str, Any]:
        return {name: value for name, usual in _USUAL if (value := getattr(self, name)) != usual}

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> "Record":
        frozen: dict[str, Any] = {k: tuple(v) if type(v) is list else v for k, v in data.items()}
        return cls(**frozen)


_USUAL = [(item.name, item.default) for item in fields(Record)]


class Bundle(NamedTuple):
    """A group's attributes and its arrays."""

    attributes: dict[str, Any]
    arrays: dict[str, Array]
