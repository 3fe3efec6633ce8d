"""--train-masks: one model for all images, with classes learnt from a few masks or scribbles."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ebem_dist.engine.tasks import Engine
from ebem_dist.errors import InputError, UsageError
from ebem_dist.growth.fitting import Rows
from ebem_dist.growth.options import FitOptions
from ebem_dist.imaging.features import Features
from ebem_dist.imaging.features.filters import Filters, Texture
from ebem_dist.imaging.features.reduction import valid_cells
from ebem_dist.imaging.normalisation import Levels
from ebem_dist.jobs.bulk import Unopened
from ebem_dist.jobs.fitting import Checkpoint, fit_options
from ebem_dist.jobs.images.extraction import asked_features, sample_grids, survey_levels
from ebem_dist.jobs.images.inputs import OpenedImage
from ebem_dist.jobs.images.masks import Masks, code_text, parse_code, stored_code
from ebem_dist.jobs.images.modes.shared import SharedModel
from ebem_dist.jobs.images.training import Classifier, Marks, Sample, Samples, validation_score
from ebem_dist.model.record import FittedModel, TrainedClasses
from ebem_dist.outliers import OutlierRule

_WORTH_IT = 0.02
"""The gain in mean IoU for which slower features are chosen."""
_OTHER_EXPOSURE = 0.05
"""The share of the contrast by which an image's values all move under another exposure."""


class Choice(NamedTuple):
    score: float
    features: Features
    samples: Samples


