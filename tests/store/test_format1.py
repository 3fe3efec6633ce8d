"""Stores that release 0.1.0 wrote open whole, and take reruns."""

import os
import shutil

import numpy as np
import pytest
import zarr
from numpy.testing import assert_array_equal
from old_stores import MODES, copies, unpacked
from write_released import POINTS

from ebem_dist import EBEM, EbemError, label, open_store, segment, verify
from ebem_dist.store.folder import Folder


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    return unpacked("format1", tmp_path_factory)


def by_plain_zarr(location):
    """Each input's labels, read as that release's manual says."""
    root = zarr.open_group(location, mode="r")
    generation, found = root[root.attrs["ebem"]["current"]], {}
    for _, part in sorted(generation["manifest"].groups()):
        for record in part.attrs["records"]:
            group = generation[record["location"]]
            if "offset" in record:
                size = np.prod(record["shape"])
                values = group["labels"][record["offset"] :][:size].reshape(record["shape"])
            else:
                paths = {"images": "0", "overlays": "labels/segmentation/0", "tables": "labels"}
                values = group[paths[record["location"].split("/")[0]]][...]
            found[record["name"]] = values
    return found


@pytest.mark.parametrize("mode", MODES)
def test_a_store_opens_and_a_copy_of_an_input_gets_the_same_labels(
    released, tmp_path, client, mode
):
    out, inputs = copies(released, mode, tmp_path)
    expected, before = by_plain_zarr(out), open_store(out)
    assert before.names == list(expected)
    first, runs = before.names[0], before.runs
    assert before.model_of(first).n_components_ == len(before.fitted(first).numbers)
    assert verify(out).files == []
    assert zarr.open_group(out, mode="r").attrs["ebem"]["format"] == 1

    for (
        name
    ) in before.names:  # The archive keeps times to the second, and the store to the nanosecond.
        os.utime(inputs / name, ns=(0, int(before.record(name).fingerprint.split("-")[1])))
    shutil.copy(inputs / first, inputs / f"copy-{first}")
    after = (label if mode in POINTS else segment)(inputs, out, client=client)
    assert after.root.format == 2
    assert after.names == sorted([*expected, f"copy-{first}"])
    assert after.runs[:-1] == runs
    assert after.runs[-1]["counts"]["done"] == 1
    assert (after.legend(first), verify(out).files) == (before.legend(first), [])
    for store in (before, after):
        for name, labels in expected.items():
            assert_array_equal(store.labels(name)[...], labels)
    if mode not in ("per-image", "regions"):  # Those fit anew, and fits improve.
        assert_array_equal(after.labels(f"copy-{first}")[...], expected[first])


def test_the_settings_are_those_of_that_release(released):
    points, images = (
        open_store(released / f"{n}.zarr").settings for n in ("components", "trained")
    )
    assert (points.labelling.group, points.fitting.max_components) == ((), 256)
    assert (images.segmenting.features, images.fitting.max_components) == ("raw", 16)


def test_models_alone_open_and_apply(released, out, client):
    store = segment(released / "photos", out, model=released / "model-only.zarr", client=client)
    assert_array_equal(store.labels("0.png"), by_plain_zarr(released / "shared.zarr")["0.png"])
    model, rows = EBEM.load(released / "estimator.zarr"), np.load(released / "points/a.npy")
    assert len(set(model.predict(rows))) == model.n_components_ > 2


def test_an_old_model_takes_a_new_grouping_and_an_update(released, tmp_path, client):
    out = shutil.copytree(released / "shared.zarr", tmp_path / "out.zarr")
    inputs = shutil.copytree(released / "photos", tmp_path / "in")
    assert len(segment(inputs, out, client=client, group=2).legend()) == 2
    shutil.copy(inputs / "0.png", inputs / "copy.png")
    store = segment(inputs, out, client=client, update=True)
    assert np.mean(store.labels("copy.png")[...] == store.labels("0.png")[...]) > 0.99


def test_a_migration_that_is_interrupted_leaves_format_1(released, tmp_path, client, monkeypatch):
    out, write = (
        shutil.copytree(released / "grouped.zarr", tmp_path / "out.zarr"),
        Folder.write_group,
    )

    def until_the_root(folder, *arguments, **options):
        if folder.url == str(out):
            raise KeyboardInterrupt
        write(folder, *arguments, **options)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Folder, "write_group", until_the_root)
        segment(released / "photos", out, client=client)
    expected = by_plain_zarr(out)["0.png"]
    assert_array_equal(open_store(out).labels("0.png"), expected)
    assert_array_equal(segment(released / "photos", out, client=client).labels("0.png"), expected)


def test_a_missing_chunk_is_an_error_there_too(released, tmp_path):
    out = shutil.copytree(released / "shared.zarr", tmp_path / "out.zarr")
    (out / "g1/images/0.png/0/c.0.0").unlink()
    with pytest.raises(EbemError, match="is missing"):
        open_store(out).labels("0.png")[...]
    assert len(verify(out).files) == 1
