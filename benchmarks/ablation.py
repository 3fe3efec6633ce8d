"""What each part of the search buys, and what entropy buys. Times are CPU seconds on one thread.

The first part takes about two minutes.
"""

import sys
import time
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
from choosing_k import SETS, load
from measure import draw as draw_mixture
from measure import gaussians, run_parts
from sklearn.metrics import adjusted_rand_score

from ebem_dist.entropy.gap import ESTIMATORS, Estimator, gaussianity_gap
from ebem_dist.growth.fitting import Rows, fit
from ebem_dist.growth.options import FitOptions
from ebem_dist.growth.tuning import Tuning

sys.path.append(str(Path(__file__).parent.parent / "tests/helpers"))
from naive import blobs
from published import FIVE, OVERLAPPING, draw

ESTIMATORS["none"] = Estimator(lambda sample: 0.0)  # Every gap reads zero.
MOVES = ("birth", "noise_on", "merge", "into_noise", "noise_off", "reseed")
STARTS = ("more cuts", "nested", "core", "haste")
VARIANTS = {
    "everything": {},
    **{f"no {name}": {"tuning": Tuning(without=(name,))} for name in MOVES + STARTS},
    "no patience": {"tuning": Tuning(patience=1)},
    "no race": {"tuning": Tuning(rivals=1)},
    "no batches": {"tuning": Tuning(in_batches=False)},
    "no completion": {"tuning": Tuning(completes=False)},
    "no simpler covariances": {"tuning": Tuning(simpler_covariances=False)},
    "no screening by the gap": {"tuning": Tuning(screens=False)},
    "no entropy at all": {"entropy": "none"},
}


@cache
def mixtures():
    """Drawn mixtures by kind, each with its number of components."""

    def grid(seed, n, side):
        return blobs(seed, n, [[4.3 * i, 4.3 * j] for i in range(side) for j in range(side)])[0]

    def stripes(seed):
        x = blobs(seed, 2000, [[0, 8 * i] for i in range(4)])[0]
        return (x * [60, 1]) @ [[0.8, 0.6], [-0.6, 0.8]]

    def rare(seed):
        x = blobs(seed, 600_000, [[0, 0], [6, 0]])[0]
        x[:20] = blobs(seed, 20, [[15, 15]])[0]
        return x

    def inside(seed, count, share, shift, sigmas, n):
        """Round clusters, of which the first hides one more."""
        x, truth = blobs(seed, n, np.outer(9 * np.arange(count), np.ones(len(sigmas))))
        hidden = np.flatnonzero(truth == 0)[: int(share * n / count)]
        x[hidden] = x[hidden] * sigmas + shift
        return x, count + 1

    thesis = [(FIVE, 5), (OVERLAPPING, 4)]
    few = [np.random.default_rng(seed).normal(0, 2, (5, 12)) for seed in range(4)]
    return {
        "thesis": [(draw(m, seed), k) for m, k in thesis for seed in range(6)],
        "outliers": [(draw(m, seed, 0.05), k) for m, k in thesis for seed in range(4)],
        "stripes": [(stripes(seed), 4) for seed in range(3)],
        "spike": [inside(seed, 4, 0.1, 0.7, [0.15] * 2, 4000) for seed in range(6)],
        "faint": [inside(seed, 12, 0.5, 0.1, [1.5, 0.5], 100_000) for seed in range(2)],
        "crossed": [inside(seed, 2, 0.5, 0, [1.4, 0.6, 1, 1] * 2, 60_000) for seed in range(2)],
        "nested": [inside(seed, 2, 0.5, 0, [0.6] * 6, 3000) for seed in range(3)],
        "grids": [(grid(0, 2500, 5), 25), (grid(0, 40_000, 8), 64)],
        "rare": [(rare(0), 3)],
        "few rows": [(blobs(seed, 150, centres)[0], 5) for seed, centres in enumerate(few)],
        "many": [(draw_mixture(gaussians(0, 8, 60, 6), 30_000)[0], 60)],
    }


def search(_, data):
    """Right K on drawn mixtures; on public sets, the ARI and how many fit better and worse; seconds"""
    battery = sorted((data / "points/battery").glob("*.data.gz"))
    names = SETS.split() + [f"battery/{path.name.split('.')[0]}" for path in battery]
    public, lengths = [tuple(load(data, name)) for name in names], {}
    fit(Rows(public[0][0]), FitOptions())
    kinds = " | ".join(f"{kind} ({len(cases)})" for kind, cases in mixtures().items())
    print(f"| | {kinds} | ARI | better | worse | seconds |")
    for name, changes in VARIANTS.items():
        options, started = FitOptions(**changes), time.process_time()
        alone = replace(options, grouped=False)
        right = [
            sum(len(fit(Rows(x), alone).predictor.mixture) == k for x, k in cases)
            for cases in mixtures().values()
        ]
        results = [fit(Rows(x), options) for x, _ in public]
        seconds = time.process_time() - started
        scores = [
            adjusted_rand_score(truth[truth > 0], result.tree.cut().predict(x[truth > 0]).labels)
            for result, (x, truth) in zip(results, public, strict=True)
        ]
        lengths[name] = np.array([result.history[-1].cost for result in results])
        excess = lengths[name] - lengths["everything"]
        cells = (*right, f"{np.mean(scores):.3f}", (excess < -0.005).sum(), (excess > 0.005).sum())
        print(f"| {name} |", *(f"{cell} |" for cell in cells), f"{seconds:.1f} |", flush=True)


def estimators(*_):
    """Right K in 20 draws of five | overlapping, under the thesis's split: by stop and estimator"""
    stops = {
        "gap 0.015": {"stop": "gap", "threshold": 0.015},
        "gap 0.05": {"stop": "gap", "threshold": 0.05},
        "ratio 0.01": {"stop": "ratio", "threshold": 0.01},
        "mdl": {"tuning": Tuning(without=MOVES)},
    }
    print("| |", " | ".join(stops), "| seconds |")
    for name in ESTIMATORS:
        cells, started = [], time.process_time()
        for changes in stops.values():
            options = FitOptions(
                entropy=name, split="principal", max_components=12, grouped=False, **changes
            )
            right = [
                sum(
                    len(fit(Rows(draw(m, seed)), options).predictor.mixture) == len(m[0])
                    for seed in range(20)
                )
                for m in (FIVE, OVERLAPPING)
            ]
            cells.append("{}, {}".format(*right))
        print(f"| {name} | {' | '.join(cells)} | {time.process_time() - started:.1f} |", flush=True)


def dimensions(*_):
    """The gap of 1,024 points by dimension: three distant clusters, then one Gaussian"""
    for d in (3, 13, 30, 100, 500):
        clusters = blobs(0, 1024, np.random.default_rng(d).normal(0, 5, (3, d)))[0]
        one = blobs(0, 1024, np.zeros((1, d)))[0]
        print(f"| {d} | {gaussianity_gap(clusters):.2f} | {gaussianity_gap(one):.2f} |")


if __name__ == "__main__":
    run_parts(__doc__, search, estimators, dimensions, data=True)