class Trained(SharedModel):
    def fit(
        self,
        engine: Engine,
        images: list[OpenedImage],
        features: Features,
        memo: Checkpoint,
        notes: list[str],
        unopened: Sequence[Unopened],
    ) -> FittedModel:
        masks = Masks.find(str(self.settings.segmenting.train_masks), self.settings.images.stack)
        with engine.progress.stage("Learning classes"):
            marks = Marks.of(engine, masks.pair(images), features)
            features = asked_features(engine, images, features, self.settings)
            options, names = fit_options(self.settings, features), self._names(marks)
            samples = self._classes(marks, features, names, options, notes)
            score, features, samples = self._choose(marks, images, features, samples, options)
            classifier = Classifier.of(list(samples.values()), features, options, engine.threads)
        notes.append(
            f"Trained on {_in_words(features)}: mean IoU {score:.2f} on held-out marks, "
            "before smoothing."
        )
        own_numbers = all(0 < code < 255 for code in samples)
        classes = TrainedClasses(
            [names.get(code, code_text(code)) for code in samples],
            list(samples if own_numbers else range(1, len(samples) + 1)),
            classifier.owners.tolist(),
            tuple(image.entry.name for image, _ in marks.pairs),
            score,
        )
        everything, features = _joined(list(samples.values())), classifier.features
        summary = Rows(classifier.reduced(everything.rows), everything.weights).summary(
            options.seed
        )
        model = FittedModel.of(classifier.result, features.names, features, summary)
        # Scribbles show only the plainest parts of an image, so all the rest would pass for drift.
        rows = valid_cells(sample_grids(engine, [image for image, _ in marks.pairs], features, 0))
        rows = rows[:: len(rows) // (1 << 15) + 1]
        rows = classifier.reduced(rows) if features.extractor else features.convert(rows)
        return replace(model, classes=classes, outliers=OutlierRule.of(model.predictor, rows))

    def _names(self, marks: Marks) -> dict[int, str]:
        """Class names by mask value: those in the masks, then those that the user gave."""
        names = {code: name for _, mask in marks.pairs for code, name in mask.class_names.items()}
        for text in self.settings.segmenting.class_names:
            # A comma ends a name only after a value, so that "clay, wet=2" stays whole.
            for one in re.findall(r"\s*([^=]*=[^,]*|[^=]+$),?", text):
                name, _, value = one.rpartition("=")
                if (code := _code(value.strip(), marks)) not in marks.totals:
                    raise UsageError(
                        f"--class-names gives {name or value!r} a value that no mask has. "
                        f"They have {', '.join(map(code_text, marks.totals))}."
                    )
                names[code] = name.strip() or value
        return names

    def _classes(
        self,
        marks: Marks,
        features: Features,
        names: dict[int, str],
        options: FitOptions,
        notes: list[str],
    ) -> Samples:
        """A sample of each mask value that is a class."""
        totals, unlabelled = marks.totals, self.settings.segmenting.unlabelled
        if unlabelled not in (None, "none"):
            totals.pop(_code(str(unlabelled), marks), None)
        if totals.get(0) == 0 and 0 not in names:
            del totals[0]  # The background of the mask, which is no data in the image too.
        if lost := [code for code, count in totals.items() if not count]:
            raise InputError(
                f"The class {names.get(lost[0], code_text(lost[0]))} is marked only on pixels that "
                "have no data. Mark it elsewhere, check --nodata and --masks, or set it aside "
                "with --unlabelled."
            )
        samples = marks.samples(features, list(totals))
        if unlabelled is None and 0 not in names and _is_blank(samples, features, options):
            del samples[0]
            notes.append(
                "Mask value 0 was taken as unlabelled; --unlabelled none makes it a class."
            )
        if len(samples) < 2:
            folder = self.settings.segmenting.train_masks
            raise InputError(f"The masks in {folder} mark fewer than two classes. Add one.")
        return samples

    def _choose(
        self,
        marks: Marks,
        images: Sequence[OpenedImage],
        asked: Features,
        samples: Samples,
        options: FitOptions,
    ) -> Choice:
        """The fastest features that validate about as well as any, of those that are left open."""
        engine, own = marks.engine, self.settings.segmenting

        def tried(features: Features) -> Choice:
            drawn = samples if features is asked else marks.samples(features, list(samples))
            return Choice(validation_score(engine, drawn, features, options), features, drawn)

        best = tried(asked)
        if own.feature_name != "auto" and own.normalise is not None:
            return best
        taught = survey_levels(engine, [image for image, _ in marks.pairs], asked)
        levels = asked.levels or Levels.typical(taught)

        varied = _exposures_differ(survey_levels(engine, images, asked), levels)

        def with_normalisation(plain: Choice) -> Choice:
            if own.normalise is not None or (not varied and plain.score > 1 - _WORTH_IT):
                return plain
            other = tried(replace(plain.features, normalised=True, levels=levels))
            # Validation sees only the masked images, which may be exposed more alike than the rest.
            return (
                other
                if other.score > plain.score + (-_WORTH_IT if varied else _WORTH_IT)
                else plain
            )

        best = with_normalisation(best)
        for extractor in (Filters(), Texture()) if own.feature_name == "auto" else ():
            if best.score < 1 - _WORTH_IT:
                other = with_normalisation(
                    tried(replace(asked, extractor=extractor, levels=levels))
                )
                best = other if other.score > best.score + _WORTH_IT else best
        return best


def _code(text: str, marks: Marks) -> int:
    """A mask value as the user wrote it. A colour also stands for its index in a palette."""
    code = parse_code(text)
    return code if code in marks.totals else stored_code(code, (mask for _, mask in marks.pairs))


def _exposures_differ(levels: Sequence[Levels], usual: Levels) -> bool:
    """Whether dark and bright values move together in some image. Other contents move only one."""
    shifts = np.array([(one.shoulders - usual.shoulders) / usual.contrast for one in levels]).mean(
        axis=2
    )
    return bool((abs(shifts).min(axis=1) > _OTHER_EXPOSURE)[shifts.prod(axis=1) > 0].any())


def _in_words(features: Features) -> str:
    name = type(features.extractor).__name__.lower() if features.extractor else features.space
    return f"--features {name}" + (" --normalise" if features.normalised else "")


def _joined(samples: Sequence[Sample]) -> Sample:
    return Sample(*map(np.concatenate, zip(*samples, strict=True)))


def _is_blank(samples: Samples, features: Features, options: FitOptions) -> bool:
    """Whether 0 is the paper around scribbles: most of the mask, and like the marked classes."""
    marked = [sample.thinned(1 << 13) for code, sample in samples.items() if code]
    if (
        0 not in samples
        or len(marked) < 2
        or samples[0].weights.sum() < _joined(marked).weights.sum()
    ):
        return False
    classifier = Classifier.of(marked, features, options)
    known, blank = (
        classifier.result.predictor.log_densities(classifier.reduced(sample.rows))
        for sample in (_joined(marked), samples[0])
    )
    return bool(np.mean(blank > np.quantile(known, 0.01)) > 0.5)
