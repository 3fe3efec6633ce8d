"""The classes that a model's components form."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ebem_dist.arrays import Array
from ebem_dist.errors import UsageError
from ebem_dist.grouping.tree import ClassTree, class_tree
from ebem_dist.mixture.gaussians import Mixture
from ebem_dist.mixture.predictor import Predictor
from ebem_dist.model.record import FittedModel


class Grouping(NamedTuple):
    classes: Array
    """(K,): the class that has most of each component, from 0."""
    model: Predictor
    """Predicts the classes. Its own components may be parts of the fit's."""

    @classmethod
    def of(cls, model: Predictor, classes: Array) -> "Grouping":
        return cls(classes, replace(model, owners=classes))


def tree_of(fitted: FittedModel) -> ClassTree:
    """The tree of classes that was stored with the model, or else one from the mixture alone."""
    limits = np.array([fitted.data["low"], fitted.data["high"]]) if fitted.data else None
    return fitted.fit.tree or class_tree(fitted.predictor, limits=limits)


def grouping_of(fitted: FittedModel, count: int | None) -> Grouping:
    """The classes that the model was trained on, or a cut of its tree."""
    if fitted.classes and count is None:
        return Grouping.of(fitted.predictor, np.array(fitted.classes.owners))
    tree = tree_of(fitted)
    if count is not None and count > tree.most:
        raise UsageError(
            f"--group {count} asks for more classes than the {tree.most} that this model can tell "
            f"apart. Ask for fewer, or fit with -k {count} or more (and --refit)."
        )
    return Grouping(tree.component_classes(count), tree.cut(count))


def pooled_classes(grouping: Grouping) -> list[Mixture]:
    """Each class as one Gaussian, from the parts that predict it, so that it describes its rows."""
    model = grouping.model
    owners = grouping.classes if model.owners is None else model.owners
    return [model.mixture.pooled(owners == index) for index in range(model.classes)]


def members_of(fitted: FittedModel, grouping: Grouping) -> list[list[int]]:
    """Each class's components. One that has the greater part of none gets the one at its mean."""
    model, numbers = fitted.predictor, fitted.numbers
    members = [numbers[grouping.classes == c].tolist() for c in range(grouping.model.classes)]
    if all(members):
        return members
    means = np.concatenate([one.means for one in pooled_classes(grouping)])
    shares = model.predict(model.original(means), probabilities=True).probabilities
    return [own or [int(numbers[k])] for own, k in zip(members, shares.argmax(axis=1), strict=True)]
