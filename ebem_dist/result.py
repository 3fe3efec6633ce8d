"""Reading a result."""

import os
from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from itertools import zip_longest
from typing import TYPE_CHECKING, Any

from ebem_dist.errors import UsageError
from ebem_dist.extras import require
from ebem_dist.model.label import Label
from ebem_dist.settings import Settings
from ebem_dist.store import images, tables
from ebem_dist.store.folder import Folder
from ebem_dist.store.records import Record
from ebem_dist.store.results import Edits, read_layer
from ebem_dist.store.root import Generation, Root, number_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from ebem_dist.estimator import EBEM
    from ebem_dist.jobs.objects import ImageObjects
    from ebem_dist.model.record import FittedModel


def open_store(location: "Store | str | os.PathLike[str]") -> "Store":
    """Open a result by its path or fsspec URL. One that is open already is returned as it is."""
    return location if isinstance(location, Store) else Store(Root.open(Folder.at(location)))


class Store:
    """The store as it was when opened. Open it again to see what a running job has added."""

    def __init__(self, root: Root) -> None:
        self.root, self._manifest = root, root.manifest
        self._current = root.require_current()
        self.given: list[str] = []
        """The names of the arrays or frames that the call which returned this was given."""

    @cached_property
    def records(self) -> dict[str, Record]:
        """Each input's latest record."""
        return {name: self._edited(self._manifest[name]) for name in sorted(self._manifest)}

    def fields(self, *fields: str) -> Iterator[tuple[Any, ...]]:
        """Each input's name with these fields of its record, as stored and in no order.

        On a large store this is many times faster than `records`.
        """
        return self._manifest.fields(*fields)

    @cached_property
    def statuses(self) -> Counter[str]:
        """How many inputs have each status."""
        return self._manifest.counts("status")

    def _edited(self, record: Record) -> Record:
        return (
            Edits.of(self.root, record.generation).record(record)
            if self.root.state["edits"]
            else record
        )

    def __repr__(self) -> str:
        counts = f"{len(self.names):,} done, {len(self.failures):,} failed"
        counts += ", unfinished" if self.unfinished else ""
        return f"<ebem store {self.root.folder}: {counts}>"

    def _repr_html_(self) -> str:
        from ebem_dist.display.markup import store_html

        return store_html(self)

    def plot(self, name: str | None = None, ax: "Axes | None" = None) -> "Axes":
        """Draw an image beside its labels; or, with no name or for points, the model."""
        from ebem_dist.display import plots
        from ebem_dist.display.previews import Preview

        if name is None and not self.legend():
            raise UsageError(f"{self.root.folder} has a model for each image. Give one of `names`.")
        if name is None or self.kind == "points":
            return plots.plot_model(self.fitted(name), ax=ax, labels=self.legend())
        return plots.plot_image(name, Preview(self, name), self.legend(name), ax)

    @property
    def kind(self) -> str:
        """Either "images" or "points"."""
        return self.root.kind

    @property
    def groups(self) -> list[str]:
        """What `--group` was given."""
        return list(self.settings.labelling.group)

    @property
    def url(self) -> str:
        """Where the store is, without any credential."""
        return str(self.root.folder)

    @property
    def settings(self) -> Settings:
        """Those that made the current model and labels."""
        return self._current.settings

    def settings_of(self, name: str) -> Settings:
        """Those that made one input's result."""
        return self._generation_of(name).settings

    @property
    def provenance(self) -> dict[str, Any]:
        """The "inputs", "versions" and "started" of the run that made the current model or labels."""
        return {key: self._current.attributes.get(key) for key in ("inputs", "versions", "started")}

    @cached_property
    def names(self) -> list[str]:
        """The inputs that have labels, archived ones among them."""
        return sorted(self._manifest.with_results())

    @property
    def archived(self) -> list[str]:
        """Those of `names` whose files are gone."""
        return sorted(name for name, status in self.fields("status") if status == "removed")

    @property
    def failures(self) -> dict[str, str]:
        """The cause for each input that failed, or that has no valid pixel."""
        if not self._manifest:  # `ebem fit` keeps its failures in the record of its run.
            return next((dict(run["failures"]) for run in self.root.runs(last=1)), {})
        rows = self.fields("status", "cause") if self.statuses.keys() & {"failed", "empty"} else ()
        return dict(
            sorted((n, cause) for n, status, cause in rows if status in ("failed", "empty"))
        )

    @cached_property
    def drifting(self) -> list[str]:
        """The inputs that are unlike those that the model knows, worst explained first."""
        return list(self.drift)

    @cached_property
    def drift(self) -> dict[str, str]:
        """How each of those is unlike them."""
        records = (r for r in self._manifest.having("drift").values() if r.status == "done")
        ordered = sorted(records, key=lambda record: (-record.unexplained_share, record.name))
        return {record.name: str(record.drift) for record in ordered}

    @cached_property
    def unfinished(self) -> str | None:
        """Why the store may lack results or be out of date, in a sentence; None if all is done."""
        parts = []
        if pending := self.statuses["pending"]:
            parts.append(f"{pending:,} inputs are still to be labelled")
        if self.root.state["building"]:
            parts.append("a new model or new labels are half made, and these are the earlier ones")
        if (runs := self.root.runs(last=1)) and runs[0]["error"]:
            parts.append(f"the last run stopped early ({runs[0]['error'].rstrip('.')})")
        return f"Unfinished: {'; '.join(parts)}. Run the same command again." if parts else None

    @property
    def trained_on(self) -> list[str]:
        """The inputs whose masks or known classes the model learnt from."""
        return list((self._current.model_facts().get("classes") or {}).get("inputs", ()))

    @property
    def joins(self) -> dict[int, int]:
        """The number under which each joined label is read."""
        return Edits.of(self.root, self._current.name).joins

    def is_current(self, name: str) -> bool:
        """Whether an input's numbers mean what `legend()` says. If not, see `legend(name)`."""
        first = self._current.attributes["numbering"]
        return number_of(self.record(name).generation) >= number_of(first)

    @cached_property
    def totals(self) -> list[int]:
        """Pixels or rows by label number, in all inputs whose numbers are the current ones."""
        first = number_of(self._current.attributes["numbering"])
        sums = self._manifest.sums("counts", by="generation")
        own = (counts for made, counts in sums.items() if number_of(made) >= first)
        totals = tuple(map(sum, zip_longest(*own, fillvalue=0)))
        whole = Record("", "", "done", counts=totals, generation=self._current.name)
        return list(self._edited(whole).counts)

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
        names = (self.given or self.names) if name is None else [name]
        if (self.kind == "images" and len(names) != 1) or not names:
            raise UsageError(f"{self.url} has {len(names):,} inputs. Give one of `names`.")
        if (
            name is None
            and (stale := [one for one in names if not self.is_current(one)])
            and len(names) > 1
        ):
            raise UsageError(
                f"The labels of {stale[0]} in {self.url} are from earlier settings, and their numbers "
                "mean something else. Read each of `names` alone, or drop it with --prune."
            )
        parts = [self.read(self.record(one), layer, level) for one in names]
        if len(parts) == 1:
            return parts[0]
        import dask.array as da

        parts = [_lazy(part) for part in parts]
        if layer == "probabilities":  # A class that an update added has none in earlier results.
            width = max(part.shape[1] for part in parts)
            parts = [da.pad(part, ((0, 0), (0, width - part.shape[1]))) for part in parts]
        return da.concatenate(parts)

    def to_dask(self, name: str | None = None, *, layer: str = "labels", level: int = 0) -> Any:
        """The same as `layer`, as a Dask array with the store's chunks."""
        return _lazy(self.layer(layer, name, level=level))

    def to_xarray(self, name: str | None = None) -> Any:
        """Labels as a DataArray, with the coordinates of their input."""
        from ebem_dist.display.originals import stored_header
        from ebem_dist.in_memory import points_as_xarray
        from ebem_dist.sources.images.cubes import as_xarray

        name, xarray = name or self._only_name(), require("xarray", "cubes", "to_xarray")
        if self.kind == "images":
            stored = as_xarray(self.to_dask(name), stored_header(self, name))
            return xarray.decode_cf(stored.to_dataset())["labels"]
        column = self.id_column(name)
        ids = self.layer("ids", name) if column else None
        return points_as_xarray(self.to_dask(name), ids, column, self.record(name).paths[0])

    def _only_name(self) -> str:
        if len(names := self.given or self.names) != 1:
            raise UsageError(f"{self.url} has {len(names):,} inputs. Give one of `names`.")
        return names[0]

    def read(self, record: Record, layer: str = "labels", level: int = 0) -> Any:
        """A layer of one result, which may be one of `history`."""
        chosen = self.root.generation(record.generation).settings.values()
        if layer not in ("labels", "ids") and not (
            chosen.get(layer) or chosen.get(f"with_{layer}")
        ):
            raise UsageError(
                f"{self.url} has no layer {layer!r} for {record.name}. Run with its flag to add it."
            )
        return read_layer(self.root, record, layer, level)

    def levels(self, name: str) -> int:
        """How many levels an image's pyramid has."""
        record = self.record(name)
        return (
            1
            if record.offset is not None
            else images.Grid(record.shape, record.shape, record.axes).levels
        )

    def id_column(self, name: str) -> str | None:
        """The column of a point file that its layer "ids" came from."""
        record = self.record(name)
        return tables.id_column(self.root.folder_of(record), record)

    def result_folder(self, name: str) -> Folder:
        """The group in whose branches an input's result lies."""
        return self.root.folder_of(self.record(name))

    def location(self, name: str) -> str:
        """The path or URL of an image's OME-Zarr group, for a viewer."""
        record = self.record(name)
        if record.offset is not None:
            raise UsageError(f"{name} is in a pack, which viewers do not open. Use ebem export.")
        return (self.root.folder_of(record) / str(record.location)).url

    def record(self, name: str) -> Record:
        """An input's latest result. Its `generation` is the version of the model that made it."""
        if result := self._manifest.result(name):
            return self._edited(result)
        record = self._manifest.get(name)
        why = f"it is {record.status}: {record.cause}" if record else "there is no such input"
        raise KeyError(f"{name} has no labels in {self.url}; {why}. See `names`.")

    def history(self, name: str) -> list[Record]:
        """An input's superseded results, oldest first. `read` gives their labels until --prune."""
        return [self._edited(record) for record in self._manifest.earlier(name)]

    def notes(self, name: str) -> dict[str, Any]:
        """An image's "georeference", and its own "model" and "labels", where it has them."""
        return images.read_notes(self.result_folder(name), self.record(name))

    def legend(self, name: str | None = None) -> list[Label]:
        """What the label numbers mean now, or in one input's result."""
        if name is not None and self.record(name).components is not None:
            return [Label(**label) for label in self.notes(name)["labels"]]
        generation = self._generation_of(name)
        return Edits.of(self.root, generation.name).labels(generation.labels)

    def fitted(self, name: str | None = None) -> "FittedModel":
        """The current model with its features and history, or the one that labelled an input."""
        if name is not None and self.record(name).components is not None:
            from ebem_dist.store import model_schema
            from ebem_dist.store.format1 import models

            own = self.notes(name)["model"]
            return model_schema.from_json(own) if "record" in own else models.from_json(own)
        if (model := self._generation_of(name).model) is None:
            raise UsageError(f"{self.url} has a model for each image. Use model_of(name).")
        return model

    def _generation_of(self, name: str | None) -> Generation:
        return self._current if name is None else self.root.generation(self.record(name).generation)

    @cached_property
    def model(self) -> "EBEM":
        """Its `label_numbers_` gives each component's stored label, unless they are grouped."""
        return self.model_of(None)

    def model_of(self, name: str | None) -> "EBEM":
        from ebem_dist.estimator import EBEM

        return EBEM.of(self.fitted(name))

    def objects_of(self, name: str) -> "ImageObjects":
        """One image's objects, part by part. They are measured now unless they are stored."""
        from ebem_dist.display.originals import Original
        from ebem_dist.jobs.objects import ImageObjects

        if self.kind != "images":
            raise UsageError(f"{self.url} holds points, and only images have objects.")
        return ImageObjects(self.root, self.record(name), lambda: Original.of(self, name))

    @cached_property
    def objects(self) -> Any:
        """A pandas frame with a row for each connected object, under scikit-image's names."""
        import pandas as pd

        frames = [own.frame(part) for own in map(self.objects_of, self.names) for part in own.parts]
        return pd.concat(frames or [pd.DataFrame()], ignore_index=True)

    def instances(self, name: str | None = None) -> Any:
        """A Dask array in which each pixel has its number in the column "object", or 0."""
        return self.objects_of(name or self._only_name()).to_dask()

    @cached_property
    def table(self) -> Any:
        """A pandas frame with a row for each input and label: pixels, fraction and area.

        The fraction is of the valid pixels. The area, or volume, is in `unit`.
        """
        import pandas as pd

        legends: dict[str, dict[int, str]] = {}
        rows = []
        for record in map(self.records.__getitem__, self.names):
            if (classes := legends.get(record.generation)) is None:
                labels = self.legend(record.name) if record.components is None else []
                classes = legends[record.generation] = {one.number: one.name for one in labels}
            counts, size = dict(enumerate(record.counts)), record.pixel_size
            valid = max(sum(record.counts[1:]), 1)
            for number in sorted(classes) or range(1, len(record.counts)):
                count = counts.get(number, 0)
                area = record.areas[number] if number < len(record.areas) else count * size
                facts = (count, count / valid, area, record.area_unit)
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
    """The cause to give for an input whose stored labels raised this error."""
    return (
        f"its labels in {store.root.folder} cannot be read ({error}); "
        "run ebem verify, and then the job again"
    )
