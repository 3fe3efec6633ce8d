"""Which label number each class has, what it is called, and how numbers outlive a refit."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ebem_dist.arrays import Array
from ebem_dist.errors import UsageError
from ebem_dist.grouping.modes import Grouping
from ebem_dist.mixture.gaussians import bhattacharyya
from ebem_dist.model.classes import grouping_of, members_of, pooled_classes
from ebem_dist.model.label import Label, distinct_colour
from ebem_dist.model.record import FittedModel, Legend

_SAME_COMPONENT = 1.5
"""The largest Bhattacharyya distance at which a new component inherits an old one's number."""


def legend_of(fitted: FittedModel, groups: Sequence[str], earlier: Sequence[Label] = ()) -> Legend:
    """Classes of components keep the numbers of the `earlier` labels that they most resemble."""
    model = fitted.predictor
    if groups and "=" in groups[0]:
        owners, names = _named(fitted.numbers, groups)
        grouping, numbers = Grouping.of(model, owners), list(range(1, len(names) + 1))
    elif groups:
        grouping = grouping_of(fitted, None if groups[0] == "auto" else int(groups[0]))
        numbers = _inherited(members_of(fitted, grouping), earlier)
        names = [f"class {number}" for number in numbers]
    elif fitted.classes:
        grouping = grouping_of(fitted, None)
        numbers, names = fitted.classes.numbers, fitted.classes.names
    else:
        grouping, numbers = Grouping(model.mixture.without(), model), fitted.numbers.tolist()
        names = [f"component {number}" for number in numbers]
    pooled, members = pooled_classes(fitted, grouping), members_of(fitted, grouping)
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
