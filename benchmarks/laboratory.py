"""Score classes, found without labels and trained on one image, against published masks.

    python benchmarks/laboratory.py FOLDER [--seeds 5]

FOLDER holds sandstone/ (Sreenivas Bhattiprolu) and cwfid/ (Haug and Ostermann, 2014), each with
images/ and masks/ whose files sort alike.
"""

import argparse
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from ebem_dist.analysis.scores import Confusion, count_pairs
from ebem_dist.arrays import Array
from ebem_dist.growth.fitting import Rows, fit
from ebem_dist.growth.options import FitOptions
from ebem_dist.growth.supervised import fit_classes
from ebem_dist.imaging.features import SPACES
from ebem_dist.imaging.smoothing import smooth
from ebem_dist.mixture.predictor import Predictor

CASES = (("sandstone", "raw"), ("cwfid", "raw"), ("cwfid", "lab"), ("cwfid", "chromaticity"))
SCORED = {"sandstone": slice(None), "cwfid": slice(1)}
"""The classes whose IoU is averaged: all four phases, and the vegetation, which is black."""


class Collection(NamedTuple):
    features: Array
    """(images, h, w, d)."""
    truth: Array
    scored: slice

    @classmethod
    def read(cls, folder: Path, space: str) -> "Collection":
        images, masks = (
            np.array([np.atleast_3d(np.asarray(Image.open(p))) for p in sorted(part.iterdir())])
            for part in (folder / "images", folder / "masks")
        )
        if space in SPACES:
            images = (
                SPACES[space].convert(images.reshape(-1, 3) / 255).reshape(*masks.shape[:3], -1)
            )
        codes = masks @ 256 ** np.arange(masks.shape[-1])
        return cls(images, np.searchsorted(np.unique(codes), codes), SCORED[folder.name])

    def score(self, model: Predictor, images: list[int], strength: float, match: bool) -> float:
        """The IoU over these images together. Classes are matched, or else in the truth's order."""
        found = np.array([smooth(self.features[i], None, model, strength) - 1 for i in images])
        pairs = count_pairs(self.truth[images], found)
        confusion = Confusion.of(Counter({(str(a), b): n for (a, b), n in pairs.items()}))
        known = {} if match else {true: int(true) for true in confusion.classes}
        return float(confusion.by_class(confusion.matching(known))["iou"][self.scored].mean())


def unlabelled(data: Collection, options: FitOptions, strengths: list[float]) -> list[float]:
    rows, count = data.features.reshape(-1, data.features.shape[-1]), int(data.truth.max()) + 1
    model = fit(Rows(rows), replace(options, min_components=count)).tree.cut(count)
    images = list(range(len(data.truth)))
    return [data.score(model, images, strength, match=True) for strength in strengths]


def trained(data: Collection, options: FitOptions, strengths: list[float]) -> list[float]:
    """The mean over the choice of the training image."""
    scores = []
    for i, (features, truth) in enumerate(zip(data.features, data.truth, strict=True)):
        classes = [features[truth == c] for c in range(data.truth.max() + 1)]
        result, owners = fit_classes([(rows, np.ones(len(rows))) for rows in classes], options)
        model = replace(result.predictor, owners=owners)
        others = [j for j in range(len(data.truth)) if j != i]
        scores.append([data.score(model, others, s, match=False) for s in strengths])
    return list(np.mean(scores, axis=0))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--strengths", type=float, nargs="+", default=[0.0, 1.0])
    arguments = parser.parse_args()
    options = FitOptions(pixels=True, stop="gap", max_components=16, covariance_type="full")
    for name, space in CASES:
        data = Collection.read(arguments.folder / name, space)
        resolution = SPACES[space].resolution if space in SPACES else None
        seeded = [replace(options, resolution=resolution, seed=s) for s in range(arguments.seeds)]
        for method in (unlabelled, trained):
            scores = np.array([method(data, one, arguments.strengths) for one in seeded]).T
            cells = (
                f"strength {strength:g}: {row.mean():.3f} (least {row.min():.3f})"
                for strength, row in zip(arguments.strengths, scores, strict=True)
            )
            print(f"{name:10}{space:13}{method.__name__:11}", "  ".join(cells), flush=True)


if __name__ == "__main__":
    main()
