"""False alarms and detections of the drift check, on real collections.

A model is fitted to every second image, or to the first half. The others are then added as they
are, which should raise no flag, and again with one change each, which should.

python benchmarks/drift.py DATA
"""

import sys
import warnings
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from PIL import Image

from ebem_dist import segment

COLLECTIONS = (
    "bsds500",
    "domain/camvid",
    "domain/cwfid",
    "domain/isbi2012",
    "domain/sandstone",
    "domain/superalloy",
)
MOST = 60


def new_material(pixels):
    """A twentieth of the image in a colour, or grey, that is rare in it."""
    changed, side = pixels.copy(), pixels.shape[0] // 20
    rarest = np.bincount(pixels.ravel() // 16, minlength=16).argmin() * 16 + 8
    changed[:side] = (150, 20, 220) if pixels.ndim == 3 else rarest
    return changed


CHANGES = {
    "unchanged": lambda pixels: pixels,
    "half the light": lambda pixels: pixels * 0.5,
    "new camera": lambda pixels: (
        255 * (pixels / 255) ** 0.7 * ((1.1, 1, 0.8) if pixels.ndim == 3 else 1)
    ),
    "new material": new_material,
}


def flagged(first, later, scratch):
    def run(name, change, part):
        (folder := scratch / name).mkdir()
        for index, path in enumerate(part):
            pixels = np.clip(change(np.asarray(Image.open(path))), 0, 255).astype(np.uint8)
            Image.fromarray(pixels).save(folder / f"{name}-{index}.tif")
        return segment(folder, scratch / "out.zarr", processes=False).runs[-1]["counts"]["drift"]

    run("fitted", CHANGES["unchanged"], first)
    return [run(name, change, later) for name, change in CHANGES.items()]


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    print(f"{'':20}{'added':>8}", *(f"{name:>15}" for name in CHANGES))
    for name in COLLECTIONS:
        paths = sorted((Path(sys.argv[1]) / name / "images").iterdir())[:MOST]
        half = -(-len(paths) // 2)
        for split in ((paths[::2], paths[1::2]), (paths[:half], paths[half:])):
            with TemporaryDirectory() as scratch:
                counts = flagged(*split, Path(scratch))
            print(f"{name:20}{len(split[1]):8}", *(f"{count:15}" for count in counts), flush=True)
