"""The whole segment job, as a process, beside sklearn_baseline.py."""

import os
import shutil
import sys
from pathlib import Path

import numpy as np
from measure import best, ebem, process, run_parts
from PIL import Image

from ebem_dist import open_store

BASELINE = Path(__file__).with_name("sklearn_baseline.py")


def segment(folder, scratch, *options, env=None):
    shutil.rmtree(scratch / "out.zarr", ignore_errors=True)
    return ebem("segment", folder, "-o", scratch / "out.zarr", *options, env=env)


def compare(folder, scratch, variants):
    segment(folder, scratch, "--include", "*0.jpg")  # compiles, if this is the first run
    theirs = process(sys.executable, BASELINE, folder, scratch / "baseline.zarr")
    print(f"scikit-learn: {theirs}")
    for options in variants:
        ours = min(segment(folder, scratch, *options) for _ in range(2))
        stages = open_store(scratch / "out.zarr").runs[-1]["seconds"]
        print(f"ours {' '.join(options)}: {ours}, {theirs.seconds / ours.seconds:.1f}x; {stages}")


def crops(data, folder, count):
    """Different photographs: shifted, flipped and slightly dimmed copies, encoded anew."""
    folder.mkdir()
    rng, paths = np.random.default_rng(0), sorted((data / "bsds500/images").glob("*.jpg"))
    for index in range(count):
        image = np.asarray(Image.open(paths[index % len(paths)]))
        top, left = rng.integers(8, size=2)
        image = image[top : top - 8, left : left - 8][
            :: rng.choice([-1, 1]), :: rng.choice([-1, 1])
        ]
        dimmed = (image * rng.uniform(0.9, 1, 3)).astype(np.uint8)
        Image.fromarray(dimmed).save(folder / f"{index:05}.jpg", quality=90)
    return folder


def few(scratch, data):
    """The 200 BSDS500 training photographs"""
    compare(data / "bsds500/images", scratch, [[], ["--smooth"]])


def many(scratch, data):
    """5,000 different photographs"""
    compare(crops(data, scratch / "images", 5000), scratch, [[], ["--layout", "packed"]])


def separately(scratch, data):
    """A model for each photograph, and two worker processes against one"""
    folder = crops(data, scratch / "images", 2000)
    for images, options in [
        (data / "bsds500/images", ["--per-image"]),
        (folder, ["--per-image"]),
        (folder, ["--per-image", "--processes", "--workers", "1"]),
        (folder, ["--processes", "--workers", "2"]),
        (folder, ["--processes", "--workers", "1"]),
        (folder, ["--smooth"]),
    ]:
        usage, store = segment(images, scratch, *options), open_store(scratch / "out.zarr")
        rate, stages = len(store.names) / usage.seconds, store.runs[-1]["seconds"]
        print(
            f"{len(store.names)} images {' '.join(options)}: {usage}, {rate:.0f} a second; {stages}"
        )


def start(scratch, data):
    """Start-up and compilation"""
    folder = data / "bsds500/images"
    for options in ([], ["--processes"]):
        fresh = os.environ | {"NUMBA_CACHE_DIR": str(scratch / f"cache{len(options)}")}
        first, second = (segment(folder, scratch, *options, env=fresh).seconds for _ in range(2))
        print(f"compiling {' '.join(options)}: {first - second:.1f} s")
    for command in (["--help"], ["info", scratch / "out.zarr"]):
        print(f"ebem {command[0]}: {min(ebem(*command).seconds for _ in range(5)):.2f} s")


def floors(_, data):
    """What the main job cannot do without, on one core, ms a photograph"""
    from numcodecs import Zstd

    from ebem_dist.imaging import colours

    paths = sorted((data / "bsds500/images").glob("*.jpg"))
    rows = [np.asarray(Image.open(path)).reshape(-1, 3) for path in paths]
    table, found = (np.arange(1 << 24) >> 21).astype(np.uint8), np.empty(len(rows[0]), np.uint8)
    steps = {
        "decoding once": lambda: [Image.open(path).load() for path in paths],
        "counting colours": lambda: colours.histogram(rows, 24),
        "looking labels up": lambda: [colours.look_up(part, table, found) for part in rows],
        "compressing": lambda: [Zstd(1).encode(part[:, 0] >> 5) for part in rows],
    }
    for name, step in steps.items():
        print(f"{name}: {1000 * best(step) / len(paths):.2f}")


if __name__ == "__main__":
    run_parts(__doc__, few, many, separately, start, floors, data=True)
