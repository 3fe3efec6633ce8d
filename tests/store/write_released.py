"""Writes formatN.tar.xz: small inputs, and a store of each mode made from them.

Run it with the release that brought the format: python write_released.py FOLDER N
That is 0.1.0 (commit e441aac) for format 1, and 0.2.0 (commit 297e0b1) for format 2.
Delete FOLDER afterwards, or the tests will not take their inputs for moved ones.
"""

import os
import shutil
import sys
from pathlib import Path

import numpy as np
from PIL import Image

IMAGES = {
    "shared": {},
    "grouped": {"group": "auto"},
    "two-classes": {"group": 2, "smooth": True, "features": "lab"},
    "named": {"group": ["dark=1", "light=2,3"], "min_region": 4},
    "trained": {"train_masks": "masks"},
    "per-image": {"per_image": True, "group": "auto"},
    "regions": {"regions": True},
    "packed": {"layout": "packed", "confidence": True, "unexplained": True},
    "overlays": {"with_pixels": True, "k": 3},
}
POINTS = {"components": {"probabilities": True}, "clusters": {"group": "auto", "log_density": True}}


def write_inputs():
    """Blurred blocks, whose mixed pixels make the classes differ from the components."""
    from scipy.ndimage import gaussian_filter

    rng, colours = (
        np.random.default_rng(0),
        np.array([[30, 40, 60], [150, 70, 50], [220, 220, 190]]),
    )
    for folder in ("photos", "masks", "points"):
        Path(folder).mkdir()
    for index in range(2):
        truth = rng.integers(3, size=(4, 5)).repeat(10, 0).repeat(10, 1)
        image = gaussian_filter(colours[truth] * 1.0, (1, 1, 0)) + rng.normal(0, 4, (40, 50, 3))
        Image.fromarray(image.clip(0, 255).astype(np.uint8)).save(f"photos/{index}.png")
    Image.fromarray((truth + 1).astype(np.uint8)).save("masks/1.png")
    turn = rng.uniform(0, np.pi, 500)
    arc = np.column_stack([np.cos(turn), np.sin(turn)]) * 10 + rng.normal(0, 0.4, (500, 2))
    np.save("points/a.npy", np.r_[arc, rng.normal(size=(200, 2))].astype(np.float32))


if __name__ == "__main__":
    from ebem_dist import EBEM, fit, label, segment

    archive = Path(__file__).absolute().with_name(f"format{sys.argv[2]}")
    os.chdir(sys.argv[1])
    write_inputs()
    for name, settings in IMAGES.items():
        segment("photos", f"{name}.zarr", **settings)
    for name, settings in POINTS.items():
        label("points", f"{name}.zarr", **settings)
    fit("photos", "model-only.zarr")
    segment("photos", "applied.zarr", model="model-only.zarr", group=2)
    EBEM().fit(np.load("points/a.npy")).save("estimator.zarr")
    shutil.make_archive(str(archive), "xztar", owner="root", group="root")
