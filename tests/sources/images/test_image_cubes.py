"""NetCDF, HDF5, Zarr with CF's conventions, and NumPy's and MATLAB's files."""

import json
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import fsspec
import numpy as np
import pytest
import scipy.io
import zarr
from image_files import entry_for, load, noise
from numpy.testing import assert_allclose, assert_array_equal

from ebem_dist.errors import InputError
from ebem_dist.sources.images.arrays import guess_axes
from ebem_dist.sources.images.finding import find_images
from ebem_dist.sources.images.header import ReadOptions
from ebem_dist.sources.listing.entry import unchanged

WRITERS = {
    "classic.nc": lambda data, path, **how: data.to_netcdf(path, engine="scipy", **how),
    "hdf5.nc": lambda data, path, **how: data.to_netcdf(path, engine="h5netcdf", **how),
    "two.zarr": lambda data, path, **how: data.to_zarr(path, zarr_format=2, **how),
    "three.zarr": lambda data, path, **how: data.to_zarr(path, consolidated=False, **how),
}


@pytest.fixture
def cube():
    xr = pytest.importorskip("xarray")
    values = noise(2, 3, 9, 11, dtype="float32") / 4
    values[0, :, 4, 4] = values[:, 1, 5, 5] = np.nan
    times = np.array(["2020-01", "2020-02", "2020-03"], "datetime64[ns]")
    coords = {"time": times, "lat": 50 - np.arange(9) / 4, "lon": 10 + np.arange(11) / 2}
    return xr.Dataset({n: (list(coords), v) for n, v in zip("ab", values, strict=True)}, coords)


@pytest.mark.parametrize("name", WRITERS)
def test_a_packed_cube_is_read_as_xarray_reads_it(tmp_path, cube, name):
    packing = {"dtype": "int16", "scale_factor": 0.25, "_FillValue": -9999}
    WRITERS[name](cube, tmp_path / name, encoding={"a": packing})
    assert entry_for(tmp_path).name == name
    header, pixels = load(tmp_path)
    assert (header.axes, header.channel_names) == ("tyx", ("a", "b"))
    assert (header.georeference.crs, header.georeference.transform) == (
        "EPSG:4326",
        (0.5, 0, 9.75, 0, -0.25, 50.125),
    )
    assert "--variable" in header.remark
    assert_array_equal(pixels.values, np.stack([cube.a, cube.b], -1))
    assert np.argwhere(~pixels.valid).tolist() == [[1, 5, 5]]
    assert_array_equal(load(tmp_path, variable="b")[1].values[..., 0], cube.b)
    json.dumps(header.notes, allow_nan=False)


def test_time_as_features_in_any_order_of_dimensions(tmp_path, cube):
    cube.transpose("lon", "time", "lat").to_netcdf(tmp_path / "a.nc", engine="h5netcdf")
    header, pixels = load(tmp_path, variable="b", time_as_features=True)
    assert (header.axes, header.channel_names, len(header.spacing)) == ("yx", ("t1", "t2", "t3"), 2)
    assert_array_equal(pixels.values, cube.b.transpose("lat", "lon", "time"))
    assert pixels.valid is None


def test_variables_that_do_not_belong_together_must_be_picked(tmp_path, cube):
    cube.assign(height=cube.a[0].drop_vars("time")).to_netcdf(tmp_path / "a.nc", engine="scipy")
    with pytest.raises(InputError, match=r"several arrays; pick one of .*height.* with --variable"):
        load(tmp_path)
    with pytest.raises(InputError, match="no array named c"):
        load(tmp_path, variable="c")
    with pytest.raises(InputError, match="no time axis"):
        load(tmp_path, variable="height", time_as_features=True)


def test_an_array_of_a_cube_keeps_its_place(tmp_path, cube):
    cube.to_zarr(tmp_path / "a.zarr", zarr_format=2)
    header = load(tmp_path / "a.zarr/b")[0]
    assert (header.channels, header.georeference.crs) == (1, "EPSG:4326")


