"""Score normalisation, texture, spectra, learned features and training, and time them against a forest.

    python benchmarks/features.py DATA_FOLDER [CASE ...] [--half odd] [--pictures FOLDER]

DATA_FOLDER holds texture/{outex,prague}, domain/{superalloy,isbi2012,ibsr,camvid}, each with
images/ and masks/ (0 is unlabelled), and spectral/{indian_pines,salinas_a}. Every case is a whole
job with --smooth. `--half` scores the even or odd images, sorted by name; docs/features.md says
which were held out. Without labels, classes are matched one to one: in each mosaic, and otherwise
over the collection.
"""

import argparse
import shutil
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from measure import HALVES
from PIL import Image
from scipy.io import loadmat

from ebem_dist import segment
from ebem_dist.analysis.scores import Confusion, Scores, added, count_pairs
from ebem_dist.arrays import Array


def read(path: Path) -> Array:
    if path.name.endswith(".nii.gz"):
        import nibabel

        return np.asarray(nibabel.load(path).dataobj).squeeze().T
    if path.suffix == ".mat":
        return next(value for key, value in loadmat(path).items() if not key.startswith("_"))
    return np.load(path) if path.suffix == ".npy" else np.asarray(Image.open(path))


def confusion(labels: list[Array], truths: list[Array]) -> Confusion:
    """Over the labelled pixels of all these images."""
    parts = (count_pairs(t[t > 0], found[t > 0]) for found, t in zip(labels, truths, strict=True))
    return Confusion.of(added({(str(t), label): n for (t, label), n in p.items()} for p in parts))


def scored(labels: list[Array], truths: list[Array], trained: bool = False) -> Scores:
    """Trained labels are the masks' own values; others are matched one to one."""
    counts = confusion(labels, truths)
    return counts.scores(counts.matching({c: int(c) for c in counts.classes} if trained else {}))


