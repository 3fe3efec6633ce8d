"""Inputs and stores that the report's tests share, with and without a browser."""

import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import tifffile
from conftest import picture, write_photos
from PIL import Image

from ebem_dist import open_store
from ebem_dist.store.folder import Folder
from ebem_dist.store.root import Root
from ebem_dist.store.segments import to_lines

SCRIPT = "</script><img src=x onerror=alert(1)>.png"
MARKERS = [f"marker {n}" for n in range(8)] + ["<b>bold", r"$\bad{$"]


def odd_photos(folder, count):
    """With a name of markup, a broken file, and a slice whose greys no other image has."""
    write_photos(folder, count)
    (folder / SCRIPT).parent.mkdir()
    (folder / "1.png").rename(folder / SCRIPT)
    (folder / "<b>broken.png").write_text("no image")
    greys = np.random.default_rng(0).normal(128, 5, (48, 64)).astype(np.uint8)
    Image.fromarray(greys).convert("RGB").save(folder / "slice.png")
    return folder


def cell_tables(folder):
    """Two files of three clusters, which only markers 3 and 9 part. Marker 0 has a mean of 0."""
    folder.mkdir()
    for seed, sizes in enumerate(([200, 100, 100], [100, 0, 300])):
        rows = np.random.default_rng(seed).normal(size=(400, 10))
        kinds = np.repeat(range(3), sizes)
        rows[:, 3] += 12 * (kinds == 1)
        rows[:, 9] += 12 * (kinds == 2)
        rows[:, 0] = np.resize([0.1, 0.2, -0.3, 0], 400)
        pd.DataFrame(rows, columns=MARKERS).to_parquet(folder / f"{seed}.parquet")
    return folder


def write_slide(path, side):
    """A tiled picture with a pyramid of its own. Returns its pixels."""
    pixels = picture(0, (side, side), noise=0)[0]
    with tifffile.TiffWriter(path) as tiff:
        options = {"tile": (256, 256), "compression": "zstd", "photometric": "rgb"}
        tiff.write(pixels, subifds=1, **options)
        tiff.write(pixels[::4, ::4], subfiletype=1, **options)
    return pixels


def enlarged(store, count, out):
    """A copy of the store with `count` more inputs: the pixels of 0.png, but random counts."""
    record = store.records["0.png"]
    counts = np.random.default_rng(0).integers(1, 9999, (count, len(record.counts))).tolist()
    copies = [
        replace(record, name=f"plate {number // 96}/well-{number}.png", counts=tuple(own))
        for number, own in enumerate(counts)
    ]
    with Root.writing(Folder.at(shutil.copytree(store.url, out)), store.kind) as root:
        root.append(to_lines(copies))
    return open_store(out)
