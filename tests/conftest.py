"""Fixtures shared by the tests of whole jobs."""

import subprocess
import sys

import numpy as np
import pytest
from distributed import Client, LocalCluster
from PIL import Image

COLOURS = np.array([[40, 40, 90], [200, 60, 50], [90, 200, 110], [235, 230, 200]])


def pytest_addoption(parser):
    parser.addoption("--histories", type=int, default=8, help="How many random histories to try.")


def picture(seed, shape=(48, 64), colours=COLOURS, noise=6):
    """Blocks of noisy colour, dark to light, and each pixel's index into `colours`."""
    rng = np.random.default_rng(seed)
    coarse = rng.integers(len(colours), size=[-(-side // 8) for side in shape])
    truth = coarse[np.ix_(*(np.arange(side) // 8 for side in shape))]
    values = colours[truth] + rng.normal(0, noise, (*shape, colours.shape[1]))
    return values.round().clip(0, 255).astype(np.uint8), truth


def write_photos(folder, count=6, first=0):
    folder.mkdir(parents=True, exist_ok=True)
    for seed in range(first, first + count):
        Image.fromarray(picture(seed)[0]).save(folder / f"{seed}.png")
    return folder


@pytest.fixture
def photos(tmp_path):
    """A folder with 0.png to 5.png, made by `picture` with those seeds."""
    return write_photos(tmp_path / "photos")


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out.zarr"


@pytest.fixture(scope="session")
def client():
    """A real two-thread cluster on loopback, which is not Dask's default client."""
    loopback = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": "127.0.0.1:0"}
    options = {
        "processes": False,
        "threads_per_worker": 2,
        "scheduler_kwargs": {"dashboard": False},
    }
    with (
        LocalCluster(**loopback, **options) as cluster,
        Client(cluster, set_as_default=False) as made,
    ):
        yield made


def ebem(*arguments, **options):
    """Run the command in a process of its own."""
    command = [sys.executable, "-m", "ebem_dist", *map(str, arguments)]
    return subprocess.run(
        command, capture_output=True, text=True, timeout=240, check=False, **options
    )
