"""Stores that release 0.2.0 wrote open whole, and take reruns."""

import shutil
import tarfile
from pathlib import Path

import pytest
from numpy.testing import assert_array_equal
from write_released import IMAGES, POINTS

from ebem_dist import label, open_store, segment, verify


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    folder = tmp_path_factory.mktemp("format2")
    with tarfile.open(Path(__file__).with_name("format2.tar.xz")) as archive:
        archive.extractall(folder, filter="data")
    return folder


@pytest.mark.parametrize("mode", [*IMAGES, "applied", *POINTS])
def test_a_copy_of_an_input_gets_the_stored_labels(released, tmp_path, client, mode):
    out = shutil.copytree(released / f"{mode}.zarr", tmp_path / "out.zarr")
    inputs = shutil.copytree(released / ("points" if mode in POINTS else "photos"), tmp_path / "in")
    before = open_store(out)
    assert (before.names, verify(out).files) == (sorted(p.name for p in inputs.iterdir()), [])
    first = before.names[0]
    shutil.copy(inputs / first, inputs / f"copy-{first}")
    after = (label if mode in POINTS else segment)(inputs, out, client=client)
    assert after.names == sorted([*before.names, f"copy-{first}"])
    for name in (first, f"copy-{first}"):
        assert_array_equal(after.labels(name)[...], before.labels(first)[...])
