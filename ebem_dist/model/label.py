"""What a stored label number means."""

import colorsys
from dataclasses import dataclass, field

_COLOURS = (
    *("#3b6fb6", "#f28e2b", "#4ca64c", "#d6373d", "#f2d13d", "#8e5bb5", "#5fcfd6", "#f59cc0"),
    *("#8c5a3c", "#b5dd6b", "#1f2f6b", "#d946c2", "#11706b", "#f7dfb5", "#7a1533", "#b8b5f0"),
)


@dataclass(frozen=True)
class Label:
    number: int
    name: str
    colour: str
    """As #rrggbb, chosen to stand out from the other labels'."""
    mean_colour: str | None = None
    components: list[int] = field(default_factory=list)
    """The label numbers that its components have when they are not grouped."""


def distinct_colour(number: int) -> str:
    """From a table at first, then hues a golden angle apart, at alternating lightness."""
    if 1 <= number <= len(_COLOURS):
        return _COLOURS[number - 1]
    rgb = colorsys.hls_to_rgb(
        (0.58 + 0.382 * (number - 1)) % 1, (0.62, 0.42, 0.52)[number % 3], 0.7
    )
    return "#" + bytes(round(255 * value) for value in rgb).hex()
