"""The stores that earlier releases wrote, from the archives of write_released.py."""

import shutil
import tarfile
from pathlib import Path

from write_released import IMAGES, POINTS

MODES = [*IMAGES, "applied", *POINTS]


def unpacked(name, tmp_path_factory):
    folder = tmp_path_factory.mktemp(name)
    with tarfile.open(Path(__file__).with_name(f"{name}.tar.xz")) as archive:
        archive.extractall(folder, filter="data")
    return folder


def copies(released, mode, folder):
    """One mode's store and its inputs, for a test to change."""
    inputs = released / ("points" if mode in POINTS else "photos")
    out = shutil.copytree(released / f"{mode}.zarr", folder / "out.zarr")
    return out, shutil.copytree(inputs, folder / "in")
