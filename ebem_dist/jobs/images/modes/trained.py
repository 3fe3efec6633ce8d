"""--train-masks: one model for all images, with classes learnt from a few masks or scribbles."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ebem_dist.arrays import Array
from ebem_dist.engine.tasks import Engine, task
from ebem_dist.errors import InputError, UsageError
from ebem_dist.growth.fitting import Rows
from ebem_dist.growth.options import FitOptions
from ebem_dist.growth.supervised import fit_classes
from ebem_dist.imaging.features import Features
from ebem_dist.jobs.fitting import Checkpoint, fit_options
from ebem_dist.jobs.images.inputs import OpenedImage
from ebem_dist.jobs.images.masks import Masks
from ebem_dist.jobs.images.modes.shared import SharedModel
from ebem_dist.jobs.images.patches import Patch, patches
from ebem_dist.mixture.summary import thin
from ebem_dist.model.record import FittedModel, TrainedClasses
from ebem_dist.settings import Settings
from ebem_dist.sources.images.header import Pixels

MOST_CLASSES = 64
_SAMPLE = 1 << 18
"""Pixels that stand for one class."""
_COLOURED = 1 << 24
"""Added to a colour's code, to tell it from an index."""

Samples = dict[int, tuple[Array, Array]]


class Trained(SharedModel):
    def fit(
        self,
        engine: Engine,
        images: list[OpenedImage],
        features: Features,
        memo: Checkpoint,
        notes: list[str],
    ) -> FittedModel:
        with engine.progress.stage("Learning classes"):
            return _train(engine, self._pairs(images), features, self.settings, notes)

    def _pairs(self, images: list[OpenedImage]) -> list[tuple[OpenedImage, OpenedImage]]:
        masks = Masks(str(self.settings.segmenting.train_masks), self.settings.images.stack)
        pairs = []
        for image in (one for one in images if masks.matching(one.entry)):
            try:
                pairs.append((image, masks.open_for(image)))
            except InputError as error:
                raise InputError(f"Cannot train on {image.entry.name}: {error}") from None
        used = {mask.entry.name for _, mask in pairs}
        if spare := [mask.name for mask in masks.entries if mask.name not in used]:
            raise InputError(
                f"The mask {spare[0]} matches no readable image. Give a mask its image's name, "
                "as in a/07.png or a/07_mask.png for a/07.jpg."
            )
        return pairs


def _train(
    engine: Engine,
    pairs: Sequence[tuple[OpenedImage, OpenedImage]],
    features: Features,
    settings: Settings,
    notes: list[str],
) -> FittedModel:
    """Fit each class of the (image, mask) pairs."""
    jobs = [(patch, mask) for image, mask in pairs for patch in patches(image, features)]
    quota = max(_SAMPLE // len(jobs), 1024)
    found = defaultdict(list)
    for part in engine.gather([task("sample-classes", _sample, *job, quota) for job in jobs]):
        for code, sample in part.items():
            found[code].append(sample)
    samples = {code: _joined(found[code]) for code in sorted(found)}
    names = {_code(value): name for name, value in map(_naming, settings.segmenting.class_names)}
    if absent := [name for code, name in names.items() if code not in samples]:
        raise UsageError(
            f"--class-names gives {absent[0]!r} a value that no mask has. "
            f"They have {', '.join(map(_text, samples))}."
        )
    plan, unlabelled = fit_options(settings, features), settings.segmenting.unlabelled
    if unlabelled not in (None, "none"):
        samples.pop(_code(str(unlabelled)), None)
    elif unlabelled is None and 0 not in names and _is_blank(samples, plan):
        del samples[0]
        notes.append("Mask value 0 was taken as unlabelled; --unlabelled none makes it a class.")
    if len(samples) < 2:
        raise InputError(
            f"The masks in {settings.segmenting.train_masks} mark fewer than two classes. Add one."
        )
    outcome, owners = fit_classes(list(samples.values()), plan, engine.threads)
    own_numbers = all(0 < code < 255 for code in samples)
    numbers = list(samples if own_numbers else range(1, len(samples) + 1))
    classes = TrainedClasses([names.get(c, _text(c)) for c in samples], numbers, owners.tolist())
    summary = Rows(*_joined(list(samples.values()))).summary(plan.seed)
    return replace(FittedModel.of(outcome, features.names, features, summary), classes=classes)


def _sample(patch: Patch, mask: OpenedImage, quota: int) -> Samples:
    """Up to `quota` weighted pixels of each mask value in each window."""
    assert patch.features is not None
    found, rng = defaultdict(list), np.random.default_rng(0)
    marks = mask.read([window[-len(mask.header.shape) :] for window in patch.windows])
    try:
        for pixels, marked in zip(patch.source.read(patch.windows), marks, strict=True):
            selected = patch.selected(pixels)
            codes = np.broadcast_to(_codes(marked), selected.shape[:-1])
            codes = codes if pixels.valid is None else np.where(pixels.valid, codes, -1)
            if len(present := np.unique(codes[codes >= 0])) > MOST_CLASSES:
                raise InputError(
                    f"the mask has {len(present)} values, and the limit is {MOST_CLASSES} classes; "
                    "paint it without anti-aliasing, and save it as PNG or TIFF"
                )
            for code in present.tolist():
                rows, weights = thin(selected[codes == code], None, quota, rng)
                found[code].append((patch.features.convert(rows), weights))
    except InputError as error:
        raise InputError(f"Cannot train on {patch.name} with {mask.entry.name}: {error}") from None
    return {code: _joined(parts) for code, parts in found.items()}


def _joined(parts: Sequence[tuple[Array, Array]]) -> tuple[Array, Array]:
    return np.concatenate([rows for rows, _ in parts]), np.concatenate([w for _, w in parts])


def _codes(mask: Pixels) -> Array:
    """One number for each pixel, or -1 where it is transparent. Greys count as indices."""
    values = mask.values.astype(np.int64)
    codes = values[..., 0]
    if values.shape[-1] == 3:
        values >>= 8 * (mask.values.dtype == np.uint16)
        grey = (values == values[..., :1]).all(axis=-1)
        codes = np.where(grey, values[..., 0], values @ (1 << 16, 1 << 8, 1) + _COLOURED)
    return codes if mask.valid is None else np.where(mask.valid, codes, -1)


def _text(code: int) -> str:
    return f"#{code - _COLOURED:06x}" if code >= _COLOURED else f"value {code}"


def _naming(text: str) -> tuple[str, str]:
    name, _, value = text.rpartition("=")
    return name or value, value


def _code(text: str) -> int:
    try:
        if not text.startswith("#"):
            return int(text)
        return int(
            _codes(Pixels(np.frombuffer(bytes.fromhex(text[1:]), np.uint8).reshape(1, 3)))[0]
        )
    except ValueError:
        raise UsageError(
            f"{text!r} is no mask value. Give a number, or a colour as #rrggbb."
        ) from None


def _is_blank(samples: Samples, plan: FitOptions) -> bool:
    """Whether 0 is the paper around scribbles: most of the mask, and like the marked classes."""
    marked = [sample for code, sample in samples.items() if code]
    if 0 not in samples or len(marked) < 2 or samples[0][1].sum() < sum(w.sum() for _, w in marked):
        return False
    outcome = fit_classes(marked, plan)[0]
    least = np.quantile(outcome.predictor.log_densities(_joined(marked)[0]), 0.01)
    rows, weights = samples[0]
    return bool(np.average(outcome.predictor.log_densities(rows) > least, weights=weights) > 0.5)
