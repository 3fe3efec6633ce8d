"""Settling a model's features from samples of the images, and the fit of classes that cover areas."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ebem_dist.arrays import Array, Window
from ebem_dist.engine.shards import Unreadable
from ebem_dist.engine.tasks import Engine
from ebem_dist.errors import InputCrashed, InputEmpty, InputError, UsageError
from ebem_dist.grouping.tree import ClassTree
from ebem_dist.growth.fitting import Rows
from ebem_dist.growth.result import FitResult, Step, Stop
from ebem_dist.imaging.areas import AreaOptions, Areas, fit_areas
from ebem_dist.imaging.features import EXTRACTORS, SPACES, Features
from ebem_dist.imaging.features.reduction import (
    Reduction,
    autocorrelation,
    signal_axes,
    valid_cells,
)
from ebem_dist.imaging.normalisation import Levels
from ebem_dist.jobs.images.inputs import OpenedImage
from ebem_dist.jobs.images.patches import Patch
from ebem_dist.mixture.predictor import Predictor
from ebem_dist.model.record import FittedModel
from ebem_dist.settings import Settings, flag

MANY_BANDS = 16
"""More bands than this are reduced to the axes that hold signal."""
_SURVEYED_IMAGES = 24
_MOST_TILES = 256
_MOST_BAND_AXES = 24
_RELATED = 0.4
"""The autocorrelation that neighbours need to show the noise, and pixels 2 apart to form areas."""


def check_name(settings: Settings) -> None:
    name, known = settings.segmenting.feature_name, ["auto", "raw", "rgb", *SPACES, *EXTRACTORS]
    if name not in known or (settings.segmenting.feature_argument and name not in EXTRACTORS):
        raise UsageError(
            f"--features is {settings.segmenting.features!r}. Give one of {', '.join(known)}."
        )


def asked_features(
    engine: Engine, images: Sequence[OpenedImage], features: Features, settings: Settings
) -> Features:
    """The common format with the extractor and the normalisation that the settings ask for."""
    own = settings.segmenting
    extractor = EXTRACTORS.get(own.feature_name)
    features = replace(
        features,
        space=own.feature_name if own.feature_name in SPACES else "raw",
        extractor=extractor.named(own.feature_argument) if extractor else None,
    )
    if own.normalise or (features.extractor and not features.has_full_scale):
        levels = Levels.typical(survey_levels(engine, images, features))
        return replace(features, normalised=bool(own.normalise), levels=levels)
    return features


def survey_levels(
    engine: Engine, images: Sequence[OpenedImage], features: Features
) -> list[Levels]:
    """Those of a few readable images from all over the collection."""
    step = -(-len(images) // _SURVEYED_IMAGES)
    causes: dict[str, InputError] = {}
    for start in range(step):
        patches = [Patch(image, [], features) for image in images[start::step]]
        found, failed = _on_workers(engine, "survey", _levels, patches)
        if found:
            return found
        causes |= failed
    raise Unreadable(causes)


def _levels(patch: Patch) -> list[Levels]:
    return [patch.exposure().levels]


def _on_workers(
    engine: Engine, name: str, function: Callable[[Patch], list[Any]], patches: Sequence[Patch]
) -> tuple[list[Any], dict[str, InputError]]:
    """The function's results in the order of the patches, and the error of each that gave none."""
    batches = ([pair] for pair in enumerate(patches))
    parts = engine.map(name, _attempt, batches, lambda pair: (pair[0], InputCrashed()), function)
    outcomes = sorted((one for part in parts for one in part), key=lambda pair: pair[0])
    found = [one for _, own in outcomes if isinstance(own, list) for one in own]
    return found, {patches[i].name: own for i, own in outcomes if isinstance(own, InputError)}


def _attempt(
    batch: Sequence[tuple[int, Patch]], function: Callable[[Patch], list[Any]]
) -> list[tuple[int, list[Any] | InputError]]:
    [(index, patch)] = batch
    try:
        return [(index, function(patch))]
    except InputError as error:
        return [(index, error)]


