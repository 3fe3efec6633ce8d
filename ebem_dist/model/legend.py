"""Which label number each class has, what it is called, and how numbers outlive a refit."""

import colorsys
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ebem_dist.arrays import Array
from ebem_dist.errors import UsageError
from ebem_dist.grouping.modes import Grouping, group
from ebem_dist.jobs.settings import NAMED_GROUP
from ebem_dist.mixture.gaussians import Mixture, bhattacharyya
from ebem_dist.mixture.predictor import Predictor
from ebem_dist.model.record import FittedModel
from ebem_dist.store.records import Label

_SAME_COMPONENT = 1.5
"""The largest Bhattacharyya distance at which a new component inherits an old one's number."""
_COLOURS = (
    *("#3b6fb6", "#f28e2b", "#4ca64c", "#d6373d", "#f2d13d", "#8e5bb5", "#5fcfd6", "#f59cc0"),
    *("#8c5a3c", "#b5dd6b", "#1f2f6b", "#d946c2", "#11706b", "#f7dfb5", "#7a1533", "#b8b5f0"),
)


class Legend(NamedTuple):
    model: Predictor
    """Predicts the classes."""
    labels: list[Label]
    """One for each class, then one for the noise if there is any."""
    pooled: list[Mixture]
    """Each class as one Gaussian: its weight, mean and covariance."""

    @property
    def numbers(self) -> Array:
        return np.array([label.number for label in self.labels])


def distinct_colour(number: int) -> str:
    """From a table at first, then hues a golden angle apart, at alternating lightness."""
    if 1 <= number <= len(_COLOURS):
        return _COLOURS[number - 1]
    rgb = colorsys.hls_to_rgb(
        (0.58 + 0.382 * (number - 1)) % 1, (0.62, 0.42, 0.52)[number % 3], 0.7
    )
    return "#" + bytes(round(255 * value) for value in rgb).hex()


def check_groups(groups: Sequence[str]) -> None:
    single = len(groups) == 1 and re.fullmatch(r"auto|[1-9]\d*", groups[0])
    if not single and not all(map(NAMED_GROUP.fullmatch, groups)):
        raise UsageError(
            f"--group is {' '.join(groups)!r}. Give auto, a number of classes, "
            "or named groups of labels such as pore=1,3."
        )


def legend_of(fitted: FittedModel, groups: Sequence[str], earlier: Sequence[Label] = ()) -> Legend:
    """Classes of components keep the numbers of the `earlier` labels that they most resemble."""
    model = fitted.predictor
    if groups and "=" in groups[0]:
        owners, names = _named(fitted.numbers, groups)
        grouping, numbers = Grouping.of(model, owners), list(range(1, len(names) + 1))
    elif groups:
        grouping = grouping_of(fitted, None if groups[0] == "auto" else int(groups[0]))
        numbers = _inherited(_members(fitted, grouping), earlier)
        names = [f"class {number}" for number in numbers]
    elif fitted.classes:
        grouping = grouping_of(fitted, None)
        numbers, names = fitted.classes["numbers"], fitted.classes["names"]
    else:
        grouping, numbers = Grouping(model.mixture.without(), model), fitted.numbers.tolist()
        names = [f"component {number}" for number in numbers]
    pooled, members = _pooled(fitted, grouping), _members(fitted, grouping)
    colours = fitted.features and fitted.features.colours(
        np.concatenate([one.means for one in pooled]), fitted.data["low"], fitted.data["high"]
    )
    labels = [
        Label(n, name, distinct_colour(n), colours[i] if colours else None, own)
        for i, (n, name, own) in enumerate(zip(numbers, names, members, strict=True))
    ]
    if model.mixture.noise:
        labels.append(Label(max(numbers) + 1, "noise", "#808080"))
    return Legend(grouping.model, labels, pooled)


def _pooled(fitted: FittedModel, grouping: Grouping) -> list[Mixture]:
    """Of pixels, from the parts that predict a class, since it may be a slice of a component."""
    mixture, owners = fitted.mixture, grouping.classes
    if fitted.features and grouping.model.owners is not None:
        mixture, owners = grouping.model.mixture, grouping.model.owners
    return [mixture.pooled(owners == index) for index in range(grouping.model.classes)]


def _members(fitted: FittedModel, grouping: Grouping) -> list[list[int]]:
    """Each class's components. One that has the greater part of none gets the one at its mean."""
    model, numbers = fitted.predictor, fitted.numbers
    members = [numbers[grouping.classes == c].tolist() for c in range(grouping.model.classes)]
    if all(members):
        return members
    means = np.concatenate([one.means for one in _pooled(fitted, grouping)])
    nearest = model.predict(means, probabilities=True).probabilities.argmax(axis=1)
    return [own or [int(numbers[k])] for own, k in zip(members, nearest, strict=True)]


def grouping_of(fitted: FittedModel, count: int | None) -> Grouping:
    """The classes that the model was trained on, or those that its components form."""
    model, valleys = fitted.predictor, fitted.fit.valleys
    if fitted.classes and count is None:
        return Grouping.of(model, np.array(fitted.classes["owners"]))
    if count is not None and count > len(model.mixture):
        raise UsageError(
            f"--group {count} asks for more classes than the model's {len(model.mixture)} "
            f"components. Ask for fewer, or fit with -k {count} or more (and --refit)."
        )
    if fitted.features is None or not fitted.data:
        return group(model, valleys, count)
    from ebem_dist.grouping.pixels import group_pixels

    return group_pixels(model, valleys, count, fitted.data["low"], fitted.data["high"])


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
    return np.array(list(owners.values())), names


def _inherited(members: Sequence[list[int]], earlier: Sequence[Label]) -> list[int]:
    old = [label for label in earlier if label.components]
    if not old:
        return list(range(1, len(members) + 1))
    pairs = [[(set(own), set(label.components)) for label in old] for own in members]
    likeness = np.array([[len(a & b) / len(a | b) for a, b in row] for row in pairs])
    # Slices of one component are all alike, and keep their order.
    apart = abs(np.arange(len(members))[:, None] - np.arange(len(old)))
    numbers = np.array([label.number for label in old])
    return list(map(int, _assign(1e-9 * apart**2 - likeness, 0, numbers, earlier)))


def renumbered(new: FittedModel, old: FittedModel, earlier: Sequence[Label]) -> FittedModel:
    """The new model, with each component that resembles an old one under that one's number."""
    if new.names != old.names or new.classes or old.classes:
        return new
    columns = np.intersect1d(new.predictor.columns, old.predictor.columns)
    a, b = (one.mixture.marginal(columns) for one in (new, old))
    costs = np.array([bhattacharyya(a, np.full(len(b), k), b, b.without()) for k in range(len(a))])
    return replace(new, numbers=_assign(costs, _SAME_COMPONENT, old.numbers, earlier))


def _assign(costs: Array, limit: float, numbers: Array, earlier: Sequence[Label]) -> Array:
    """For each row, the number of its column in the best matching, or a number not yet used."""
    from scipy.optimize import linear_sum_assignment

    rows, columns = linear_sum_assignment(np.minimum(costs, limit))
    close = costs[rows, columns] < limit
    result = np.zeros(len(costs), np.int64)
    result[rows[close]] = numbers[columns[close]]
    unused = max([numbers.max(), *(label.number for label in earlier)]) + 1
    result[result == 0] = unused + np.arange(len(costs) - close.sum())
    return result
