"""What the manifest knows of each input."""

import math
from dataclasses import dataclass
from typing import Literal

Status = Literal["done", "removed", "pending", "failed", "empty", "skipped", "forgotten"]


@dataclass(frozen=True, slots=True)
class Record:
    """One row of the manifest: an input's state and, if it has a `location`, its result."""

    name: str
    fingerprint: str
    status: Status
    cause: str | None = None
    """Why it is not done."""
    paths: tuple[str, ...] = ()
    """Its files, with no credentials. With `part` and `query`, they say which input this is."""
    location: str | None = None
    """Its group, relative to its `folder`."""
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
    part: str = ""
    """Which scene or series, in a file that holds several."""
    query: str = ""
    """A hash of a URL's query, less any signature."""
    digest: str = ""
    """A checksum of a local file's contents, by which it is known after a move."""
    generation: str = ""
    """The version of the model, and of the labelling settings, that made the result."""
    revision: str = ""
    """Set where the generation holds an earlier result under the same name."""
    drift: str | None = None
    """How the input is unlike those that the model knows."""
    areas: tuple[float, ...] = ()
    """By label number, in `area_unit`, where pixels differ in their area on the ground."""
    learnt: bool = False
    """Whether a fit or an update has taken it in, so that no update need do so again."""

    @property
    def folder(self) -> str:
        """The group below the root in whose branches the result lies."""
        return f"{self.generation}/{self.revision}" if self.revision else self.generation

    @property
    def unexplained_share(self) -> float:
        return self.unexplained / max(sum(self.counts[1:]), 1)

    @property
    def drifts(self) -> bool:
        return self.drift is not None

    @property
    def pixel_size(self) -> float:
        """The area or volume of a pixel in `area_unit`."""
        return math.prod(self.spacing or ())

    @property
    def area_unit(self) -> str:
        return f"{self.unit}^{len(self.axes.replace('t', ''))}" if self.unit else "pixel"