def test_plain_hdf5_in_groups(tmp_path):
    h5py, stored = pytest.importorskip("h5py"), noise(6, 20, 30)
    pytest.importorskip("xarray")
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["scan/raw"], file["scan/labels"], file["title"] = stored, stored // 9, "text"
        file["table"] = np.zeros(3, [("a", "i4"), ("b", "f4")])
    with pytest.raises(InputError, match="scan/labels, scan/raw"):
        load(tmp_path)
    assert_array_equal(load(tmp_path, variable="/scan/raw")[1].values[..., 0], stored)


@pytest.mark.parametrize(
    "declared",
    [{"attributes": {"_FillValue": -9}}, {"attributes": {"missing_value": -9}}, {"fill_value": -9}],
)
def test_no_data_of_a_plain_zarr_array(tmp_path, declared):
    stored = noise(9, 11, dtype="int16")
    stored[:3] = -9
    zarr.create_array(tmp_path / "a.zarr", data=stored, **declared)
    assert_array_equal(load(tmp_path)[1].valid, stored > 0)


@pytest.mark.parametrize(
    ("shape", "axes"),
    [
        ((145, 145, 200), "yxc"),
        ((512, 217, 204), "yxc"),
        ((480, 640, 3), "yxc"),
        ((3, 480, 640), "cyx"),
        ((50, 480, 640), "zyx"),
        ((300, 256, 256), "zyx"),
        ((10, 2, 64, 64), "tcyx"),
    ],
)
def test_guesses_for_unnamed_axes(shape, axes):
    assert guess_axes(shape) == axes


@pytest.mark.parametrize("order", "CF")
def test_npy_reports_its_guess_and_takes_the_users_axes(tmp_path, order):
    stored = np.asarray(noise(9, 9, 20, dtype=">u2"), order=order)
    np.save(tmp_path / "a.npy", stored)
    header, pixels = load(tmp_path)
    assert "rows, columns, channels" in header.remark
    assert_array_equal(pixels.values, stored)
    header, pixels = load(tmp_path, axes="yxz")
    assert (header.axes, header.remark) == ("zyx", None)
    assert_array_equal(pixels.values[..., 0], stored.transpose(2, 0, 1))
    with pytest.raises(InputError, match="not clearly an image"):
        load(tmp_path, axes="yx")


def test_a_stack_of_dates_serves_as_features(tmp_path):
    stored = noise(7, 9, 11, 1, dtype="float32")
    np.save(tmp_path / "a.npy", stored)
    assert_array_equal(
        load(tmp_path, time_as_features=True)[1].values, stored[..., 0].transpose(1, 2, 0)
    )


def test_a_pickle_is_never_loaded(tmp_path):
    np.save(tmp_path / "a.npy", np.array([[{}, {}]] * 2, object))
    with pytest.raises(InputError, match="Python objects"):
        load(tmp_path)


@pytest.mark.parametrize("version", [5, 7.3])
def test_matlab_arrays_are_rows_columns_and_bands(tmp_path, version):
    stored, path = noise(9, 11, 6, dtype="uint16"), tmp_path / "a.mat"
    arrays = {"cube": stored, "wavelengths": stored[0, :1]}
    if version == 5:
        scipy.io.savemat(path, arrays | {"title": "text"})
    else:
        with pytest.importorskip("h5py").File(path, "w", userblock_size=512) as file:
            for name, values in arrays.items():
                file.create_dataset(name, data=values.T).attrs["MATLAB_class"] = np.bytes_("uint16")
        with path.open("r+b") as file:
            file.write(b"MATLAB 7.3 MAT-file")
    assert_array_equal(load(path)[1].values, stored)


