"""--objects: the stage that measures each label image's objects, and the reader of their table."""

import math
import shutil
import tempfile
import uuid
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from ebem_dist.arrays import Array, Window
from ebem_dist.engine.shards import batched
from ebem_dist.errors import InputCrashed, InputError, UsageError
from ebem_dist.imaging.objects.finder import Finder
from ebem_dist.imaging.objects.joining import Seams, join
from ebem_dist.imaging.objects.moments import Moments
from ebem_dist.imaging.objects.properties import properties
from ebem_dist.jobs.failures import failure
from ebem_dist.jobs.images.inputs import OpenedImage
from ebem_dist.jobs.images.patches import Patch, patches
from ebem_dist.jobs.stages import Labelled
from ebem_dist.settings.objects import Objects
from ebem_dist.sources.images.header import describe
from ebem_dist.sources.listing.entry import Entry
from ebem_dist.store import images
from ebem_dist.store import objects as stored
from ebem_dist.store.folder import Folder
from ebem_dist.store.records import Record
from ebem_dist.store.results import Edits, JoinedLabels
from ebem_dist.store.root import Root
from ebem_dist.windows import cut

ReadValues = Callable[[Sequence[Window]], Iterable[Array]]
"""Gives an image's (*window, channels) values for each window."""
_BATCH_PIXELS, _BATCH_IMAGES = 1 << 22, 64


def _wanted(root: Root, record: Record, words: Sequence[str]) -> list[int]:
    """The labels that --object-classes names, by their names before or after `ebem classes`."""
    labels, edits = root.generation(record.generation).labels, Edits.of(root, record.generation)
    numbers = {one.name: one.number for one in (*labels, *edits.labels(labels))}
    known = numbers.values() if labels else range(1, 1 << 16)
    found = [numbers.get(word, int(word) if word.isdecimal() else 0) for word in words]
    for word, number in zip(words, found, strict=True):
        if number not in known and record.generation == root.state["current"]:
            listed = ", ".join(f"{one.number} ({one.name})" for one in edits.labels(labels))
            raise UsageError(
                f"--object-classes has {word!r}, which is no class. Run the job again with some of "
                f"these, by name or number: {listed or 'numbers from 1'}."
            )
    return sorted({edits.joins.get(number, number) for number in found} - {0})


def _has_unequal_pixels(record: Record, notes: dict[str, Any]) -> bool:
    equal = notes.get("georeference", {}).get("equal_areas", True)
    return not equal and record.spacing is not None and "z" not in record.axes


def pixel_areas(record: Record, notes: dict[str, Any], window: Window) -> Array | None:
    """The ground area of each pixel of a window; None unless this is a map where those differ."""
    if not _has_unequal_pixels(record, notes):
        return None
    from ebem_dist.sources.images import geo

    header = describe(record.shape, 1, "uint8", axes=record.axes, tile=[1] * len(record.shape))
    areas = geo.ground_areas(replace(header, georeference=geo.stored_georeference(notes)), window)
    shape = [side.stop - side.start for side in window]
    return np.broadcast_to(record.pixel_size if areas is None else areas, shape)


class MeasuredWindow(NamedTuple):
    """What is kept of a window once its whole objects have been stored."""

    part: int
    objects: int
    seams: Seams
    pieces: Moments


