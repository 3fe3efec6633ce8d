"""The files of `ebem demo`: a sample image, and a picture and a report of its result."""

import os
import shutil
from importlib.resources import as_file, files
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from ebem_dist.display.pictures import palette
from ebem_dist.display.previews import Preview
from ebem_dist.errors import EbemError
from ebem_dist.exports.destination import Destination, taken
from ebem_dist.report.page import check_free, write_report
from ebem_dist.result import Store, open_store

SAMPLES = ("ihc.png",)
"""Stained glands of a colon. It is in scikit-image's wheel, unlike most of its samples."""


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
    """The original, its labels with their shares, and the labels in their mean colours."""
    seen, legend = Preview(store, store.names[0]), store.legend()
    view = seen.overview
    if view.values is None or seen.shading is None:
        raise EbemError(f"Cannot show {store.names[0]}: {seen.note}.")
    shown = {
        "Stained tissue": seen.shading(view.values),
        f"The {len(legend)} labels that were found": palette(legend)[view.labels],
        "Each label in its mean colour": palette(legend, mean=True)[view.labels],
    }
    figure = Figure((12, 4.8), layout="constrained")
    for ax, (title, picture) in zip(figure.subplots(1, 3), shown.items(), strict=True):
        ax.imshow(picture)
        ax.set_title(title)
        ax.set_axis_off()
    shares = np.array(store.totals) / sum(store.totals)
    keys = [
        Patch(color=one.colour, label=f"{one.number}: {shares[one.number]:.0%}") for one in legend
    ]
    figure.legend(handles=keys, loc="outside lower center", ncols=len(keys), frameon=False)
    return figure
