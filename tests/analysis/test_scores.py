"""Scores from counts equal scikit-learn's from the labels themselves."""

import itertools
from collections import Counter

import numpy as np
import pytest
from sklearn import metrics

from ebem_dist.analysis.scores import Confusion, count_pairs


def confusion_of(truth, labels):
    return Confusion.of(
        Counter({(str(t), n): c for (t, n), c in count_pairs(truth, labels).items()})
    )


@pytest.mark.parametrize(("classes", "found"), [(2, 2), (3, 5), (5, 3), (4, 1)])
def test_scores_equal_scikit_learns(classes, found):
    rng = np.random.default_rng(classes)
    truth = rng.integers(classes, size=500)
    labels = rng.permutation(found)[(truth + (rng.random(500) < 0.3)) % found] + 1
    truth = truth * 1_000_000 - 7  # Codes may be colours, or negative.
    confusion = confusion_of(truth, labels)
    matching = confusion.matching({})
    meaning = {label: int(true) for true, label in matching.items()}
    predicted = [meaning.get(label, 1) for label in labels]
    present = np.unique(truth)
    best = [max(metrics.f1_score(truth == t, labels == n) for n in set(labels)) for t in present]
    assert confusion.scores(matching) == pytest.approx(
        (
            metrics.accuracy_score(truth, predicted),
            metrics.cohen_kappa_score(truth, predicted),
            metrics.jaccard_score(truth, predicted, labels=present, average="macro"),
            metrics.f1_score(truth, predicted, labels=present, average="macro"),
            np.average(best, weights=[np.sum(truth == t) for t in present]),
            metrics.adjusted_rand_score(truth, labels),
        )
    )
    order = list(map(int, confusion.classes))
    theirs = metrics.precision_recall_fscore_support(
        truth, predicted, labels=order, zero_division=0
    )
    ours = confusion.by_class(matching)
    np.testing.assert_allclose([ours[k] for k in ("precision", "recall", "dice", "true")], theirs)
    every = itertools.permutations([*present, *[1] * (found - classes)], found)
    assert np.sum(truth == predicted) == max(
        np.sum(np.array(p)[labels - 1] == truth) for p in every
    )


def test_a_known_match_is_kept_even_if_another_scores_better():
    confusion = Confusion.of(Counter({("a", 1): 9, ("a", 2): 1, ("b", 1): 2, ("b", 2): 8}))
    assert confusion.matching({}) == {"a": 1, "b": 2}
    assert confusion.matching({"a": 2}) == {"a": 2, "b": 1}


def test_counts_of_a_slide_do_not_overflow():
    counts = Counter({("a", 1): 9 * 10**9, ("a", 2): 10**9, ("b", 1): 10**9, ("b", 2): 9 * 10**9})
    scores = Confusion.of(counts).scores({"a": 1, "b": 2})
    assert (scores.kappa, scores.ari) == pytest.approx((0.8, 0.64))
