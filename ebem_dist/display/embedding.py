"""Pictures and figures as data URLs, so that a page needs no other file."""

import base64
import io
import warnings
from collections.abc import Callable

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from PIL import Image

from ebem_dist.arrays import Array


def picture_url(image: Image.Image, side: int, exact: bool) -> str:
    """No larger than `side`. An `exact` picture, as of labels, is neither blended nor lossy."""
    file, kind = io.BytesIO(), "png" if exact else "jpeg"
    image.thumbnail((side, side), Image.Resampling["NEAREST" if exact else "BICUBIC"], None)
    image.save(file, kind, quality=80)
    return _url(kind, file)


def coloured(labels: Array, colours: Array) -> Image.Image:
    """An indexed image, whose values are the labels; RGB if a palette cannot hold them."""
    if len(colours) > 256:
        return Image.fromarray(colours[labels])
    image = Image.fromarray(labels.astype("uint8", copy=False))
    image.putpalette(colours.tobytes())
    return image


def figure_url(draw: Callable[[Axes], object], size: tuple[float, float] = (5.4, 3.9)) -> str:
    """Text stays text in the SVG, so the browser finds fonts that Matplotlib lacks."""
    file = io.BytesIO()
    with (
        matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "ebem", "font.size": 9}),
        warnings.catch_warnings(),
    ):
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        figure = Figure(size, layout="constrained")
        draw(figure.subplots())
        figure.savefig(file, format="svg", metadata={"Date": None})
    return _url("svg+xml", file)


def _url(kind: str, file: io.BytesIO) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(file.getvalue()).decode()}"
