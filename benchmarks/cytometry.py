"""Cell populations in flow and mass cytometry, with default settings, beside FlowSOM.

    python benchmarks/cytometry.py DATA_FOLDER [--seeds 3]

One model is fitted to all samples of a set. In each sample, every gate takes the F1 score of the
cluster that matches it best, weighted by the gate's size; ungated events are left out. The
F-measure is the mean over the samples. Seconds are for fitting and labelling in memory, the least
over the seeds, after a small run that compiles the kernels. FlowSOM needs `pip install flowsom`.
"""

import argparse
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd
from measure import timed
from sklearn.metrics.cluster import contingency_matrix

from ebem_dist import EBEM
from ebem_dist.analysis.scores import Confusion

SETS = {"gvhd": ("none", 0), "cytof": ("arcsinh", None)}
"""Each set's transform, and the header line of its files."""


def load(folder, header):
    """All events, and for each sample the gates of its events."""
    samples = [pd.read_csv(p, header=header) for p in sorted((folder / "samples").iterdir())]
    gates = [np.loadtxt(p, int) for p in sorted((folder / "gates").iterdir())]
    return pd.concat(samples).to_numpy(float), gates


def f_measure(gates, labels):
    scores = []
    ends = np.cumsum([len(truth) for truth in gates])
    for truth, found in zip(gates, np.split(labels, ends[:-1]), strict=True):
        joint = contingency_matrix(truth[truth > 0], found[truth > 0])
        classes, clusters = map(range, joint.shape)
        scores.append(
            Confusion(list(map(str, classes)), list(clusters), joint).scores({}).f_measure
        )
    return np.mean(scores)


def ours(x, transform, seed):
    return EBEM(transform=transform, random_state=seed).fit(x).predict_class(x)


def ours_told_ten(x, transform, seed):
    return EBEM(transform=transform, random_state=seed).fit(x).predict_class(x, 10)


def flowsom_told_ten(x, transform, seed):
    """The estimator alone, without the spanning tree and statistics of the full class."""
    from flowsom.models import FlowSOMEstimator

    values = np.arcsinh(x / 5) if transform == "arcsinh" else x
    return FlowSOMEstimator(xdim=10, ydim=10, n_clusters=10, seed=seed).fit_predict(values)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    methods = [ours, ours_told_ten]
    if find_spec("flowsom"):
        methods.append(flowsom_told_ten)
    else:
        print("FlowSOM is not installed, so it is left out.")
    for name, (transform, header) in SETS.items():
        x, gates = load(arguments.data / "cytometry" / name, header)
        for method in methods:
            method(x[:: len(x) // 20_000], transform, 0)
            runs = [timed(method, x, transform, seed) for seed in range(arguments.seeds)]
            scores = [f_measure(gates, labels) for _, labels in runs]
            print(
                f"{name:6}{method.__name__:17} F {np.mean(scores):.3f} "
                f"({min(scores):.3f} to {max(scores):.3f}), "
                f"clusters {[len(set(labels[labels >= 0])) for _, labels in runs]}, "
                f"{min(seconds for seconds, _ in runs):.2f} s",
                flush=True,
            )


if __name__ == "__main__":
    main()