@dataclass(frozen=True, eq=False)
class LabelImage:
    """One input's labels, cut into windows that each lie at one time."""

    record: Record
    folder: Folder
    """Its generation's."""
    rules: dict[str, Any]
    """All that decides its objects besides the stored labels, in plain JSON."""
    group: Folder
    """Where its objects go."""
    window: tuple[int, ...] = ()

    @classmethod
    def of(cls, root: Root, record: Record, settings: Objects) -> "LabelImage":
        words, folder = settings.object_classes, root.folder_of(record)
        rules = {
            "labels": _wanted(root, record, words) if words else None,
            "least": settings.min_object,
            "split": settings.split_objects,
            "joins": sorted(map(list, Edits.of(root, record.generation).joins.items())),
        }
        return cls(record, folder, rules, stored.group_of(folder, record.name))

    @cached_property
    def labels(self) -> Any:
        labels = images.read_layer(self.folder, self.record, "labels")
        if not (joins := dict(self.rules["joins"])):
            return labels
        size = max(len(self.record.counts), max(joins) + 1)
        return JoinedLabels(labels, Edits(joins=joins).table(size))

    @cached_property
    def notes(self) -> dict[str, Any]:
        return images.read_notes(self.folder, self.record)

    @property
    def _timed(self) -> int:
        """How many axes come before those of space."""
        return self.record.axes.count("t")

    @cached_property
    def windows(self) -> list[Window]:
        return cut(self.record.shape, (*[1] * self._timed, *self.window[self._timed :]))

    def _finder(self, window: Window) -> Finder:
        time, rules = tuple(side.start for side in window[: self._timed]), self.rules
        spacing = self.record.spacing or (1.0,) * len(window)
        return Finder(
            lambda part: np.asarray(self.labels[(*time, *part)]),
            self.record.shape[self._timed :],
            spacing[self._timed :],
            rules["least"],
            rules["labels"],
            rules["split"],
        )

    def measure(self, parts: Sequence[int], read: ReadValues | None) -> Iterator[MeasuredWindow]:
        """Store these windows' whole objects. With nothing to `read`, they get no means."""
        windows = [self.windows[part] for part in parts]
        blank = (np.empty((*(s.stop - s.start for s in own), 0), np.uint8) for own in windows)
        for part, window, values in zip(
            parts, windows, read(windows) if read else blank, strict=True
        ):
            yield self._measure_window(part, window, values)

    def _measure_window(self, part: int, window: Window, values: Array) -> MeasuredWindow:
        if (areas := pixel_areas(self.record, self.notes, window)) is not None:
            values = np.concatenate([values, areas[..., None]], axis=-1)
        values = np.ascontiguousarray(values[0] if self._timed else values)
        found = self._finder(window).find(window[self._timed :])

        def rows(chosen: slice) -> stored.Columns:
            return self._columns(found.measure(found.whole[chosen], values), window)

        stored.write_part(self.group, self.rules, part, len(found.whole), rows)
        pieces = found.measure(found.seams.pieces, values)
        return MeasuredWindow(part, len(found.whole), found.seams, pieces)

    def measure_all(self, read: ReadValues | None) -> stored.ObjectTable:
        return self.finish(self.measure(range(len(self.windows)), read))

    def finish(self, measured: Iterable[MeasuredWindow]) -> stored.ObjectTable:
        """Join the pieces of all the windows, and publish the table."""
        found, windows = sorted(measured, key=lambda one: one.part), self.windows
        counts, each = [one.objects for one in found], len(found)
        each //= self.record.shape[0] if self._timed else 1
        tables, on_seams, last = [], [], sum(counts)
        for first in range(0, len(found), each):
            frame = found[first : first + each]
            seams, pieces = [one.seams for one in frame], [one.pieces for one in frame]
            joined, numbers = join(seams, pieces, self.rules["least"])
            tables.append(self._columns(joined, windows[first]))
            on_seams += [np.where(own > 0, own + last, 0) for own in numbers]
            last += len(joined)
        columns = {name: np.concatenate([table[name] for table in tables]) for name in tables[0]}
        counts.append(len(columns["label"]))

        def rows(chosen: slice) -> stored.Columns:
            return {name: values[chosen] for name, values in columns.items()}

        stored.write_part(self.group, self.rules, len(found), counts[-1], rows)
        index = stored.Index(
            self.rules,
            list(self.window),
            {name: values.dtype.name for name, values in columns.items()},
            counts,
            list(map(len, on_seams)),
        )
        stored.publish(self.group, index, on_seams)
        return stored.ObjectTable(self.group, index)

    def instances(self, table: stored.ObjectTable, part: int) -> Array:
        """The window of one of the table's parts, with each object in its number."""
        window = self.windows[part]
        found = self._finder(window).find(window[self._timed :])
        painted = found.paint(table.firsts[part], table.on_seams[part])
        return painted[None] if self._timed else painted

    def _columns(self, moments: Moments, window: Window) -> stored.Columns:
        finder = self._finder(window)
        time = {"time": np.full(len(moments), window[0].start)} if self._timed else {}
        area = None
        if _has_unequal_pixels(
            self.record, self.notes
        ):  # Their areas were summed as a last channel.
            area = moments.totals[:, -1]
            moments = replace(
                moments, totals=moments.totals[:, :-1], missing=moments.missing[:, :-1]
            )
        return time | properties(moments, finder.shape, finder.spacing, area)


