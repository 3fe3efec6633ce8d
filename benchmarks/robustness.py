"""How the default fit bears other seeds, many bands, many columns and many clusters."""

from itertools import combinations

import numpy as np
from measure import best, draw, gaussians, run_parts, timed
from PIL import Image
from sklearn.metrics import adjusted_rand_score

from ebem_dist import EBEM
from ebem_dist.growth.fitting import Rows, fit
from ebem_dist.growth.options import FitOptions


def fit_pixels(rows, weights=None, seed=0):
    options = FitOptions(pixels=True, stop="gap", max_components=16, grouped=False, seed=seed)
    return fit(Rows(rows, weights), options).predictor


def seeds(_, data):
    """One model for BSDS500's photographs, by five seeds: K, and the ARI between any two"""
    paths = sorted((data / "bsds500/images").glob("*.jpg"))
    for name, chosen in {"all": paths, "even": paths[::2], "odd": paths[1::2]}.items():
        pixels = np.concatenate([np.asarray(Image.open(path)).reshape(-1, 3) for path in chosen])
        counts = np.bincount(pixels @ np.array([1 << 16, 1 << 8, 1], np.int32))
        codes = np.flatnonzero(counts)
        colours = (codes[:, None] >> [16, 8, 0]).astype(np.uint8)
        models = [fit_pixels(colours, counts[codes].astype(float), seed) for seed in range(5)]
        labels = [model.predict(pixels[::499]).labels for model in models]
        scores = [adjusted_rand_score(*pair) for pair in combinations(labels, 2)]
        found = [len(model.mixture) for model in models]
        print(f"{name}: K {found}, ARI {np.mean(scores):.2f}, least {min(scores):.2f}", flush=True)


def bands(*_):
    """K for five materials in 4,096 pixels, by the number of bands"""
    found = {}
    for d in (3, 4, 5, 8, 13, 20, 32, 33, 50, 64, 65, 100, 200, 350, 500):
        rng = np.random.default_rng(d)
        rows = rng.uniform(500, 4000, (5, d))[rng.integers(5, size=4096)]
        found[d] = len(fit_pixels(rng.normal(rows, 30).astype(np.uint16)).mixture)
    print(found)


def sizes(*_):
    """Seconds for 30,000 x 200 with five clusters, and for 100,000 rows with K=10 and K=100"""
    x, truth = draw(gaussians(0, 200, 5, 0.4), 30_000)
    EBEM().fit(x[:2000])  # loads the kernels
    seconds, model = timed(EBEM().fit, x)
    score = adjusted_rand_score(truth, model.predict(x))
    print(f"30,000 x 200: {seconds:.2f} s, K={model.n_components_}, ARI {score:.3f}")
    for d, spread in ((2, 30), (8, 6), (32, 2)):
        times = {}
        for k in (10, 100):
            x = draw(gaussians(0, d, k, spread * (k / 10) ** (1 / d)), 100_000)[0]
            model = EBEM()
            times[k] = best(model.fit, x, repeats=2)
            print(f"d={d}, {k} clusters: K={model.n_components_}, {times[k]:.2f} s", flush=True)
        print(f"d={d}: {times[100] / times[10]:.1f} times as long")


if __name__ == "__main__":
    run_parts(__doc__, seeds, bands, sizes, data=True)
