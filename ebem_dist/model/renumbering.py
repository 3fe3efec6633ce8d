"""Label numbers across a refit: what is found again keeps its number, and none is used twice."""

import itertools
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ebem_dist.arrays import Array
from ebem_dist.mixture.predictor import Predictor
from ebem_dist.model.label import Label, distinct_colour
from ebem_dist.model.legend import legend_of, named_legend
from ebem_dist.model.record import FittedModel
from ebem_dist.outliers import draw

_DRAWN = 1 << 13


def renumbered(
    new: FittedModel, old: FittedModel, groups: Sequence[str], same_groups: bool
) -> tuple[FittedModel, list[int]]:
    """The new model with its legend, and the labels that are left outside the named groups.

    Both models must have the same features. With `same_groups`, classes keep their numbers as
    components do.
    """
    assert old.legend is not None
    comparison, unused = _Comparison(new, old), old.highest_number + 1
    numbers = _fill(comparison.mutual(new.predictor, old.predictor, old.numbers), unused)
    new, unnamed = replace(new, numbers=np.array(numbers), retired=old.highest_number), []
    names = {label.number: label.name for label in old.legend.labels}
    if same_groups and groups and "=" in groups[0]:
        # The groups list the old model's components, so each new one goes where its rows went.
        found = comparison.majority(new.predictor, old.legend.predictor, old.legend.numbers)
        owners = _fill(found, unused)
        numbers = sorted(set(owners))
        unnamed = [number for number in numbers if number not in names]
        legend = named_legend(
            new, np.searchsorted(numbers, owners), [f"class {n}" for n in numbers]
        )
    else:
        legend = legend_of(new, groups)
        classes = legend.labels[: legend.predictor.classes]
        if new.classes and old.classes:
            by_name = {name: number for number, name in names.items()}
            kept = [by_name.get(one.name, one.number * (one.number >= unused)) for one in classes]
            numbers = _fill(kept, max(unused, max(kept) + 1))
        elif groups and same_groups:
            found = comparison.mutual(legend.predictor, old.legend.predictor, old.legend.numbers)
            numbers = _fill(found, unused)
        elif groups or new.classes or not same_groups:
            return replace(new, legend=legend), []
        else:
            numbers = [label.number for label in classes]
    labels = [_moved(label, n, names) for label, n in zip(legend.labels, numbers, strict=False)]
    for noise in legend.labels[len(labels) :]:
        before = old.legend.labels[old.legend.predictor.classes :]
        number = before[0].number if before else max(unused, max(numbers) + 1)
        labels.append(replace(noise, number=number))
    return replace(new, legend=replace(legend, labels=labels)), unnamed


def _moved(label: Label, number: int, names: dict[int, str]) -> Label:
    name = f"class {number}" if label.name.startswith("class ") else label.name
    return replace(
        label, number=number, name=names.get(number, name), colour=distinct_colour(number)
    )


def _fill(numbers: Sequence[int], unused: int) -> list[int]:
    """With a new number in place of each 0."""
    fresh = itertools.count(unused)
    return [number or next(fresh) for number in numbers]


class _Comparison:
    """Two models, compared by how they label the rows that each would give."""

    def __init__(self, new: FittedModel, old: FittedModel) -> None:
        self._new, self._old = (draw(model.predictor, _DRAWN)[:2] for model in (new, old))
        # An extractor is learnt anew in each fit, so its features cannot be compared.
        comparable = not (new.features and new.features.extractor)
        self._old_knows = comparable & ~old.unexplained(self._new[0])
        self._new_knows = comparable & ~new.unexplained(self._old[0])

    def majority(self, new: Predictor, old: Predictor, numbers: Array) -> list[int]:
        """For each new class, the old number that most of its rows had, or 0."""
        rows, weights = self._new
        own, theirs = new.predict(rows).labels, _numbers(old, numbers, rows) * self._old_knows
        return [_most(theirs[own == index], weights[own == index]) for index in range(new.classes)]

    def mutual(self, new: Predictor, old: Predictor, numbers: Array) -> list[int]:
        """As `majority`, but only where most of the old number's rows also go to that class."""
        rows, weights = self._old
        own, theirs = _numbers(old, numbers, rows), (new.predict(rows).labels + 1) * self._new_knows
        found = enumerate(self.majority(new, old, numbers), start=1)
        return [
            n if _most(theirs[own == n], weights[own == n]) == index else 0 for index, n in found
        ]


def _numbers(predictor: Predictor, numbers: Array, rows: Array) -> Array:
    """Each row's number, with 0 for noise."""
    return np.take([*numbers[: predictor.classes], 0, 0], predictor.predict(rows).labels)


def _most(values: Array, weights: Array) -> int:
    """The value with over half the weight, or 0."""
    masses = np.bincount(values, weights, minlength=1)
    return int(masses.argmax()) if 2 * masses.max() > masses.sum() else 0
