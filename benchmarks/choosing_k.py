"""The choice of K on public clustering sets, beside a BIC sweep with scikit-learn."""

import numpy as np
from measure import run_parts, timed
from sklearn.metrics import adjusted_rand_score
from sklearn.mixture import GaussianMixture

from ebem_dist import EBEM

SETS = "s1 s3 a1 a2 unbalance r15 engytime hepta twodiamonds lsun iris wine"


def load(data, name):
    if name == "dim032":
        return np.loadtxt(data / "points/dim032.txt", skiprows=1), np.arange(1024) // 64
    return (np.loadtxt(data / f"points/{name}.{part}.gz") for part in ("data", "labels0"))


def ours(x, seed=0):
    model = EBEM(random_state=seed).fit(x)
    return model, model.predict_class(x)


def sweep(x, most):
    models = (GaussianMixture(k, random_state=0).fit(x) for k in range(1, most + 1))
    model = min(models, key=lambda one: one.bic(x))
    return model, model.predict(x)


def twelve(_, data):
    """Twelve sets: true count | ours: K, clusters, ARI, s | sweep: K, ARI, s | ARI over 5 seeds"""
    rows = []
    for name in SETS.split():
        x, truth = load(data, name)
        count = len(set(truth))
        seeds = [adjusted_rand_score(truth, ours(x, seed)[1]) for seed in range(5)]
        own_time, (own, labels) = timed(ours, x)
        time, (theirs, their_labels) = timed(sweep, x, max(10, 2 * count))
        scores = [adjusted_rand_score(truth, found) for found in (labels, their_labels)]
        rows.append(
            [*scores, own.n_classes_ == count, theirs.n_components == count, own_time, time]
        )
        print(
            f"| {name} | {count} | {own.n_components_} | {own.n_classes_} | {scores[0]:.3f} "
            f"| {own_time:.2f} | {theirs.n_components} | {scores[1]:.3f} | {time:.1f} "
            f"| {min(seeds):.3f} to {max(seeds):.3f} |"
        )
    ari, their_ari, right, their_right, own_time, time = np.sum(rows, axis=0)
    print(
        f"mean ARI {ari / 12:.3f} against {their_ari / 12:.3f}; right {right:g} against {their_right:g}"
    )
    print(f"{own_time:.2f} s against {time:.1f} s, {time / own_time:.0f}x")


def large(_, data):
    """Many clusters, and many dimensions"""
    for name in ("birch1", "dim032"):
        x, truth = load(data, name)
        time, (model, labels) = timed(ours, x)
        score = adjusted_rand_score(truth, labels)
        print(
            f"{name}: K {model.n_components_}, {model.n_classes_} clusters, ARI {score:.3f}, {time:.1f} s"
        )


if __name__ == "__main__":
    run_parts(__doc__, twelve, large, data=True)
