"""Score colour labels and regions against the human segmentations of BSDS500.

    python benchmarks/bsds.py FOLDER [--half odd] [--methods regions felzenszwalb]

FOLDER holds images/*.jpg and groundTruth/*.mat (Arbeláez, Maire, Fowlkes and Malik, 2011). The
settings of `regions` were tuned on the even-indexed images of the training split, sorted by name.
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from measure import HALVES
from PIL import Image
from scipy.io import loadmat
from skimage.segmentation import felzenszwalb
from sklearn.mixture import GaussianMixture

from ebem_dist import segment
from ebem_dist.arrays import Array
from ebem_dist.imaging.regions import regions

SAMPLE = 8192


def five_gaussians(image: Array) -> Array:
    rows = image.reshape(-1, 3).astype(np.float64)
    sample = rows[np.random.default_rng(0).choice(len(rows), SAMPLE, replace=False)]
    model = GaussianMixture(5, reg_covar=1 / 12, random_state=0).fit(sample)
    return np.asarray(model.predict(rows)).reshape(image.shape[:2])


METHODS: dict[str, Callable[[Array], Array]] = {
    "scikit-learn": five_gaussians,
    "felzenszwalb": lambda image: felzenszwalb(image, 500, 0.8, 500),
    "regions": lambda image: regions(image / np.float32(255), None)[0],
}
JOBS = {"per-image": {"per_image": True}, "smoothed": {"per_image": True, "smooth": True}}
"""Whole jobs, whose time includes reading and writing."""


def label_maps(name: str, paths: list[Path]) -> list[Array]:
    if name in METHODS:
        return [METHODS[name](np.asarray(Image.open(path))) for path in paths]
    with tempfile.TemporaryDirectory() as scratch:
        store = segment(paths, f"{scratch}/out.zarr", workers=1, processes=False, **JOBS[name])
        return [store.labels(path.name)[:] for path in paths]


def bits(counts: Array) -> float:
    shares = counts[counts > 0] / counts.sum()
    return float(-shares @ np.log2(shares))


def compare(labels: Array, truth: Array) -> tuple[float, float, float]:
    """The Rand index, the variation of information, and the covering of the truth."""
    n, width = labels.size, int(truth.max()) + 1
    codes = labels.ravel().astype(np.intp) * width + truth.ravel()
    joint = np.bincount(codes, minlength=(int(labels.max()) + 1) * width).reshape(-1, width)
    ours, theirs = joint.sum(axis=1), joint.sum(axis=0)
    rand = 1 - (ours @ ours + theirs @ theirs - 2 * (joint**2).sum()) / (n * (n - 1))
    overlaps = joint / np.maximum(ours[:, None] + theirs - joint, 1)
    return rand, 2 * bits(joint) - bits(ours) - bits(theirs), theirs @ overlaps.max(axis=0) / n


def report(name: str, paths: list[Path]) -> None:
    """PRI and VoI are means over annotators, then images; covering is over all annotations."""
    label_maps(name, paths[:1])
    scores, counts, start = [], [], time.process_time()
    maps = label_maps(name, paths)
    seconds = time.process_time() - start
    for path, labels in zip(paths, maps, strict=True):
        truths = loadmat(path.parent.parent / "groundTruth" / f"{path.stem}.mat")["groundTruth"][0]
        scores.append([compare(labels, truth["Segmentation"][0, 0]) for truth in truths])
        counts.append(len(np.unique(labels)))
    rand, variation, _ = np.mean([np.mean(rows, axis=0) for rows in scores], axis=0)
    print(
        f"{name:13} PRI {rand:.3f}  VoI {variation:.3f}  "
        f"covering {np.concatenate(scores)[:, 2].mean():.3f}  median labels {np.median(counts):g}  "
        f"16 or more {np.mean(np.array(counts) >= 16):.1%}  CPU {seconds / len(paths):.3f} s"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--half", choices=HALVES, default="odd")
    parser.add_argument("--methods", nargs="+", choices=METHODS | JOBS, default=[*METHODS, *JOBS])
    arguments = parser.parse_args()
    paths = sorted((arguments.folder / "images").glob("*.jpg"))[HALVES[arguments.half]]
    if not paths:
        parser.error(f"{arguments.folder} has no images/*.jpg")
    for name in arguments.methods:
        report(name, paths)


if __name__ == "__main__":
    main()
