"""Reading a result."""

import os
from functools import cached_property
from itertools import zip_longest
from typing import TYPE_CHECKING, Any

from ebem_dist.errors import UsageError
from ebem_dist.model.label import Label
from ebem_dist.settings import Settings
from ebem_dist.store import images, tables
from ebem_dist.store.folder import Folder
from ebem_dist.store.records import Record
from ebem_dist.store.root import Root

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from ebem_dist.estimator import EBEM
    from ebem_dist.model.record import FittedModel


def open_store(location: "Store | str | os.PathLike[str]") -> "Store":
    """Open a result by its path or fsspec URL. One that is open already is returned as it is."""
    return location if isinstance(location, Store) else Store(Root.open(Folder.at(location)))


class Store:
    """The store as it was when opened. Open it again to see what a running job has added."""

    def __init__(self, root: Root) -> None:
        self.root, self.generation = root, root.require_current()
        self.records = dict(sorted(self.generation.manifest.records.items()))

    def __repr__(self) -> str:
        counts = f"{len(self.names):,} done, {len(self.failures):,} failed"
        return f"<ebem store {self.root.folder}: {counts}>"

    def _repr_html_(self) -> str:
        from ebem_dist.display import markup

        facts = [f"{self.kind.title()}: {len(self.names):,} done, {len(self.failures):,} failed"]
        fitted = self.fitted() if self.generation.labels else None
        if fitted and not self.names:
            return markup.model_html(fitted)
        facts.append(
            f"K = {len(fitted.numbers)}: {fitted.fit.reason}"
            if fitted
            else "Each image has a model of its own."
        )
        valid = max(sum(self.totals[1:]), 1)
        shares = {number: count / valid for number, count in enumerate(self.totals)}
        table = markup.legend_table(self.legend(), shares, fitted, self.groups)
        return markup.notebook_html(str(self.root.folder), facts, table)

    def plot(self, name: str | None = None, ax: "Axes | None" = None) -> "Axes":
        """Draw an image beside its labels; or, with no name or for points, the model."""
        from ebem_dist.display import plots
        from ebem_dist.display.previews import preview

        if name is None and not self.generation.labels:
            raise UsageError(f"{self.root.folder} has a model for each image. Give one of `names`.")
        if name is None or self.kind == "points":
            return plots.plot_model(self.fitted(name), ax=ax, labels=self.legend())
        seen = preview(self.generation, self.record(name))
        return plots.plot_image(name, seen, self.legend(name), ax)

    @property
    def kind(self) -> str:
        """Either "images" or "points"."""
        return self.root.kind

    @property
    def groups(self) -> list[str]:
        """What `--group` was given."""
        return list(self.settings.labelling.group)

    @cached_property
    def settings(self) -> Settings:
        """Those that made the model and the labels."""
        stored = self.generation.settings
        return Settings.of(self.kind, stored["model"] | stored["labelling"])

    @property
    def names(self) -> list[str]:
        """The finished inputs, each by its path below the input folder."""
        return [name for name, record in self.records.items() if record.status == "done"]

    @property
    def failures(self) -> dict[str, str]:
        """The cause for each input that failed, or that has no valid pixel."""
        undone = (r for r in self.records.values() if r.status in ("failed", "empty"))
        return {record.name: str(record.cause) for record in undone}

    @property
    def drifting(self) -> list[str]:
        """The inputs that the model explains badly, worst first."""
        flagged = [name for name in self.names if self.records[name].drifts]
        return sorted(flagged, key=lambda name: -self.records[name].unexplained_share)

    @cached_property
    def totals(self) -> list[int]:
        """Pixels or rows in all the finished inputs, by label number."""
        counts = (self.records[name].counts for name in self.names)
        return [sum(own) for own in zip_longest(*counts, fillvalue=0)]

    @property
    def runs(self) -> list[dict[str, Any]]:
        """The record of each run, oldest first."""
        return self.root.runs()

    def labels(self, name: str | None = None, *, level: int = 0) -> Any:
        """An array-like of label numbers: 0 is no data. A point set needs no name."""
        return self.layer("labels", name, level=level)

    def layer(self, layer: str, name: str | None = None, *, level: int = 0) -> Any:
        """Of an image: "labels", "confidence", "unexplained" or "pixels", at a pyramid level.

        Of points: "labels", "probabilities", "log_density" or "ids", in the order of `names`
        and then of the rows, or for one file.
        """
        chosen = self.generation.settings["labelling"]
        if layer not in ("labels", "ids") and not {layer, f"with_{layer}"} & chosen.keys():
            raise UsageError(
                f"{self.root.folder} has no layer {layer!r}. Run with its flag to add it."
            )
        names = self.names if name is None else [name]
        if (self.kind == "images" and len(names) != 1) or not names:
            raise UsageError(f"{self.root.folder} has {len(names):,} inputs. Give one of `names`.")
        folder, records = self.generation.folder, [self.record(one) for one in names]
        if self.kind == "images":
            return images.read_layer(folder, records[0], layer, level)
        parts = [tables.read_rows(folder, record, layer) for record in records]
        if len(parts) == 1:
            return parts[0]
        import dask.array as da

        return da.concatenate([_lazy(part) for part in parts])

    def to_dask(self, name: str | None = None, *, layer: str = "labels", level: int = 0) -> Any:
        """The same as `layer`, as a Dask array with the store's chunks."""
        return _lazy(self.layer(layer, name, level=level))

    def location(self, name: str) -> str:
        """The path or URL of an image's OME-Zarr group, for a viewer."""
        record = self.record(name)
        if record.offset is not None:
            raise UsageError(f"{name} is in a pack, which viewers do not open. Use ebem export.")
        return (self.generation.folder / str(record.location)).url

    def record(self, name: str) -> Record:
        record = self.records.get(name)
        if record is None or record.status != "done":
            why = f"it is {record.status}: {record.cause}" if record else "there is no such input"
            raise KeyError(f"{name} has no labels in {self.root.folder}; {why}. See `names`.")
        return record

    def notes(self, name: str) -> dict[str, Any]:
        """An image's "georeference", and its own "model" and "labels", where it has them."""
        return images.read_notes(self.generation.folder, self.record(name))

    def legend(self, name: str | None = None) -> list[Label]:
        """What the label numbers mean; in one image, if each has its own model."""
        if name is None or self.record(name).components is None:
            return self.generation.labels
        return [Label(**label) for label in self.notes(name)["labels"]]

    def fitted(self, name: str | None = None) -> "FittedModel":
        """The stored model with its features and history; that of one image if it has its own."""
        from ebem_dist.store.model_schema import from_bundle, from_json

        if name is not None and self.record(name).components is not None:
            return from_json(self.notes(name)["model"])
        if (bundle := self.generation.model()) is None:
            raise UsageError(f"{self.root.folder} has a model for each image. Use model_of(name).")
        return from_bundle(bundle)

    @cached_property
    def model(self) -> "EBEM":
        """Its `label_numbers_` gives each component's stored label."""
        return self.model_of(None)

    def model_of(self, name: str | None) -> "EBEM":
        from ebem_dist.estimator import EBEM

        return EBEM.of(self.fitted(name))

    @cached_property
    def table(self) -> Any:
        """A pandas frame with a row for each input and label: pixels, fraction and area.

        The fraction is of the valid pixels. The area, or volume, is in `unit`.
        """
        import pandas as pd

        classes = {label.number: label.name for label in self.generation.labels}
        rows = []
        for record in map(self.records.__getitem__, self.names):
            counts, size = dict(enumerate(record.counts)), record.pixel_size
            valid = max(sum(record.counts[1:]), 1)
            for number in sorted(classes) or range(1, len(record.counts)):
                count = counts.get(number, 0)
                facts = (count, count / valid, count * size, record.area_unit)
                rows.append((record.name, number, classes.get(number, str(number)), *facts))
        # Names stay objects: pandas' own strings cannot hold one that is not UTF-8.
        types = {"name": object, "label": int, "class": object, "pixels": "int64"}
        types |= {"fraction": float, "area": float, "unit": object}
        return pd.DataFrame(rows, columns=list(types), dtype=object).astype(types)


def _lazy(array: Any) -> Any:
    import dask.array as da

    return (
        array
        if isinstance(array, da.Array)
        else da.from_array(array, getattr(array, "chunks", -1), name=False)
    )


def damaged(store: Store, error: Exception) -> str:
    return (
        f"its labels in {store.root.folder} cannot be read ({error}); "
        "restore the store from a copy, or run the job into a new one"
    )