@dataclass
class Bench:
    folder: Path
    half: slice
    scratch: Path
    pictures: Path | None
    seed: int

    def files(self, name: str) -> tuple[list[Path], list[Path]]:
        images, masks = (
            sorted((self.folder / name / sub).iterdir()) for sub in ("images", "masks")
        )
        return images, masks

    def run(self, images: list[Path], **settings: Any) -> tuple[list[Array], Any]:
        output = tempfile.mkdtemp(dir=self.scratch) + "/out.zarr"
        store = segment(images, output, smooth=True, processes=False, **settings)
        maps = [store.labels(path.name)[:] for path in images]
        if self.pictures:
            self.pictures.mkdir(exist_ok=True)
            palette = np.random.default_rng(1).integers(0, 255, (256, 3), np.uint8)
            for path, labels in zip(images, maps, strict=True):
                plane = labels if labels.ndim == 2 else labels[len(labels) // 2]
                Image.fromarray(palette[plane]).save(self.pictures / f"{path.stem}.png")
        return maps, store

    def mosaics(self, name: str, features: str, auto: bool = False) -> str:
        images, masks = (paths[self.half] for paths in self.files(name))
        truths, scores, found = [read(path) for path in masks], [], []
        for count in sorted({int(truth.max()) for truth in truths}):
            own = [index for index, truth in enumerate(truths) if truth.max() == count]
            settings = {"features": features, "group": "auto" if auto else count, "seed": self.seed}
            maps = self.run([images[i] for i in own], per_image=True, **settings)[0]
            scores += [scored([m], [truths[i]]).accuracy for m, i in zip(maps, own, strict=True)]
            found += [len(np.unique(labels)) for labels in maps]
        return f"accuracy {np.mean(scores):.3f}, least {min(scores):.3f}, classes {found}"

    def camvid(self) -> str:
        images, masks = (paths[self.half] for paths in self.files("domain/camvid"))
        maps = self.run(images, features="learned", group=11, seed=self.seed)[0]
        return f"mean IoU {scored(maps, [read(path) for path in masks]).mean_iou:.3f}"

    def precipitates(self) -> str:
        images, masks = (paths[self.half] for paths in self.files("domain/superalloy"))
        maps = self.run(images, normalise=True, group=2, seed=self.seed)[0]
        return f"mean IoU {scored(maps, [read(p).clip(0, 2) for p in masks]).mean_iou:.3f}"

    def brains(self) -> str:
        images, masks = (paths[self.half] for paths in self.files("domain/ibsr"))
        maps = self.run(images, nodata=0, normalise=True, group=3, seed=self.seed)[0]
        each = (confusion([m], [read(path)]) for m, path in zip(maps, masks, strict=True))
        _, grey, white = np.mean([c.by_class({"2": 2, "3": 3})["dice"] for c in each], axis=0)
        return f"Dice grey {grey:.3f}, white {white:.3f}"

    def spectra(self, name: str) -> str:
        cube, truth = sorted((self.folder / "spectral" / name).iterdir())
        truths, scores, seconds = [read(truth)], [], []
        for seed in range(5):
            start = time.perf_counter()
            maps = self.run([cube], group=len(np.unique(truths[0])) - 1, seed=seed)[0]
            seconds.append(time.perf_counter() - start)
            scores.append(scored(maps, truths).accuracy)
        return f"accuracy {np.mean(scores):.3f}, by seed {np.round(scores, 3)}, {np.median(seconds):.1f} s"

    def _training(self, name: str) -> tuple[list[Path], list[Array], list[int], list[int]]:
        """Trained on the first and the middle image, and scored on the others."""
        images, masks = self.files(name)
        taught = [0, len(images) // 2]
        others = [index for index in range(len(images)) if index not in taught][self.half]
        return images, [read(path) for path in masks], taught, others

    def trained(self, name: str) -> str:
        images, truths, taught, others = self._training(name)
        masks = tempfile.mkdtemp(dir=self.scratch)
        for index in taught:
            shutil.copy(self.files(name)[1][index], masks)
        maps, store = self.run(images, train_masks=masks, seed=self.seed)
        scores = scored([maps[i] for i in others], [truths[i] for i in others], trained=True)
        # What more images add to a job: reading, features, labelling and writing, but not starting.
        spent = []
        for some in (images[:1], images[:1], images):
            start = time.process_time()
            output = tempfile.mkdtemp(dir=self.scratch) + "/out.zarr"
            segment(some, output, model=store.url, smooth=True, workers=1, processes=False)
            spent.append(time.process_time() - start)
        seconds, model = (spent[2] - spent[1]) / (len(images) - 1), store.fitted()
        return (
            f"mean IoU {scores.mean_iou:.3f}, {seconds:.3f} s of CPU an image; chose "
            f"{type(model.features.extractor).__name__}, normalised {model.features.normalised}, "
            f"validation {model.classes.score:.3f}"
        )

    def forest(self, name: str) -> str:
        """100 trees on 40,000 pixels, with each image scaled to mean 0 and variance 1."""
        from skimage.feature import multiscale_basic_features
        from sklearn.ensemble import RandomForestClassifier

        def features(path: Path) -> Array:
            image = read(path).astype(np.float32)
            image = (image - image.mean()) / image.std()
            found = multiscale_basic_features(image, sigma_min=0.7, sigma_max=11, num_sigma=5)
            return found.reshape(image.size, -1)

        images, truths, taught, others = self._training(name)
        rows = np.concatenate([features(images[index]) for index in taught])
        classes = np.concatenate([truths[index].ravel() for index in taught])
        drawn = np.random.default_rng(0).choice(len(rows), 40_000, replace=False)
        forest = RandomForestClassifier(100, random_state=0).fit(rows[drawn], classes[drawn])
        start = time.process_time()
        maps = [forest.predict(features(images[i])).reshape(truths[i].shape) for i in others]
        seconds = (time.process_time() - start) / len(others)
        scores = scored(maps, [truths[index] for index in others], trained=True)
        return f"mean IoU {scores.mean_iou:.3f}, {seconds:.3f} s of CPU an image"


CASES: dict[str, Callable[[Bench], str]] = {
    "outex": partial(Bench.mosaics, name="texture/outex", features="texture"),
    "outex-auto": partial(Bench.mosaics, name="texture/outex", features="texture", auto=True),
    "prague": partial(Bench.mosaics, name="texture/prague", features="texture"),
    "outex-learned": partial(Bench.mosaics, name="texture/outex", features="learned"),
    "prague-learned": partial(Bench.mosaics, name="texture/prague", features="learned"),
    "camvid": Bench.camvid,
    "precipitates": Bench.precipitates,
    "brains": Bench.brains,
    "indian-pines": partial(Bench.spectra, name="indian_pines"),
    "salinas-a": partial(Bench.spectra, name="salinas_a"),
    "superalloy": partial(Bench.trained, name="domain/superalloy"),
    "superalloy-forest": partial(Bench.forest, name="domain/superalloy"),
    "isbi": partial(Bench.trained, name="domain/isbi2012"),
    "isbi-forest": partial(Bench.forest, name="domain/isbi2012"),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"any of {', '.join(CASES)}")
    parser.add_argument("--half", choices=HALVES, default="all")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--pictures", type=Path, help="write each label map here")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(given.folder, HALVES[given.half], Path(scratch), given.pictures, given.seed)
        for name in given.cases or CASES:
            print(f"{name:18} {CASES[name](bench)}", flush=True)


if __name__ == "__main__":
    main()
