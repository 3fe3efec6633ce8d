"""Learning classes from masks: sampling marked pixels, and choosing features by validation."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ebem_dist.arrays import Array, Window
from ebem_dist.engine.tasks import Engine, task
from ebem_dist.errors import InputError
from ebem_dist.growth.options import FitOptions
from ebem_dist.growth.result import FitResult
from ebem_dist.growth.supervised import fit_classes
from ebem_dist.imaging.features import Features
from ebem_dist.imaging.features.reduction import Reduction, class_axes
from ebem_dist.jobs.images.extraction import MANY_BANDS
from ebem_dist.jobs.images.inputs import OpenedImage
from ebem_dist.jobs.images.masks import UNMARKED, Mask
from ebem_dist.jobs.images.patches import Patch, patches
from ebem_dist.mixture.predictor import Predictor
from ebem_dist.windows import cut, placed

MOST_CLASSES = 64
_BLOCKS = 48
"""The most blocks from which the pixels of one class are drawn."""
_VALIDATED = 3000
"""Pixels of each class that a model is fitted to, and scored on, in one fold."""
_PIXELS_A_COMPONENT = 500
_MOST_COMPONENTS = 4
"""For each class on discriminant axes. More would slow the labelling, and gain nothing."""


class Sample(NamedTuple):
    """Marked pixels of one class, in the order of their images and then of their places."""

    rows: Array
    weights: Array
    """How many marked pixels each stands for."""
    images: Array
    """The number of each one's image."""

    def part(self, where: Array | slice) -> "Sample":
        return Sample(*(side[where] for side in self))

    def thinned(self, size: int) -> "Sample":
        part = self.part(slice(None, None, -(-len(self.rows) // size)))
        return part._replace(weights=part.weights * self.weights.sum() / part.weights.sum())


Samples = dict[int, Sample]
"""By mask value."""


class _Block(NamedTuple):
    image: int
    window: Window
    counts: dict[int, int]
    """The valid pixels of each mask value. One that lies on no data alone has 0."""


@dataclass(frozen=True)
class Marks:
    """Where the masks mark what."""

    engine: Engine
    pairs: Sequence[tuple[OpenedImage, Mask]]
    blocks: list[_Block]

    @classmethod
    def of(
        cls, engine: Engine, pairs: Sequence[tuple[OpenedImage, Mask]], features: Features
    ) -> "Marks":
        counting = [
            task("count-marks", _count, index, patch, mask)
            for index, (image, mask) in enumerate(pairs)
            for patch in patches(image, features)
        ]
        return cls(engine, pairs, [block for part in engine.gather(counting) for block in part])

    @property
    def totals(self) -> dict[int, int]:
        totals: Counter[int] = Counter()
        for block in self.blocks:
            totals.update(block.counts)
        return dict(sorted(totals.items()))

    def samples(self, features: Features, codes: Sequence[int]) -> Samples:
        """These classes' features before reduction, from the same blocks whatever the features."""
        order = np.random.default_rng(0).permutation(len(self.blocks))
        shares: dict[int, dict[int, float]] = defaultdict(dict)
        for code in codes:
            own = [at for at in order if self.blocks[at].counts.get(code)][:_BLOCKS]
            total = sum(self.blocks[at].counts[code] for at in own)
            for at in own:
                shares[at][code] = self.blocks[at].counts[code] / total
        by_image = defaultdict(list)
        for at in sorted(shares):
            by_image[self.blocks[at].image].append(at)
        drawing = []
        for index, own in by_image.items():
            image, mask = self.pairs[index]
            patch = Patch(image, [self.blocks[at].window for at in own], features)
            drawing.append(task("sample-marks", _draw, patch, mask, [shares[at] for at in own]))
        parts, totals, found = self.engine.gather(drawing), self.totals, {}
        for code in codes:
            drawn = [
                (i, rows) for i, part in zip(by_image, parts, strict=True) for rows in part[code]
            ]
            images = np.concatenate([np.full(len(rows), index) for index, rows in drawn])
            weights = np.full(len(images), totals[code] / len(images))
            found[code] = Sample(np.concatenate([rows for _, rows in drawn]), weights, images)
        return found


def _marks(patch: Patch, mask: Mask) -> Iterator[Array]:
    try:
        yield from mask.read(patch.windows)
    except InputError as error:
        raise InputError(f"its mask {mask.name}: {error}") from None


def _count(index: int, patch: Patch, mask: Mask) -> list[_Block]:
    axes, found = patch.source.header.axes, []
    steps = [1 if axis == "t" else 64 if "z" in axes else 256 for axis in axes]
    try:
        reads = zip(patch.source.read(patch.windows), _marks(patch, mask), strict=True)
        for (pixels, codes), window in zip(reads, patch.windows, strict=True):
            for part in cut(codes.shape, steps):
                counts = dict.fromkeys(np.unique(codes[part]).tolist(), 0)
                seen = codes[part] if pixels.valid is None else codes[part][pixels.valid[part]]
                counts.update(zip(*(a.tolist() for a in np.unique_counts(seen)), strict=True))
                counts.pop(UNMARKED, None)
                if counts:
                    found.append(_Block(index, placed(part, window), counts))
            if (present := len(set().union(*(block.counts for block in found)))) > MOST_CLASSES:
                raise InputError(
                    f"its mask {mask.name} has {present} values, and the limit is {MOST_CLASSES} "
                    "classes; paint it without anti-aliasing, and save it as PNG or TIFF"
                )
    except InputError as error:
        raise InputError(f"Cannot train on {patch.name}: {error}") from None
    return found


def _draw(patch: Patch, mask: Mask, shares: list[dict[int, float]]) -> dict[int, list[Array]]:
    """From each window, its share of the sample of each class."""
    features, found = patch.features, defaultdict(list)
    assert features is not None
    stride = features.extractor.stride if features.extractor else 1
    try:
        for (index, grid), codes in zip(patch.grids(), _marks(patch, mask), strict=True):
            codes, window = codes[0] if patch.timed else codes, patch.windows[index][patch.timed :]
            usable = np.asarray(np.isfinite(grid).any(axis=-1))
            size = np.clip((1 << 20) // grid.shape[-1], 2 * _VALIDATED, 1 << 16)
            for code, share in shares[index].items():
                places = np.argwhere(codes == code) + [side.start % stride for side in window]
                cells = (places // stride)[usable[tuple((places // stride).T)]]
                rng = np.random.default_rng(0)
                drawn = np.sort(rng.permutation(len(cells))[: int(np.ceil(share * size))])
                rows = grid[tuple(cells[drawn].T)]
                found[code].append(rows if features.extractor else features.convert(rows))
    except InputError as error:
        raise InputError(f"Cannot train on {patch.name}: {error}") from None
    return found


class Classifier(NamedTuple):
    features: Features
    result: FitResult
    owners: Array
    """Each component's class."""

    @classmethod
    def of(
        cls, samples: Sequence[Sample], features: Features, options: FitOptions, threads: int = 1
    ) -> "Classifier":
        """A mixture for each class. Many features are first reduced to discriminant axes."""
        if features.extractor or len(features.names) > MANY_BANDS:
            parts = [sample.thinned(4 * _VALIDATED).rows for sample in samples]
            shrinkage = features.extractor.SHRINKAGE / 10 if features.extractor else 1e-3
            axes = class_axes(parts, shrinkage, options.seed)
            features = replace(features, reduction=Reduction.of(np.concatenate(parts), axes))
            afforded = int(np.median([len(part) for part in parts])) // _PIXELS_A_COMPONENT + 1
            most = min(options.max_components, _MOST_COMPONENTS, afforded)
            options = replace(options, max_components=max(most, options.n_components or 1))
        classes = [(_reduced(features, sample.rows), sample.weights) for sample in samples]
        result, owners = fit_classes(classes, options, threads)
        if features.reduction:
            result = replace(result, predictor=_calibrated(result.predictor, owners, classes))
        return cls(features, result, owners)

    def reduced(self, rows: Array) -> Array:
        return _reduced(self.features, rows)

    def predict(self, rows: Array) -> Array:
        return replace(self.result.predictor, owners=self.owners).predict(self.reduced(rows)).labels


def _calibrated(
    predictor: Predictor, owners: Array, classes: Sequence[tuple[Array, Array]]
) -> Predictor:
    """With priors under which each class is predicted as often as it is marked.

    Gaussians in many dimensions are too sure of themselves, so a broad, rare class takes too much.
    """
    steps = [len(rows) // _VALIDATED + 1 for rows, _ in classes]
    rows = np.concatenate([rows[::step] for (rows, _), step in zip(classes, steps, strict=True)])
    weights = np.concatenate(
        [w[::step] * step for (_, w), step in zip(classes, steps, strict=True)]
    )
    marked = np.array([w.sum() for _, w in classes])
    posteriors = replace(predictor, owners=owners).predict(rows, probabilities=True).probabilities
    scores, shifts = np.log(posteriors + 1e-300), np.zeros(len(classes))
    for _ in range(100):
        predicted = np.bincount((scores + shifts).argmax(axis=1), weights, len(classes))
        shifts = (shifts + np.log(marked / np.maximum(predicted, marked / 3))).clip(-4, 4)
    priors = predictor.mixture.weights * np.exp(shifts[owners])
    return replace(predictor, mixture=replace(predictor.mixture, weights=priors / priors.sum()))


def _reduced(features: Features, rows: Array) -> Array:
    return features.reduction.apply(rows) if features.reduction else rows


def validation_score(
    engine: Engine, samples: Samples, features: Features, options: FitOptions
) -> float:
    """The mean IoU, before smoothing, when each half of the marks is predicted from the other."""
    halves = list(zip(*map(_halves, samples.values()), strict=True))
    folds = [
        task("validate", _confusion, a, b, features, options) for a, b in (halves, halves[::-1])
    ]
    counts = np.sum(engine.gather(folds), axis=0)
    hits = counts.diagonal()
    return float(np.mean(hits / (counts.sum(axis=0) + counts.sum(axis=1) - hits)))


def _halves(sample: Sample) -> tuple[Sample, Sample]:
    """Alternate images or, where one has nearly all of the class, its upper and lower marks."""
    if (size := len(sample.rows)) < 2:
        return sample, sample
    second = sample.images % 2 == 1
    if not 0.05 < second.mean() < 0.95:
        second = np.arange(size) >= size / 2
    return sample.part(~second).thinned(_VALIDATED), sample.part(second).thinned(_VALIDATED)


def _confusion(
    taught: Sequence[Sample], held: Sequence[Sample], features: Features, options: FitOptions
) -> Array:
    """(true, predicted) pixel counts."""
    classifier = Classifier.of(taught, features, options)
    return np.array([np.bincount(classifier.predict(s.rows), s.weights, len(held)) for s in held])