def sample_grids(
    engine: Engine, images: Sequence[OpenedImage], features: Features, seed: int
) -> list[Array]:
    """The features of all blocks of a small collection, or of random tiles of a large one."""
    extractor, ndim = features.extractor, len(images[0].header.axes.replace("t", ""))
    stride = extractor.stride if extractor else 1
    cells = extractor.SAMPLE if extractor else min(1 << 17, (1 << 24) // len(features.chosen))
    side = stride * (64 if ndim == 2 else 16)
    if sum(math.prod(image.header.shape) for image in images) <= cells * stride**ndim:
        side = extractor.block(ndim) if extractor else 1024
    counts = [_tile_counts(image, side) for image in images]
    starts = np.cumsum([0, *map(math.prod, counts)])
    each = sum(math.prod(image.header.shape) for image in images) / starts[-1] / stride**ndim
    wanted = min(math.ceil(cells / each), _MOST_TILES)
    order = np.random.default_rng(seed).choice(starts[-1], min(starts[-1], 1 << 16), replace=False)
    grids: list[Array] = []
    causes: dict[str, InputError] = {}
    # Where most of the data are masked, further tiles are drawn until there are enough cells.
    for first in range(0, len(order), wanted):
        tiles: dict[int, list[Window]] = {}
        for number in np.sort(order[first : first + wanted]):
            index = int(np.searchsorted(starts, number, "right")) - 1
            place = np.unravel_index(number - starts[index], counts[index])
            tiles.setdefault(index, []).append(_tile(images[index], place, side))
        patches = [Patch(images[index], windows, features) for index, windows in tiles.items()]
        more, failed = _on_workers(engine, "extract", _grids, patches)
        grids, causes = grids + more, causes | failed
        found = sum(np.isfinite(grid).any(axis=-1).sum() for grid in grids)
        if found >= cells / 2 or len(grids) >= min(3 * wanted, _MOST_TILES):
            break
    if not grids:
        raise Unreadable(causes or {image.entry.name: InputEmpty() for image in images})
    return grids


def _grids(patch: Patch) -> list[Array]:
    return [np.ascontiguousarray(grid) for _, grid in patch.grids() if np.isfinite(grid).any()]


def _tile_counts(image: OpenedImage, side: int) -> list[int]:
    sides = zip(image.header.shape, image.header.axes, strict=True)
    return [size if axis == "t" else -(-size // side) for size, axis in sides]


def _tile(image: OpenedImage, place: Sequence[Any], side: int) -> Window:
    steps = [1 if axis == "t" else side for axis in image.header.axes]
    sides = zip(map(int, place), steps, image.header.shape, strict=True)
    return tuple(slice(at * step, min((at + 1) * step, size)) for at, step, size in sides)


def needs_grids(features: Features) -> bool:
    return bool(features.extractor) or len(features.chosen) > MANY_BANDS


def fit_to_grids(
    grids: list[Array], features: Features, settings: Settings
) -> FittedModel | Features:
    """A model of classes that cover areas or, where EBEM is to fit the pixels, their features."""
    group, own, extractor = settings.labelling.group, settings.fitting, features.extractor
    count = int(group[0]) if group and group[0].isdigit() else None
    search = [n for n in settings.unusual() if hasattr(own, n) and n not in ("seed", "model")]
    if extractor:
        if unused := [name for name in search if name not in ("k", "max_components")]:
            raise UsageError(
                f"{flag(unused[0])} has no effect with --features {settings.segmenting.features}, "
                "whose classes are found by their areas. Use --group N or --max-components."
            )
        scales, axes = extractor.smoothing(grids[0].ndim - 1), extractor.axes(grids)
        most = min(own.max_components, 64)
        options = AreaOptions(
            own.k or count, most, extractor.DISTINCT, scales, extractor.SHRINKAGE, extractor.MARGIN
        )
    else:
        axes = signal_axes(grids, 1, _MOST_BAND_AXES)
        if not axes.size or autocorrelation(grids, axes, 1) < _RELATED:
            return features
        if search or not count or autocorrelation(grids, axes, 2) < _RELATED:
            return replace(features, reduction=Reduction.of(valid_cells(grids), axes[:, :12]))
        # With no floor, a small object of a distinct material holds out against its surroundings.
        options = AreaOptions(count, 32, 0, (6.0, 3.0), 0.01, temper=0.2, floor=0)
    return _model_of(
        fit_areas(grids, axes, replace(options, seed=own.seed)), features, options.count
    )


def _model_of(areas: Areas, features: Features, count: int | None) -> FittedModel:
    features, predictor = replace(features, reduction=areas.reduction), Predictor.of(areas.mixture)
    found = predictor.predict(areas.rows, densities=True)
    likelihood, used = float(found.log_densities.mean()), len(np.unique(found.labels))
    notes = []
    if used < (count or 2):
        notes.append(
            f"These features tell only {used} kind{'s' if used > 1 else ''} of area apart. "
            "Try other --features, or mark some examples for --train-masks."
        )
    result = FitResult(
        predictor,
        [Step("areas", likelihood, np.full(len(areas.mixture), np.nan), areas.mixture)],
        "the number of classes was given" if count else "the classes that are left are distinct",
        "full",
        likelihood,
        stop=Stop.GIVEN if count else Stop.NO_GAIN,
        tree=ClassTree.of_classes(predictor),
        notes=tuple(notes),
        doubtful=bool(notes),
    )
    return FittedModel.of(result, features.names, features, Rows(areas.rows).summary(0))
