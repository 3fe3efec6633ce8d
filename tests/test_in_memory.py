"""Arrays and frames give the labels of the same data in files, and never another's."""

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import zarr
from conftest import picture
from naive import blobs
from numpy.testing import assert_array_equal

from ebem_dist import in_memory, label, segment
from ebem_dist.errors import InputError
from ebem_dist.in_memory import stage

X, TRUTH = blobs(0, 600, [[0, 0], [0, 11], [12, 0]])
FRAME = pd.DataFrame(X, columns=["x", "y"])
PIXELS, REGIONS = picture(0)


def test_a_copy_is_named_by_its_contents_and_written_once(out, monkeypatch):
    monkeypatch.setattr(in_memory, "_CHUNK_BYTES", 1000)
    [path] = stage(X, str(out), images=False)
    written = {file: file.stat().st_mtime_ns for file in out.rglob("*.json")}
    same = [np.asfortranarray(X), da.from_array(X, (70, 1)), X.astype(">f8")]
    assert stage(same, str(out), images=False) == [path] * 3
    assert written == {file: file.stat().st_mtime_ns for file in out.rglob("*.json")}
    assert_array_equal(zarr.open_array(path), X)
    changed = X.copy()
    changed[-1, -1] += 1e-9
    others = [changed, X.reshape(-1, 4), X.view("i8"), np.ma.masked_less(X, 0), FRAME, FRAME[1:]]
    assert len({path, *stage(others, str(out), images=False)}) == 7


def test_a_copy_that_was_cut_short_is_made_again(out):
    [path] = stage(X, str(out), images=False)
    zarr.create_array(path, shape=X.shape, dtype=X.dtype, overwrite=True)
    assert_array_equal(zarr.open_array(*stage(X, str(out), images=False)), X)


def test_paths_pass_through_in_any_container(out):
    for paths in (["a", "b"], np.array(["a", "b"]), pd.Series(["a", "b"]), iter("ab")):
        assert stage(paths, str(out), images=True) == ["a", "b"]
    assert not out.exists()


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (X.tolist(), "is a list"),
        (X.astype(str), "ndarray of <U"),
        ({"x": X}, "is a dict"),
        (X[:0], "shape"),
        (FRAME[:0], "no rows"),
        (FRAME[["x", "x"]], "Two columns"),
    ],
)
def test_unusable_data_are_refused_and_leave_nothing(out, data, message):
    with pytest.raises(InputError, match=message):
        stage(data, str(out), images=False)
    assert not any(path.is_file() for path in out.rglob("*"))


@pytest.mark.parametrize(
    "data",
    [X, FRAME.assign(note=[1, "a"] * 300), dd.from_pandas(FRAME, 3), pa.table(FRAME)],
    ids=["array", "pandas", "dask", "arrow"],
)
def test_label_takes_arrays_and_frames(out, client, data):
    assert_array_equal(label(data, out, client=client, k=3).labels(), TRUTH + 1)


def test_labels_are_those_of_the_frames_given_in_their_order(out, client):
    parts = [FRAME[:300], FRAME[300:]]
    assert_array_equal(label(parts, out, client=client, k=3).labels(), TRUTH + 1)
    again = label(parts[::-1], out, client=client)
    assert_array_equal(again.labels(), np.roll(TRUTH + 1, 300))
    assert again.runs[-1]["counts"]["unchanged"] == 2
    assert_array_equal(label(FRAME[::-1], out, client=client).labels(), TRUTH[::-1] + 1)


def test_points_come_back_along_their_coordinate(out, client):
    xr = pytest.importorskip("xarray")
    coordinates = {"time": pd.date_range("2024", periods=600), "gas": ["co2", "ch4"]}
    data = xr.DataArray(X, coordinates).chunk(time=250)
    store = label(data, out, client=client, k=3)
    assert store.fitted().names == ("co2", "ch4")
    xr.testing.assert_equal(store.to_xarray(), xr.DataArray(TRUTH + 1, {"time": data.time}))


def test_segment_takes_masked_and_dask_arrays(out, client):
    masked = np.ma.masked_array(PIXELS)
    masked[:4] = np.ma.masked
    labels = segment(masked, out, client=client).labels()[...]
    assert not labels[:4].any()
    assert_array_equal(labels[4:], REGIONS[4:] + 1)
    lazy = da.from_array(PIXELS, 20).astype("f4")
    assert_array_equal(segment(lazy, out, client=client).labels()[...], REGIONS + 1)


def test_an_image_comes_back_with_its_coordinates(out, client):
    xr = pytest.importorskip("xarray")
    height, width = REGIONS.shape
    coordinates = {"lat": np.linspace(50, 49, height), "lon": np.linspace(7, 8, width)}
    data = xr.DataArray(PIXELS, coordinates | {"band": ["red", "green", "blue"]}, name="radiance")
    store = segment(data.transpose("band", ...).chunk(lat=16), out, client=client)
    xr.testing.assert_equal(store.to_xarray(), xr.DataArray(REGIONS + 1, coordinates))


def test_each_dataset_is_one_input_even_without_coordinates(out, client):
    xr = pytest.importorskip("xarray")
    for step in (1, -1):
        layers = {"rgb": (("y", "x", "band"), PIXELS[::step]), "other": (("y", "x"), 0 * REGIONS)}
        store = segment(xr.Dataset(layers), out, client=client, variable="rgb")
        assert_array_equal(store.labels()[...], REGIONS[::step] + 1)
