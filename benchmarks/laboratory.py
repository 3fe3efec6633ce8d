"""Score classes, found without labels and trained on one image, against published masks.

    python benchmarks/laboratory.py FOLDER [--seeds 5]

FOLDER holds sandstone/ (Sreenivas Bhattiprolu) and cwfid/ (Haug and Ostermann, 2014), each with
images/ and masks/ whose files sort alike.
"""

import argparse
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image
from scipy.optimize import linear_sum_assignment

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

    def overlaps(self, model: Predictor, images: list[int], strength: float) -> Array:
        """The IoU of each true class with each of the model's, over these images together."""
        joint = np.zeros((self.truth.max() + 1, model.classes))
        for i in images:
            found = smooth(self.features[i], None, model, strength) - 1
            codes = self.truth[i] * model.classes + found
            joint += np.bincount(codes.ravel(), minlength=joint.size).reshape(joint.shape)
        return np.asarray(joint / (joint.sum(axis=0) + joint.sum(axis=1)[:, None] - joint))


def unlabelled(data: Collection, plan: FitOptions, strengths: list[float]) -> list[float]:
    rows, count = data.features.reshape(-1, data.features.shape[-1]), int(data.truth.max()) + 1
    model = fit(Rows(rows), replace(plan, min_components=count)).tree.cut(count)
    scores = []
    for strength in strengths:
        overlaps = data.overlaps(model, list(range(len(data.truth))), strength)
        matched, pairs = np.zeros(count), linear_sum_assignment(overlaps, maximize=True)
        matched[pairs[0]] = overlaps[pairs]
        scores.append(float(matched[data.scored].mean()))
    return scores


def trained(data: Collection, plan: FitOptions, strengths: list[float]) -> list[float]:
    """The mean over the choice of the training image."""
    scores = []
    for i, (features, truth) in enumerate(zip(data.features, data.truth, strict=True)):
        classes = [features[truth == c] for c in range(data.truth.max() + 1)]
        outcome, owners = fit_classes([(rows, np.ones(len(rows))) for rows in classes], plan)
        model = replace(outcome.predictor, owners=owners)
        others = [j for j in range(len(data.truth)) if j != i]
        scores.append(
            [data.overlaps(model, others, s).diagonal()[data.scored].mean() for s in strengths]
        )
    return list(np.mean(scores, axis=0))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--strengths", type=float, nargs="+", default=[0.0, 1.0])
    arguments = parser.parse_args()
    plan = FitOptions(pixels=True, stop="gap", max_components=16, covariance_type="full")
    for name, space in CASES:
        data = Collection.read(arguments.folder / name, space)
        resolution = SPACES[space].resolution if space in SPACES else None
        plans = [replace(plan, resolution=resolution, seed=s) for s in range(arguments.seeds)]
        for method in (unlabelled, trained):
            scores = np.array([method(data, one, arguments.strengths) for one in plans]).T
            cells = (
                f"strength {strength:g}: {row.mean():.3f} (least {row.min():.3f})"
                for strength, row in zip(arguments.strengths, scores, strict=True)
            )
            print(f"{name:10}{space:13}{method.__name__:11}", "  ".join(cells), flush=True)


if __name__ == "__main__":
    main()
