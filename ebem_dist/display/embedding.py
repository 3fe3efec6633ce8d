"""Pictures and figures as data URLs, so that a page needs no other file."""

import base64
import io
import re
import warnings
import zlib
from collections.abc import Callable
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from PIL import Image

from ebem_dist.arrays import Array

HALO = "#fefefe"
"""The colour around text that lies on data. In a page it follows the background."""
_FIGURE_STYLE: Any = {"svg.fonttype": "none", "svg.hashsalt": "ebem", "font.size": 10}
_THEMES = (
    "<style>svg{color:#1c2430;fill:currentColor;--halo:#fff}"
    "@media(prefers-color-scheme:dark){svg{color:#dde3ea;--halo:#1b2027}}</style>"
)


def deflated(content: bytes) -> str:
    return base64.b64encode(zlib.compress(content)).decode()


def picture_url(image: Image.Image) -> str:
    """An indexed picture, as of labels, is kept exactly; a photograph becomes a JPEG."""
    file, kind = io.BytesIO(), "png" if image.mode == "P" else "jpeg"
    image.save(file, kind, quality=80)
    return _url(kind, file.getvalue())


def coloured(labels: Array, colours: Array) -> Image.Image:
    """An indexed image, whose values are the labels; RGB if a palette cannot hold them."""
    if len(colours) > 256:
        return Image.fromarray(colours[labels])
    image = Image.fromarray(labels.astype("uint8", copy=False))
    image.putpalette(colours.tobytes())
    return image


def figure_url(draw: Callable[[Axes], object], size: tuple[float, float] = (4.8, 3.6)) -> str:
    """An SVG with no background, whose black follows the reader's light or dark theme.

    Text stays text, so the browser finds fonts that Matplotlib lacks.
    """
    file = io.StringIO()
    with matplotlib.rc_context(_FIGURE_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        figure = Figure(size, layout="constrained")
        draw(figure.subplots())
        figure.savefig(file, format="svg", metadata={"Date": None}, transparent=True, dpi=130)
    svg = re.sub(r"(fill|stroke): #000000", r"\1: currentColor", file.getvalue())
    svg = svg.replace(f"stroke: {HALO}", "stroke: var(--halo)").replace(
        "<defs>", f"<defs>{_THEMES}", 1
    )
    return _url("svg+xml", svg.encode())


def _url(kind: str, content: bytes) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"
