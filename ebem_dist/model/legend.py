"""Which label number each class has, and what it is called."""

from collections.abc import Sequence

import numpy as np

from ebem_dist.arrays import Array
from ebem_dist.errors import UsageError
from ebem_dist.mixture.gaussians import Mixture
from ebem_dist.model.classes import Grouping, grouping_of, members_of, pooled_classes
from ebem_dist.model.label import Label, distinct_colour
from ebem_dist.model.record import FittedModel, Legend


def legend_of(fitted: FittedModel, groups: Sequence[str]) -> Legend:
    """The legend for this value of --group."""
    if groups and "=" in groups[0]:
        return named_legend(fitted, *_named(fitted.numbers, groups))
    if fitted.classes and tuple(groups) in ((), ("auto",)):
        return _legend(
            fitted, grouping_of(fitted, None), fitted.classes.numbers, fitted.classes.names
        )
    if groups:
        grouping = grouping_of(fitted, None if groups[0] == "auto" else int(groups[0]))
        numbers = list(range(1, grouping.model.classes + 1))
        return _legend(fitted, grouping, numbers, [f"class {number}" for number in numbers])
    numbers = list(dict.fromkeys(fitted.numbers.tolist()))
    grouping = Grouping(fitted.mixture.without(), fitted.predictor)
    if len(numbers) < len(fitted.numbers):
        grouping = Grouping.of(
            fitted.predictor, np.array([numbers.index(n) for n in fitted.numbers])
        )
    names = [f"component {number}" for number in numbers]
    return _legend(fitted, grouping, numbers, names, max(*numbers, fitted.retired) + 1)


def named_legend(fitted: FittedModel, owners: Array, names: Sequence[str]) -> Legend:
    """Classes numbered from 1, given each component's index into `names`."""
    return _legend(fitted, Grouping.of(fitted.predictor, owners), range(1, len(names) + 1), names)


def _legend(
    fitted: FittedModel,
    grouping: Grouping,
    numbers: Sequence[int],
    names: Sequence[str],
    noise: int = 0,
) -> Legend:
    pooled, members = pooled_classes(grouping), members_of(fitted, grouping)
    colours = mean_colours(fitted, pooled)
    labels = [
        Label(number, name, distinct_colour(number), colour, list(dict.fromkeys(own)))
        for number, name, colour, own in zip(numbers, names, colours, members, strict=True)
    ]
    if fitted.mixture.noise:
        labels.append(Label(noise or max(numbers) + 1, "noise", "#808080"))
    return Legend(grouping.model, labels, pooled)


def mean_colours(fitted: FittedModel, classes: Sequence[Mixture]) -> Sequence[str | None]:
    means = np.concatenate([one.means for one in classes])
    low, high = (fitted.data.get(end, means[0]) for end in ("low", "high"))
    colours = fitted.features and fitted.features.colours(
        *map(fitted.predictor.original, (means, low, high))
    )
    return colours or [None] * len(classes)


def _named(numbers: Array, groups: Sequence[str]) -> tuple[Array, list[str]]:
    """A component that no group lists stays a class of its own."""
    owners, names = dict.fromkeys(numbers.tolist(), -1), []
    for text in groups:
        name, listed = text.split("=")
        if name not in names:
            names.append(name)
        for number in map(int, listed.split(",")):
            if owners.get(number) != -1:
                fault = "lists it twice" if number in owners else f"the model has {sorted(owners)}"
                raise UsageError(
                    f"--group {text} names component {number}, but {fault}. Correct it."
                )
            owners[number] = names.index(name)
    for number in sorted(number for number, owner in owners.items() if owner < 0):
        owners[number] = len(names)
        names.append(f"component {number}")
    return np.array([owners[number] for number in numbers.tolist()]), names
