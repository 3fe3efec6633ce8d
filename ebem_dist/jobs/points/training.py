"""--train-column: classes learnt from the rows whose class is known."""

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
from ebem_dist.jobs.points.spans import Span
from ebem_dist.mixture.summary import thin
from ebem_dist.model.record import FittedModel, TrainedClasses
from ebem_dist.settings import Settings
from ebem_dist.sources.tables.columns import has_column
from ebem_dist.sources.tables.reading import read_classes

MOST_CLASSES = 254
_SAMPLE_VALUES = 1 << 21
"""The values, rows times features, that stand for one class."""
_FEWEST_KEPT = 64
"""Rows of one class in one span."""

Sample = tuple[Array, Array]
"""Rows (n, d), and the weight (n,) for which each stands."""


def train(
    engine: Engine, spans: Sequence[Span], options: FitOptions, settings: Settings, notes: list[str]
) -> FittedModel:
    """Fit a mixture to each class. Files without the column are only labelled."""
    column, features = str(settings.tables.train_column), spans[0].selection.features
    known = [span for span in spans if has_column(span.table, column)]
    quota = max(_SAMPLE_VALUES // len(features) // max(len(known), 1), _FEWEST_KEPT)
    parts, has_blanks = defaultdict(list), False
    with engine.progress.stage("Learning classes"):
        tasks = [task("sample-classes", _sample, span, column, quota) for span in known]
        for samples, blanks in engine.gather(tasks):
            has_blanks |= blanks
            for name, sample in samples.items():
                parts[name].append(sample)
        names = _class_names(set(parts), has_blanks, column, settings.segmenting.unlabelled)
        classes = [_stacked(parts[name]) for name in names]
        result, owners = fit_classes(classes, options, engine.threads)
    keeps_numbers = all(
        name.isdecimal() and 0 < int(name) <= MOST_CLASSES and name == str(int(name))
        for name in names
    )
    numbers = list(map(int, names)) if keeps_numbers else list(range(1, len(names) + 1))
    notes.append(f"{len(names)} classes were learnt from the column {column!r}")
    inputs = tuple(sorted({span.name for span in known}))
    summary = Rows(*_stacked(classes)).summary(options.seed)
    model = FittedModel.of(result, features, None, summary)
    return replace(model, classes=TrainedClasses(names, numbers, owners.tolist(), inputs))


def _sample(span: Span, column: str, quota: int) -> tuple[dict[str, Sample], bool]:
    """Up to `quota` rows of each class, and whether any row has none."""
    try:
        [(rows, weights)] = span.read()
        classes = read_classes(span.table, column, span.start, span.stop).dictionary_encode()
    except InputError as error:
        raise InputError(f"Cannot train on {span.name}: {error}") from None
    _check_count(len(classes.dictionary), column)
    codes, rng = np.asarray(classes.indices.fill_null(-1)), np.random.default_rng(span.start)
    usable = np.isfinite(rows).any(axis=1) & (True if weights is None else weights > 0)
    samples = {}
    for code, name in enumerate(classes.dictionary.to_pylist()):
        if (own := usable & (codes == code)).any():
            samples[name] = thin(rows[own], None if weights is None else weights[own], quota, rng)
    return samples, classes.null_count > 0


def _class_names(
    found: set[str], has_blanks: bool, column: str, unlabelled: str | None
) -> list[str]:
    """The classes to learn: numbers in their order, and then words."""
    if unlabelled is None and not has_blanks and (doubtful := found & {"0", "-1"}):
        raise UsageError(
            f"{min(doubtful)} in the column {column!r} may be a class, or mean that the class is "
            f"unknown. Give --unlabelled none if it is a class, or --unlabelled={min(doubtful)}."
        )
    names = found if unlabelled == "none" else found - {unlabelled}
    _check_count(len(names), column)
    if len(names) < 2:
        raise InputError(f"The column {column!r} marks fewer than two classes. Add one.")
    return sorted(names, key=lambda name: (int(name) if name.isdecimal() else np.inf, name))


def _check_count(classes: int, column: str) -> None:
    if classes > MOST_CLASSES:
        raise InputError(
            f"The column {column!r} has {classes:,} values or more, and the limit is "
            f"{MOST_CLASSES} classes. Give --train-column a column of classes."
        )


def _stacked(samples: Sequence[Sample]) -> Sample:
    rows, weights = map(np.concatenate, zip(*samples, strict=True))
    return rows, weights
