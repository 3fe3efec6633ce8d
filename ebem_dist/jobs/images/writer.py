"""The task that labels images and writes them to the store."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from ebem_dist.arrays import Array, Window
from ebem_dist.errors import InputError, UsageError
from ebem_dist.growth.fitting import Rows, fit
from ebem_dist.imaging.features import Features, fills_scale
from ebem_dist.imaging.labelling import Finish, Labeller, tally
from ebem_dist.jobs.images.format import common_features
from ebem_dist.jobs.images.inputs import Patch, valid_rows
from ebem_dist.jobs.settings import Settings
from ebem_dist.jobs.work import EMPTY, add_up, cause_of, failure
from ebem_dist.model.legend import distinct_colour, legend_of
from ebem_dist.model.record import FittedModel, plan_for
from ebem_dist.sources.images.header import Pixels, whole
from ebem_dist.store.folder import Folder
from ebem_dist.store.images import write_layers, write_pack
from ebem_dist.store.records import Label, Record

MOST_REGION_PIXELS = 100_000_000
_OWN_SAMPLE = 12_288
"""Pixels to which an image's own model is fitted: more would not move a label's border visibly."""
_OWN_DRAWS = 700

Layers = dict[str, Array]


def finish_of(settings: Settings) -> Finish:
    strength = settings.strength if settings.smooth else None
    return Finish(strength, settings.min_region, settings.confidence)


class _Result(NamedTuple):
    windows: Iterator[tuple[Window, Layers]]
    labels: Sequence[Label]
    model: FittedModel | None = None
    """Where the image has one of its own."""


@dataclass(frozen=True)
class Writer:
    generation: Folder
    settings: Settings
    labeller: Labeller | None
    labels: Sequence[Label]

    def __call__(self, patches: Sequence[Patch]) -> list[Record]:
        records, pack = [], {}
        for index, patch in enumerate(patches):
            try:
                record, packed = self._label(patch)
            except Exception as error:
                record, packed = failure(patch.name, cause_of(error)), None
            records.append(record)
            if packed is not None:
                pack[index] = packed
        if pack:
            location, offset = write_pack(self.generation, *zip(*pack.values(), strict=True)), 0
            for index in pack:
                records[index] = replace(records[index], location=location, offset=offset)
                offset += patches[index].size
        return records

    def _label(self, patch: Patch) -> tuple[Record, tuple[Layers, dict[str, Any]] | None]:
        """The patch's record, and its layers and notes if they are to go into a pack."""
        header, grid, settings = patch.source.header, patch.source.grid, self.settings
        result = self._regions(patch) if settings.regions else self._classes(patch)
        place = header.georeference and asdict(header.georeference)
        notes: dict[str, Any] = {"georeference": place} if place else {}
        if result.model is not None:
            notes |= {"model": result.model.to_json(), "labels": list(map(asdict, result.labels))}
        parts, packed, location = [], None, None
        for window, layers in result.windows:
            flags = layers["unexplained"] if settings.unexplained else layers.pop("unexplained", 0)
            if settings.layout == "packed" and grid.window == grid.shape:
                packed = layers, notes
            else:
                arguments = (patch.name, grid, window, layers, result.labels, notes)
                location = write_layers(self.generation, *arguments)
            counts, unexplained = tally(layers["labels"]), int(np.count_nonzero(flags))
            parts.append(Record(patch.name, "", "done", counts=counts, unexplained=unexplained))
        record = replace(
            add_up(parts),
            location=location,
            shape=header.shape,
            axes=header.axes,
            components=len(result.model.numbers) if result.model else None,
            spacing=header.spacing,
            unit=header.unit,
        )
        return record, packed

    def _classes(self, patch: Patch) -> _Result:
        source, finish = patch.source, finish_of(self.settings)
        shape, axes = source.header.shape, source.header.axes
        halo = finish.halo(len(axes.replace("t", "")))
        margins = [0 if axis == "t" else halo for axis in axes]
        wide = [
            tuple(
                slice(max(side.start - margin, 0), min(side.stop + margin, size))
                for side, margin, size in zip(window, margins, shape, strict=True)
            )
            for window in patch.windows
        ]
        pixels = source.read(wide)
        labeller, labels, model = self.labeller, self.labels, None
        if labeller is None:
            patch = replace(patch, features=self._own_features(patch))
            held = list(pixels) if len(wide) == 1 else None
            pixels = iter(held) if held else pixels
            model = self._own_model(patch, iter(held) if held else source.read(patch.windows))
            legend = legend_of(model, self._own_groups(model))
            assert patch.features is not None
            labeller = Labeller(patch.features, legend.model, legend.numbers, finish)
            labels = legend.labels

        def windows() -> Iterator[tuple[Window, Layers]]:
            for read, window, outer in zip(pixels, patch.windows, wide, strict=True):
                layers = _by_time(labeller, patch.selected(read), read.valid, axes)
                if self.settings.with_pixels:
                    layers["pixels"] = read.values
                sides = zip(window, outer, strict=True)
                inner = tuple(slice(a.start - b.start, a.stop - b.start) for a, b in sides)
                yield window, {name: layer[inner] for name, layer in layers.items()}

        return _Result(windows(), labels, model)

    def _own_features(self, patch: Patch) -> Features:
        try:
            return common_features([patch.source], self.settings)
        except UsageError as error:
            raise InputError(str(error)) from None

    def _own_groups(self, model: FittedModel) -> Sequence[str]:
        """An image with fewer components than the classes asked for keeps them all."""
        groups = self.settings.group
        return [str(min(int(g), len(model.numbers))) if g.isdigit() else g for g in groups]

    def _own_model(self, patch: Patch, windows: Iterator[Pixels]) -> FittedModel:
        assert patch.features is not None
        source = Rows(
            patch.features.convert(patch.sample(windows, _OWN_SAMPLE, self.settings.seed))
        )
        summary = source.summary(self.settings.seed)
        if not summary.size:
            raise InputError(EMPTY)
        plan = plan_for(self.settings, patch.features)
        plan = replace(plan, drawn=_OWN_DRAWS, grouped=bool(self.settings.group))
        outcome = fit(source, plan, summary=summary)
        extremes = {"low": summary.extremes.min(axis=0), "high": summary.extremes.max(axis=0)}
        data = {name: values.astype(np.float64) for name, values in extremes.items()}
        return replace(FittedModel.of(outcome, patch.features.names, patch.features), data=data)

    def _regions(self, patch: Patch) -> _Result:
        from ebem_dist.imaging.regions import regions

        header = patch.source.header
        if header.axes != "yx" or header.channels not in (1, 3) or patch.size > MOST_REGION_PIXELS:
            raise InputError(
                f"--regions is for grey or colour photographs of up to {MOST_REGION_PIXELS:,} "
                "pixels; use --smooth for this image"
            )
        [pixels] = patch.source.read([whole(header.shape)])
        if not len(rows := valid_rows(pixels.values, pixels.valid)):
            raise InputError(EMPTY)
        peak = max(float(rows.max()), 1e-30)
        white = header.white if header.white and fills_scale(rows, header.white) else max(peak, 1)
        rgb = np.broadcast_to(pixels.values / np.float32(white), (*header.shape, 3))
        rgb = np.nan_to_num(rgb).clip(0, 1).astype(np.float32, copy=False)
        labels, outcome = regions(rgb, pixels.valid, self.settings.coarseness, self.settings.seed)
        layers = {"labels": labels} | (
            {"pixels": pixels.values} if self.settings.with_pixels else {}
        )
        parts = ((w, {name: layer[w] for name, layer in layers.items()}) for w in patch.windows)
        names = [f"feature {index + 1}" for index in range(outcome.predictor.mixture.dimension)]
        legend = [Label(n, f"region {n}", distinct_colour(n)) for n in range(1, labels.max() + 1)]
        return _Result(parts, legend, FittedModel.of(outcome, names))


def _by_time(labeller: Labeller, selected: Array, valid: Array | None, axes: str) -> Layers:
    """Time points are labelled one by one, so that smoothing stays in space."""
    if axes[0] != "t":
        return labeller.layers(selected, valid)
    frames = [
        labeller.layers(s, None if valid is None else valid[t]) for t, s in enumerate(selected)
    ]
    return {name: np.stack([frame[name] for frame in frames]) for name in frames[0]}
