"""The report's tree of classes, with each cut worked out so that the page only has to show it."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ebem_dist.arrays import Array
from ebem_dist.display.text import percent
from ebem_dist.mixture.gaussians import Mixture
from ebem_dist.mixture.predictor import Predictor
from ebem_dist.model.classes import tree_of
from ebem_dist.model.label import Label
from ebem_dist.model.record import FittedModel
from ebem_dist.report import charts
from ebem_dist.result import Store

_MOST_CLASSES = 40
_DRAWS = 20_000
_NAMED = 0.1
"""A label is named as part of a class that has this share of it."""


def section(store: Store, fitted: FittedModel, labels: Sequence[Label]) -> dict[str, Any] | None:
    """None where the classes were learnt from examples, or there is only one.

    A stored label need not be a branch of the tree: it may have been joined, or be a component
    that the tree divides. So labels and cuts are compared on points drawn from the model.
    """
    if fitted.classes or fitted.legend is None or (tree := tree_of(fitted)).most < 2:
        return None
    points, weights = _draws(tree.leaves.reduced)
    rows = {label.number: row for row, label in enumerate(labels)}
    joins, numbers = store.joins, fitted.legend.numbers.tolist()
    stored = np.array([rows[joins.get(number, number)] for number in numbers])
    stored = stored[fitted.legend.predictor.plain.predict(points).labels]

    def overlaps(classes: Predictor) -> Array:
        """(labels, classes): the share of the data that has each pair, less the noise."""
        shares = np.zeros((len(labels), classes.classes + 1))
        np.add.at(shares, (stored, classes.plain.predict(points).labels), weights)
        return shares[:, :-1]

    count = min(tree.most, _MOST_CLASSES)
    heights = _heights(tree.linkage[1 - count :, 2])
    # Each cut lies midway between two merges. The page counts from the top of the figure.
    _, bottom, _, height = charts.TREE_BOX
    lines = 100 * (1 - bottom - height * (np.r_[0, heights] + np.r_[heights, 1]) / 2)[::-1]
    cuts = [
        _cut(overlaps(tree.cut(size)), labels) | {"line": round(float(line), 2)}
        for size, line in enumerate(lines, 1)
    ]
    leaves, owners = overlaps(tree.leaves), tree.owners(count)
    tips = [_tip(leaves[:, owners == owner].sum(axis=1), labels) for owner in owners]
    linkage = tree.linkage.copy()
    linkage[:, 2] = np.r_[np.zeros(tree.most - count), heights]
    start = min(len(fitted.legend.pooled) - len(joins), count)
    return {"figure": charts.tree(linkage, count, tips), "cuts": cuts, "start": max(start, 1)}


def _draws(mixture: Mixture) -> tuple[Array, Array]:
    """As many points from each component, however rare, and the weight of each."""
    each, rng = max(_DRAWS // len(mixture), 50), np.random.default_rng(0)
    pairs = zip(mixture.means, mixture.covariances, strict=True)
    points = [rng.multivariate_normal(*pair, each, check_valid="ignore") for pair in pairs]
    return np.concatenate(points), np.repeat(mixture.weights / each, each)


def _heights(evidence: Array) -> Array:
    """Between 0 and 1. Merges often tie, so part of the height is their order."""
    logs = np.log1p(np.nan_to_num(evidence).clip(0, 1e6))
    ranks = np.arange(1, len(logs) + 1) / len(logs)
    heights: Array = 0.55 * logs / (logs.max() or 1) + 0.4 * ranks
    return heights


def _cut(overlaps: Array, labels: Sequence[Label]) -> dict[str, Any]:
    """Each label's class from 1, or 0 for the noise; and each class in words."""
    sizes = overlaps.sum(axis=1)
    owners = np.where([bool(label.components) for label in labels], overlaps.argmax(axis=1) + 1, 0)
    classes = []
    for number, column in enumerate(overlaps.T, 1):
        parts = [
            f"{'' if share > (1 - _NAMED) * size else 'part of '}label {label.number}"
            for label, share, size in zip(labels, column, sizes, strict=True)
            if share > _NAMED * min(size, column.sum())
        ]
        classes.append(f"Class {number}, about {percent(column.sum())}: {', '.join(parts)}")
    divides = (overlaps.max(axis=1) < (1 - _NAMED) * sizes)[owners > 0].any()
    divides |= len(set(owners) - {0}) < len(classes)
    return {"owners": owners.tolist(), "classes": classes, "divides": bool(divides)}


def _tip(shares: Array, labels: Sequence[Label]) -> tuple[str, str]:
    """The numbers of the labels that most of a tip has, and the colour of the first."""
    most = [labels[i] for i in np.argsort(-shares)[:3] if shares[i] >= 2 * _NAMED * shares.max()]
    return ", ".join(str(label.number) for label in most), most[0].colour