class ImageObjects:
    """One image's objects: those that are stored if they are up to date, or else measured now."""

    def __init__(self, root: Root, record: Record, original: Callable[[], Any]) -> None:
        """`original` opens something whose `blocks` is a `ReadValues`, or raises InputError."""
        image = LabelImage.of(root, record, root.require_current().settings.objects)
        self.problem: str | None = None
        """Why the objects have no means."""
        if (table := stored.ObjectTable.open(image.group, image.rules)) is None:
            scratch, read = tempfile.mkdtemp(prefix="ebem-"), None
            weakref.finalize(self, shutil.rmtree, scratch, ignore_errors=True)
            try:
                read = original().blocks
            except InputError as error:
                self.problem = str(error)
            window = getattr(image.labels, "chunks", record.shape)
            image = replace(image, group=Folder.at(scratch), window=window)
            table = image.measure_all(read)
        self.image, self.table = replace(image, window=tuple(table.index.window)), table
        labels = Edits.of(root, record.generation).labels(root.generation(record.generation).labels)
        self._classes = {label.number: label.name for label in labels}
        self._transform = image.notes.get("georeference", {}).get("transform")

    @property
    def parts(self) -> range:
        """One for each of `image.windows`, and a last one for the objects that cross seams."""
        return range(len(self.table.index.counts))

    @property
    def labels(self) -> list[int]:
        """Those whose objects were looked for."""
        present = [number for number, count in enumerate(self.image.record.counts) if count]
        return self.image.rules["labels"] or sorted({*self._classes, *present} - {0})

    def class_name(self, label: int) -> str:
        return self._classes.get(label, str(label))

    def frame(self, part: int) -> Any:
        """A pandas frame of the objects in one part."""
        import pandas as pd

        record, frame = self.image.record, pd.DataFrame(self.table.part(part))

        def add(after: str, name: str, texts: Any) -> None:
            # As objects: pandas' own strings cannot hold a name that is not UTF-8.
            at = frame.columns.get_loc(after) + 1 if after else 0
            frame.insert(at, name, pd.Series(texts, frame.index, object))

        names = {n: self.class_name(n) for n in frame["label"].unique().tolist()}
        add("", "name", record.name)
        add("label", "class", frame["label"].map(names))
        add("area", "unit", record.unit or "pixel")
        if self._transform:
            centroids = frame.filter(like="centroid-").to_numpy()[:, -2:]
            y, x = (centroids / (record.spacing or (1, 1))[-2:] + 0.5).T
            a, b, c, d, e, f = self._transform
            frame["map_x"], frame["map_y"] = a * x + b * y + c, d * x + e * y + f
        return frame

    def instances(self, part: int) -> Array:
        return self.image.instances(self.table, part)

    def to_dask(self) -> Any:
        """The instance image: each pixel has its object's number, or 0."""
        import dask.array as da

        shape, steps = self.image.record.shape, [s.stop for s in self.image.windows[0]]
        grid = [-(-size // step) for size, step in zip(shape, steps, strict=True)]

        def block(block_id: tuple[int, ...]) -> Array:
            return self.instances(int(np.ravel_multi_index(block_id, grid)))

        chunks, meta = da.core.normalize_chunks(steps, shape), np.empty([0] * len(shape), np.uint32)
        return da.map_blocks(block, chunks=chunks, meta=meta, name=f"instances-{uuid.uuid4().hex}")


@dataclass(frozen=True)
class _Work:
    """A whole image that is yet to be opened, or a patch of a large one."""

    image: LabelImage
    source: Entry | Patch

    @property
    def size(self) -> int:
        whole = math.prod(self.image.record.shape)
        return self.source.size if isinstance(self.source, Patch) else whole


@dataclass(frozen=True)
class _Outcome:
    name: str
    pixels: int = 0
    objects: int = 0
    """How many an image has, if this task finished it."""
    divided: Sequence[_Work] = ()
    """The patches of a large image, which other tasks are to measure."""
    measured: Sequence[MeasuredWindow] = ()
    """The windows of such a patch."""
    cause: str | None = None
    """Why it failed."""


def _run(work: _Work, opener: Callable[[Entry], OpenedImage]) -> _Outcome:
    image, name = work.image, work.image.record.name
    source = work.source.source if isinstance(work.source, Patch) else opener(work.source)

    def read(windows: Sequence[Window]) -> Iterator[Array]:
        return (pixels.values for pixels in source.read(windows))

    if isinstance(work.source, Patch):
        corners = {tuple(side.start for side in window) for window in work.source.windows}
        parts = [
            at for at, own in enumerate(image.windows) if tuple(s.start for s in own) in corners
        ]
        return _Outcome(name, work.size, measured=list(image.measure(parts, read)))
    image, found = replace(image, window=source.grid.window), patches(source, None)
    if len(found) > 1:
        return _Outcome(name, divided=[_Work(image, patch) for patch in found])
    return _Outcome(name, work.size, image.measure_all(read).count)


def _failed(work: _Work, error: Exception) -> _Outcome:
    name = work.image.record.name
    return _Outcome(name, work.size, cause=failure(name, error).cause)


def _run_all(works: Sequence[_Work], opener: Callable[[Entry], OpenedImage]) -> list[_Outcome]:
    outcomes = []
    for work in works:
        try:
            outcomes.append(_run(work, opener))
        except Exception as error:
            outcomes.append(_failed(work, error))
    return outcomes


def _unmeasured(job: Labelled) -> Iterator[_Work]:
    """Inputs that the run did not list are left to `ImageObjects`."""
    for entry in job.entries:
        record = job.root.manifest.get(entry.name)
        if record and record.status == "done" and record.fingerprint == job.kind.fingerprint(entry):
            image = LabelImage.of(job.root, record, job.settings.objects)
            if not stored.ObjectTable.open(image.group, image.rules):
                yield _Work(image, entry)


def _outcomes(job: Labelled, todo: list[_Work]) -> Iterator[_Outcome]:
    """Of the images, and then of the patches into which the large ones were divided."""
    engine, opener = job.engine(), job.kind.opener()
    done, total = 0, sum(work.size for work in todo)
    size = min(_BATCH_PIXELS, total / (4 * engine.slots))
    crashed = partial(_failed, error=InputCrashed())
    with engine.progress.stage("Measuring objects", total, "pixels"):
        while todo:
            batches, todo = batched(todo, size, _BATCH_IMAGES), []
            for outcomes in engine.map("objects", _run_all, batches, crashed, opener):
                yield from outcomes
                todo += (work for one in outcomes for work in one.divided)
                done += sum(one.pixels for one in outcomes)
                engine.progress.update(done=done)


def measure_objects(job: Labelled) -> None:
    """The stage. A task stores whole objects, and only the pieces on seams come back."""
    if not (todo := list(_unmeasured(job))):
        return
    for folder in {work.image.folder for work in todo}:
        (folder / stored.BRANCH).write_group()
    count, causes = 0, {}
    large: dict[str, LabelImage] = {}
    measured: dict[str, list[MeasuredWindow]] = defaultdict(list)
    for one in _outcomes(job, todo):
        count += one.objects
        if one.cause:
            causes[one.name] = one.cause
        elif one.divided:
            large[one.name] = one.divided[0].image
        elif one.measured:
            measured[one.name] += one.measured
            if len(measured[one.name]) == len(large[one.name].windows):
                count += large[one.name].finish(measured.pop(one.name)).count
    job.kind.notes.append(f"Objects measured: {count:,}; ebem export --format objects writes them.")
    if causes:
        others = f" and {len(causes) - 1:,} more" if len(causes) > 1 else ""
        job.kind.notes.append(
            f"The objects of {min(causes)}{others} could not be measured: {causes[min(causes)]}"
        )
