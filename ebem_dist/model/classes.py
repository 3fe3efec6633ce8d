"""The classes that a model's components form."""

import numpy as np

from ebem_dist.errors import UsageError
from ebem_dist.grouping.modes import Grouping, group
from ebem_dist.mixture.gaussians import Mixture
from ebem_dist.model.record import FittedModel


def pooled_classes(fitted: FittedModel, grouping: Grouping) -> list[Mixture]:
    """Of pixels, from the parts that predict a class, since it may be a slice of a component."""
    mixture, owners = fitted.mixture, grouping.classes
    if fitted.features and grouping.model.owners is not None:
        mixture, owners = grouping.model.mixture, grouping.model.owners
    return [mixture.pooled(owners == index) for index in range(grouping.model.classes)]


def members_of(fitted: FittedModel, grouping: Grouping) -> list[list[int]]:
    """Each class's components. One that has the greater part of none gets the one at its mean."""
    model, numbers = fitted.predictor, fitted.numbers
    members = [numbers[grouping.classes == c].tolist() for c in range(grouping.model.classes)]
    if all(members):
        return members
    means = np.concatenate([one.means for one in pooled_classes(fitted, grouping)])
    nearest = model.predict(means, probabilities=True).probabilities.argmax(axis=1)
    return [own or [int(numbers[k])] for own, k in zip(members, nearest, strict=True)]


def grouping_of(fitted: FittedModel, count: int | None) -> Grouping:
    """The classes that the model was trained on, or those that its components form."""
    model, valleys = fitted.predictor, fitted.fit.valleys
    if fitted.classes and count is None:
        return Grouping.of(model, np.array(fitted.classes.owners))
    if count is not None and count > len(model.mixture):
        raise UsageError(
            f"--group {count} asks for more classes than the model's {len(model.mixture)} "
            f"components. Ask for fewer, or fit with -k {count} or more (and --refit)."
        )
    if fitted.features is None or not fitted.data:
        return group(model, valleys, count)
    from ebem_dist.grouping.pixels import group_pixels

    return group_pixels(model, valleys, count, fitted.data["low"], fitted.data["high"])