@pytest.mark.parametrize("name", ["classic.nc", "hdf5.nc", "a.npy"])
def test_cubes_are_read_from_urls(tmp_path, cube, name):
    WRITERS.get(name, lambda data, path: np.save(path, data.b))(
        cube[["b"]].isel(time=0), tmp_path / name
    )
    url = f"memory://{tmp_path.name}/{name}"
    fsspec.filesystem("memory").pipe(url, (tmp_path / name).read_bytes())
    assert_array_equal(load(url)[1].values[..., 0], cube.b[0])


def write_ome(path, stored, unit="micrometer", name=""):
    axes = [{"name": axis, "type": "space"} | ({"unit": unit} if unit else {}) for axis in "yx"]
    steps = [{"type": "scale", "scale": [2, 3]}, {"type": "translation", "translation": [50, 60]}]
    pyramid = {
        "name": name,
        "axes": axes,
        "datasets": [{"path": "0", "coordinateTransformations": steps}],
    }
    pyramid["coordinateTransformations"] = [{"type": "scale", "scale": [0.5, 0.5]}]
    group = zarr.create_group(path, zarr_format=2, attributes={"multiscales": [pyramid]})
    group.create_array("0", data=stored)


@pytest.mark.parametrize("unit", ["micrometer", None])
def test_ome_zarr_keeps_its_translation(tmp_path, unit):
    write_ome(tmp_path / "a.zarr", noise(9, 11), unit)
    header = load(tmp_path)[0]
    assert (header.spacing if unit else header.scale, header.unit) == ((1, 1.5), unit)
    assert_allclose(header.translation, (25, 30))


def test_a_slides_label_photographs_are_no_inputs(tmp_path):
    zarr.create_group(tmp_path / "s.zarr", zarr_format=2, attributes={"bioformats2raw.layout": 3})
    for number, name in enumerate(["", "label image", "macro image"]):
        write_ome(tmp_path / f"s.zarr/{number}", noise(9, 11), name=name)
    assert entry_for(tmp_path).name == "s.zarr/0"


def test_ome_zarr_over_plain_http(tmp_path):
    pytest.importorskip("aiohttp")
    write_ome(tmp_path / "a.zarr", stored := noise(9, 11))
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/a.zarr"
        try:
            entry = entry_for(url)
            assert (entry.name, unchanged(entry)) == ("a.zarr", True)
            assert_array_equal(load(url)[1].values[..., 0], stored)
        finally:
            server.shutdown()


def test_values_outside_the_valid_range_are_no_data(tmp_path, cube):
    cube.a.attrs["valid_range"] = np.array([100, 900], "int16")
    packing = {"dtype": "int16", "scale_factor": 0.25, "_FillValue": -9999}
    cube.to_netcdf(tmp_path / "a.nc", engine="scipy", encoding={"a": packing})
    assert_array_equal(load(tmp_path, variable="a")[1].valid, (cube.a >= 25) & (cube.a <= 225))


def test_variable_picks_from_a_plain_group_and_is_never_ignored(tmp_path):
    group = zarr.create_group(tmp_path / "a.zarr")
    for name in ("raw", "labels"):
        group.create_array(name, data=noise(9, 11))
    np.save(tmp_path / "b.npy", noise(9, 11))
    [entry] = find_images([str(tmp_path / "a.zarr")], ReadOptions(variable="raw"))
    assert entry.name == "a.zarr/raw"
    with pytest.raises(InputError, match="holds one image"):
        find_images([str(tmp_path / "b.npy")], ReadOptions(variable="raw"))


def test_a_small_netcdf_file_cannot_claim_to_be_enormous(tmp_path, cube):
    with pytest.importorskip("h5netcdf").File(tmp_path / "a.nc", "w") as file:
        file.dimensions = {"y": 10**10, "x": 10**10}
        for name, dimensions in (("y", ("y",)), ("v", ("y", "x"))):
            file.create_variable(name, dimensions, "u1", chunks=(64,) * len(dimensions))
    with pytest.raises(InputError, match="the limit is"):
        load(tmp_path)
