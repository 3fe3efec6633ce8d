"""Stores that release 0.2.0 wrote open whole, and take reruns."""

import shutil

import pytest
from numpy.testing import assert_array_equal
from old_stores import MODES, copies, unpacked
from write_released import POINTS

from ebem_dist import label, open_store, segment, verify


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    return unpacked("format2", tmp_path_factory)


@pytest.mark.parametrize("mode", MODES)
def test_a_copy_of_an_input_gets_the_stored_labels(released, tmp_path, client, mode):
    out, inputs = copies(released, mode, tmp_path)
    before = open_store(out)
    assert (before.names, verify(out).files) == (sorted(p.name for p in inputs.iterdir()), [])
    first = before.names[0]
    shutil.copy(inputs / first, inputs / f"copy-{first}")
    after = (label if mode in POINTS else segment)(inputs, out, client=client)
    assert after.names == sorted([*before.names, f"copy-{first}"])
    for name in (first, f"copy-{first}"):
        assert_array_equal(after.labels(name)[...], before.labels(first)[...])
