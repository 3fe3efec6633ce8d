"""One EM iteration beside scikit-learn, pomegranate, torchgmm and gmmx.

Each runs in a process of its own with its default threading, on the same float32 points, from the
same means, with full covariances. The peers' environment is made on first use, or is the one that
$PEERS_PYTHON names.
"""

import json
import logging
import os
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
from measure import best, draw, gaussians, process, run_parts

SIZES = [(1_000_000, 3, 8), (500_000, 8, 16), (100_000, 32, 16)]


def start(x, k):
    precisions = np.tile(np.eye(x.shape[1], dtype=np.float32) / 4, (k, 1, 1))
    return {"means_init": x[:k], "weights_init": np.full(k, 1 / k), "precisions_init": precisions}


def ours(x, k, n):
    from ebem_dist import EBEM

    return EBEM(k, tol=0, max_iter=n, resolution=0, **start(x, k)).fit(x)


def sklearn(x, k, n):
    from sklearn.mixture import GaussianMixture

    options = {"init_params": "random_from_data", "reg_covar": 1e-4, **start(x, k)}
    return GaussianMixture(k, tol=0, max_iter=n, **options).fit(x)


def pomegranate(x, k, n):
    import torch
    from pomegranate.distributions import Normal
    from pomegranate.gmm import GeneralMixtureModel

    parts = [Normal(torch.tensor(mean), 4 * torch.eye(x.shape[1])) for mean in x[:k]]
    GeneralMixtureModel(parts, max_iter=n, tol=0).fit(torch.from_numpy(x))


def torchgmm(x, k, n):
    import torch
    from torchgmm.bayes import GaussianMixture

    trainer = {"max_epochs": n, "enable_progress_bar": False, "logger": False}
    options = {"init_means": torch.tensor(x[:k]), "trainer_params": trainer}
    GaussianMixture(k, covariance_type="full", convergence_tolerance=0, **options).fit(x)


def gmmx(x, k, n):
    from gmmx import GaussianMixtureSKLearn

    return GaussianMixtureSKLearn(k, tol=0, max_iter=n, **start(x, k)).fit(x).means_


TOOLS = {tool.__name__: tool for tool in (ours, sklearn, pomegranate, torchgmm, gmmx)}


def points(n, d, k):
    # Components overlap, so that no tool converges, and stops, within the iterations that count.
    return draw(gaussians(0, d, k, 2 / np.sqrt(d)), n)[0]


def milliseconds(name):
    """(The time of a long fit − that of a short one) / the iterations between, at each size."""
    warnings.simplefilter("ignore")
    logging.disable()
    tool, more, found = TOOLS[name], 42 if name == "ours" else 8, []
    for n, d, k in SIZES:
        x = points(n, d, k)
        tool(x, k, 2)
        long, short = (best(tool, x, k, count, repeats=2) for count in (more, 2))
        found.append(1000 * (long - short) / (more - 2))
    return found


def peers_python():
    folder = Path(__file__).parent.parent / ".venv-peers"
    python = Path(os.environ.get("PEERS_PYTHON", folder / "bin" / "python"))
    if not python.exists():
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        wanted = Path(__file__).with_name("peers.txt")
        subprocess.run([python, "-m", "pip", "install", "-q", "-r", wanted], check=True)
    return python


def iterations(_):
    """One EM iteration, ms"""
    times = {}
    for name in TOOLS:
        python = sys.executable if name == "ours" else peers_python()
        times[name] = json.loads(process(python, __file__, "--time", name).output.splitlines()[-1])
    for index, size in enumerate(SIZES):
        own, *others = (row[index] for row in times.values())
        listed = ", ".join(f"{name} {row[index]:.1f}" for name, row in times.items())
        print(f"n, d, K = {size}: {listed}; {min(others) / own:.0f}x the fastest peer")


def predictions(_):
    """Prediction beside scikit-learn, ms"""
    warnings.simplefilter("ignore")
    for n, d, k in SIZES:
        x = points(n, d, k)
        models = ours(x, k, 2), sklearn(x, k, 2)
        for method in ("predict", "predict_proba", "score_samples"):
            own, theirs = (1000 * best(getattr(model, method), x, repeats=5) for model in models)
            print(
                f"n, d, K = {n, d, k}, {method}: {own:.1f} against {theirs:.0f}, {theirs / own:.0f}x"
            )


def small(_):
    """A fit of 200 points with K given, ms, the mean over 20 data sets"""
    from sklearn.mixture import GaussianMixture

    from ebem_dist import EBEM

    for d, k in [(2, 2), (2, 3), (4, 3), (3, 5)]:
        sets = [draw(gaussians(seed, d, k, 3), 200)[0].astype(float) for seed in range(20)]
        for model in (EBEM(k), GaussianMixture(k, random_state=0)):
            time = 1000 * np.mean([best(model.fit, x, repeats=5) for x in sets])
            score = np.mean([model.fit(x).score(x) for x in sets])
            print(f"d, K = {d, k}, {type(model).__name__}: {time:.2f}, log-likelihood {score:.3f}")


if __name__ == "__main__":
    if sys.argv[1:2] == ["--time"]:
        print(json.dumps(milliseconds(sys.argv[2])))
    else:
        run_parts(__doc__, iterations, predictions, small)
