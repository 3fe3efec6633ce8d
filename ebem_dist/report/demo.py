"""The files of `ebem demo`: sample images, and a picture and a report of their result."""

import os
import shutil
from importlib.resources import as_file, files
from pathlib import Path

from matplotlib.figure import Figure

from ebem_dist.display.pictures import palette
from ebem_dist.display.previews import Preview
from ebem_dist.errors import EbemError
from ebem_dist.exports.destination import Destination, taken
from ebem_dist.report.page import check_free, write_report
from ebem_dist.result import Store, open_store

SAMPLES = ("astronaut.png", "coffee.png", "rocket.jpg")
"""In scikit-image's wheel; most of its other samples are downloaded."""


class Demo:
    def __init__(self, folder: str | os.PathLike[str]) -> None:
        """Refuses, before it writes any file, a folder in which one of its names is taken."""
        self._destination = destination = Destination(folder)
        self.images = [destination.path(f"images/{name}") for name in SAMPLES]
        self.picture = destination.path("demo.png")
        self.report, self.store = (destination.folder / n for n in ("report.html", "demo.zarr"))
        check_free(self.report)
        if self.store.exists() and not _is_demo(self.store):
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
            _sheet(store).savefig(draft, format="png")
        write_report(store, self.report)


def _is_demo(location: Path) -> bool:
    try:
        store = open_store(location)
    except EbemError:  # No result is there, and the job itself refuses what is not a store.
        return True
    inputs = [Path(text).name for text in store.provenance["inputs"] or ()]
    return inputs == list(SAMPLES) and set(store.records) <= set(SAMPLES)


def _sheet(store: Store) -> Figure:
    """A column for each image."""
    figure = Figure((11, 7.5), layout="compressed")
    for name, column in zip(store.names, figure.subplots(3, len(store.names)).T, strict=True):
        seen, legend = Preview(store, name), store.legend(name)
        view = seen.overview
        if view.values is None or seen.shading is None:
            raise EbemError(f"Cannot show {name}: {seen.note}.")
        shown = {
            "Original": seen.shading(view.values),
            "Labels": palette(legend)[view.labels],
            "Mean colours": palette(legend, mean=True)[view.labels],
        }
        for ax, (title, picture) in zip(column, shown.items(), strict=True):
            ax.imshow(picture)
            ax.set(xticks=[], yticks=[], ylabel=title)
            ax.label_outer()
    return figure
