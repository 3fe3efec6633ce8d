"""The published experiments, rerun beside random-start EM and gmm-mml.

Figures go to ./figures. gmm-mml names a dependency that no longer installs, so add it with
`pip install --no-deps gmm-mml==0.12`.
"""

import sys
import warnings
from collections import Counter
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from measure import best, run_parts
from PIL import Image
from sklearn.datasets import load_iris
from sklearn.model_selection import cross_val_score

from ebem_dist import EBEM, EBEMClassifier
from ebem_dist.entropy import ESTIMATORS, gaussianity_gap

sys.path.append(str(Path(__file__).parent.parent / "tests/helpers"))
from published import FIVE, OVERLAPPING, draw, four_classes

MIXTURES = {"five": FIVE, "overlapping": OVERLAPPING}
DRAWS = range(1000, 1100)
ZEBRAS = "253027.jpg"


def save(figure, name):
    Path("figures").mkdir(exist_ok=True)
    figure.savefig(f"figures/{name}.png", dpi=110, bbox_inches="tight")


def figueiredo_jain(x):
    from gmm_mml import GmmMml

    np.random.seed(0)  # noqa: NPY002 - the only way to seed it
    with warnings.catch_warnings(action="ignore"):
        return GmmMml(kmax=12).fit(x).bestk


def mixtures(*_):
    """Draws out of 100 that give the right K: five components, four overlapping"""
    cases = [({}, scale, 0) for scale in (1e-5, 1, 1e5)] + [({}, 1, 0.02)]
    variants = [("stop", "mmdl"), ("stop", "mml")]
    variants += [("split", "principal"), ("split", "spectral"), ("growth", "sequential")]
    for options, scale, outliers in cases + [(dict([pair]), 1, 0) for pair in variants]:
        right = [
            sum(
                EBEM(**options).fit(draw(m, s, outliers) * scale).n_components_ == len(m[0])
                for s in DRAWS
            )
            for m in MIXTURES.values()
        ]
        print(f"{options or 'default'}, scale {scale:g}, outliers {outliers}: {right}", flush=True)
    single = [
        EBEM().fit(np.random.default_rng([d, s]).normal(size=(1000, d))).n_components_
        for d in range(1, 17)
        for s in range(5)
    ]
    print(f"one Gaussian, 1 to 16 dimensions, 5 draws each: {Counter(single)}")


def rivals(*_):
    """Out of 20 draws: random-start EM told K reaches our likelihood; gmm-mml finds K"""
    figure, axes = plt.subplots(2, 3, figsize=(15, 9))
    for (name, mixture), row in zip(MIXTURES.items(), axes, strict=True):
        k, reached, found = len(mixture[0]), 0, 0
        for seed in DRAWS[:20]:
            x = draw(mixture, seed)
            ours, plain = EBEM().fit(x), EBEM(k, init_params="random", random_state=seed).fit(x)
            reached += plain.score(x) > ours.score(x) - 0.005
            found += figueiredo_jain(x) == k
        print(f"{name}: random starts {reached}, gmm-mml {found}", flush=True)
        ours.plot(x, ax=row[0]).set_title("EBEM")
        plain.plot(x, ax=row[1]).set_title("EM from a random start")
        ours.plot_history(ax=row[2])
    save(figure, "mixtures")


def estimators(*_):
    """The gap on 1,000 points, mean ± deviation over 20 draws, and ms: Gaussian, two humps"""
    for d in (1, 3, 8):
        sets = [np.random.default_rng(seed).normal(size=(1000, d)) for seed in range(20)]
        humps = [x + np.outer(np.arange(1000) % 2 * 8, np.eye(d)[0]) for x in sets]
        for name in ESTIMATORS:
            found = [[gaussianity_gap(x, name) for x in some] for some in (sets, humps)]
            text = ", ".join(f"{np.mean(gaps):.3f} ± {np.std(gaps):.3f}" for gaps in found)
            print(f"d={d} {name}: {text}, {1000 * best(gaussianity_gap, sets[0], name):.1f} ms")
    print(f"true: 0, {np.log(17) / 2 - np.log(2):.3f}")


def iris(*_):
    """Iris: K and flowers right of 150, over 20 seeds"""
    x, y = load_iris(return_X_y=True)

    def right(labels):
        return len(set(labels)), int(sum(np.bincount(y[labels == k]).max() for k in set(labels)))

    for options in (
        {},
        {"n_components": 3},
        {"penalty": 0.3},
        {"n_components": 3, "covariance_type": "tied"},
    ):
        print(
            options,
            Counter(right(EBEM(random_state=s, **options).fit_predict(x)) for s in range(20)),
        )


def sequential(*_):
    """Classification errors: the 820 points on fresh draws, and Iris petals by 10-fold validation"""
    x, y = load_iris(return_X_y=True)
    for options in ({}, {"strategy": "cluster"}, {"strategy": "cluster", "growth": "sequential"}):
        model = EBEMClassifier(**options)
        scores = [model.fit(*four_classes(s)).score(*four_classes(s + 100)) for s in range(20)]
        petals = cross_val_score(model, x[:, 2:], y, cv=10).mean()
        print(f"{options or 'default'}: {1 - np.mean(scores):.1%}, {1 - petals:.1%}")
    points = four_classes(0)[0]
    save(EBEM(growth="sequential").fit(points).plot(points).figure, "sequential")


def pictures(_, data):
    """The baboon's gain in log-likelihood over K=1; K by penalty factor on a photograph"""
    image = np.asarray(Image.open(data / "classic/mandrill.tiff").convert("RGB"))
    x = image.reshape(-1, 3)
    models = [EBEM(k).fit(x) for k in range(1, 6)]
    print("K=2..5:", [round(model.score(x) - models[0].score(x), 2) for model in models[1:]])
    figure, axes = plt.subplots(1, 5, figsize=(15, 3))
    for model, axis in zip(models, axes, strict=True):
        painted = model.means_[model.predict(x)].reshape(image.shape) / 255
        axis.imshow(image if model is models[0] else painted)
        axis.set(
            title="original" if model is models[0] else f"K={model.n_components_}",
            xticks=[],
            yticks=[],
        )
    save(figure, "baboon")
    paths = sorted((data / "bsds500/images").glob("*.jpg"))
    path = next((path for path in paths if path.name == ZEBRAS), paths[0])
    x = np.asarray(Image.open(path))[::4, ::4].reshape(-1, 3)
    print(path.name, {f: EBEM(penalty=f, min_gain=0).fit(x).n_components_ for f in (0.5, 2.5, 10)})


if __name__ == "__main__":
    warnings.filterwarnings("ignore", "Only one component")
    run_parts(__doc__, mixtures, rivals, estimators, iris, sequential, pictures, data=True)
