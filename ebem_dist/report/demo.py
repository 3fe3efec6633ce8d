"""The files of `ebem demo`: sample images, and a picture and a report of their result."""

import os
import shutil
from importlib.resources import as_file, files
from pathlib import Path

from PIL import Image, ImageDraw, ImageOps

from ebem_dist.display.previews import preview
from ebem_dist.errors import EbemError
from ebem_dist.exports.destination import Destination, taken
from ebem_dist.report.gallery import panels
from ebem_dist.report.page import check_free, write_report
from ebem_dist.result import Store, open_store
from ebem_dist.store.folder import Folder
from ebem_dist.store.root import Root

SAMPLES = ("astronaut.png", "coffee.png", "rocket.jpg")
"""In scikit-image's wheel; most of its other samples are downloaded."""
_HEIGHT, _GAP, _MARGIN = 240, 6, 120
_ROWS = ("Original", "Labels", "Mean colours")


class Demo:
    def __init__(self, folder: str | os.PathLike[str]) -> None:
        """Refuses, before it writes any file, a folder in which one of its names is taken."""
        self._destination = destination = Destination(folder)
        self.images = [destination.path(f"images/{name}") for name in SAMPLES]
        self.picture = destination.path("demo.png")
        self.report, self.store = (destination.folder / n for n in ("report.html", "demo.zarr"))
        check_free(self.report)
        root = Root.peek(Folder.at(self.store), "images")
        for generation in filter(None, (root.current, root.building) if root else ()):
            inputs = [Path(text).name for text in generation.attributes["inputs"]]
            if inputs != list(SAMPLES):
                raise taken(self.store)

    def copy_samples(self) -> None:
        for target in self.images:
            sample = files("skimage") / "data" / target.name
            if not sample.is_file():
                raise EbemError(
                    f"scikit-image lacks its sample {target.name}. Install it with pip."
                )
            if not target.exists():
                with as_file(sample) as source, self._destination.writing(target) as draft:
                    shutil.copyfile(source, draft)

    def show(self) -> None:
        store = open_store(self.store)
        with self._destination.writing(self.picture) as draft:
            _sheet(store).save(draft, "PNG")
        write_report(store, self.report)


def _sheet(store: Store) -> Image.Image:
    """A column for each image."""
    columns = [_column(store, name) for name in store.names]
    width = _MARGIN + sum(column[0].width + _GAP for column in columns)
    sheet, left = Image.new("RGB", (width, len(_ROWS) * (_HEIGHT + _GAP) + _GAP), "white"), _MARGIN
    for column in columns:
        for row, picture in enumerate(column):
            sheet.paste(picture, (left, _GAP + row * (_HEIGHT + _GAP)))
        left += column[0].width + _GAP
    for row, title in enumerate(_ROWS):
        middle = (_MARGIN / 2, (row + 0.5) * (_HEIGHT + _GAP))
        ImageDraw.Draw(sheet).text(middle, title, "#1c2430", anchor="mm", font_size=16)
    return sheet


def _column(store: Store, name: str) -> list[Image.Image]:
    seen = preview(store.generation, store.record(name))
    rgb, colours, means = panels(seen.overview, seen.shading, store.legend(name))
    if rgb is None or means is None:
        raise EbemError(f"Cannot show {name}: {seen.note}.")
    pictures = (rgb, colours[seen.overview.labels], means[seen.overview.labels])
    return [ImageOps.contain(Image.fromarray(one), (8 * _HEIGHT, _HEIGHT)) for one in pictures]
