"""Clusters on public point sets, with default settings, beside the components and HDBSCAN.

    python benchmarks/battery.py DATA_FOLDER [--seeds 1]

The score is the adjusted Rand index against the best-matching of a set's labellings, without the
points that it labels 0. "Told" is `predict_class(X, N)` with that labelling's number of clusters.
"""

import argparse
import warnings
from pathlib import Path

import numpy as np
from sklearn.cluster import HDBSCAN
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import adjusted_rand_score

from ebem_dist import EBEM
from ebem_dist.errors import UsageError

COLUMNS = ("components", "classes", "told", "HDBSCAN")


def agreement(truth, labels):
    return adjusted_rand_score(truth[truth > 0], labels[truth > 0])


def told(model, x, count):
    try:
        return model.predict_class(x, count)
    except UsageError:  # The tree has fewer leaves: fit as many components, as --group N does.
        return (
            EBEM(n_components=count, random_state=model.random_state).fit(x).predict_class(x, count)
        )


def scores(x, truths, seed):
    """The number of classes found, and a score for each of the COLUMNS."""
    model = EBEM(random_state=seed).fit(x)
    peer = HDBSCAN(min_cluster_size=max(5, len(x) // 100), copy=True).fit_predict(x)
    found = (model.predict(x), model.predict_class(x), peer)
    components, classes, theirs = (max(agreement(t, labels) for t in truths) for labels in found)
    given = max(agreement(t, told(model, x, len(set(t) - {0}))) for t in truths)
    return model.n_classes_, components, classes, given, theirs


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--seeds", type=int, default=1)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", ConvergenceWarning)
    print(f"{'':26}{'true':>8}{'found':>7}", *(f"{name:>11}" for name in COLUMNS))
    rows = []
    for path in sorted((arguments.data / "points/battery").glob("*.data.gz")):
        name, x = path.name.removesuffix(".data.gz"), np.loadtxt(path, ndmin=2)
        truths = [np.loadtxt(p) for p in sorted(path.parent.glob(f"{name}.labels*.gz"))]
        count, *row = np.mean([scores(x, truths, seed) for seed in range(arguments.seeds)], axis=0)
        true = ",".join(map(str, sorted({len(set(truth) - {0}) for truth in truths})))
        print(f"{name:26}{true:>8}{count:7.3g}", *(f"{score:11.3f}" for score in row), flush=True)
        rows.append(row)
    table = np.array(rows)
    # The grouping was designed on the first half: every other set, beginning with the first.
    for name, part in (("first half", table[::2]), ("second half", table[1::2]), ("all", table)):
        worse = (part[:, 1] < part[:, 0] - 0.2).sum()
        means = (f"{score:11.3f}" for score in part.mean(axis=0))
        print(f"{name:41}", *means, f"  classes over 0.2 worse than components: {worse}")


if __name__ == "__main__":
    main()
