"""Labels go back into their input's own format, and lie on that input."""

import numpy as np
import pytest
import rasterio
import tifffile
import zarr
from conftest import picture
from image_files import OBLIQUE, UTM, write_dicom, write_raster
from numpy.testing import assert_allclose, assert_array_equal
from rasterio.control import GroundControlPoint
from rasterio.rpc import RPC

from ebem_dist import export, segment, write_report

GREYS = np.array([[40], [200]])


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "in").mkdir()
    return tmp_path / "in"


@pytest.fixture
def run(folder, out, client):
    return lambda **settings: segment(folder, out, client=client, k=2, **settings)


def test_a_large_map_is_cloud_optimised_with_unblended_overviews(folder, run, tmp_path):
    image, truth = picture(0, (600, 700), GREYS)
    crs = rasterio.CRS.from_wkt(
        rasterio.CRS.from_proj4("+proj=tmerc +lon_0=9 +x_0=500000")
        .to_wkt()
        .replace("unknown", "Gauß-Krüger", 1)
    )
    write_raster(folder / "a.tif", image.transpose(2, 0, 1), crs=crs)
    store = run()
    [path] = export(store, tmp_path / "maps", "tiff")
    assert sorted(one.name for one in path.parent.iterdir()) == [".ebem-written", path.name]
    with rasterio.open(path) as file:
        assert (file.tags(ns="IMAGE_STRUCTURE")["LAYOUT"], file.overviews(1)) == ("COG", [2])
        assert (file.crs, file.transform) == (crs, UTM)
        assert_array_equal(file.read(1), truth + 1)
        assert_array_equal(file.read(1, out_shape=(300, 350)), truth[::2, ::2] + 1)
        assert bytes(file.colormap(1)[2][:3]).hex() == store.legend()[1].colour[1:]
    pytest.importorskip("xarray")
    with rasterio.open(export(store, tmp_path / "maps", "netcdf")[0]) as file:
        assert (file.crs, file.transform) == (crs, UTM)
        assert_array_equal(file.read(1), truth + 1)


def test_control_points_are_kept(folder, run, tmp_path):
    points = [
        GroundControlPoint(y, x, 10 + x / 100 + y / 500, 50 - y / 100, 0)
        for y in (0, 48)
        for x in (0, 64)
    ]
    write_raster(
        folder / "a.tif",
        picture(0, colours=GREYS)[0].transpose(2, 0, 1),
        crs="EPSG:4326",
        transform=None,
        gcps=points,
    )
    with rasterio.open(export(run(), tmp_path / "maps", "tiff")[0]) as file:
        kept, crs = file.gcps
    assert crs == "EPSG:4326"
    assert [(p.row, p.col, p.x, p.y) for p in kept] == [(p.row, p.col, p.x, p.y) for p in points]


def test_areas_are_those_on_the_ground(folder, run):
    poles = abs(np.arange(-89.5, 90)) > 30
    values = np.broadcast_to(np.where(poles, 200, 40).astype("u1")[:, None], (1, 180, 360))
    write_raster(
        folder / "a.tif", values, crs="EPSG:4326", transform=rasterio.Affine(1, 0, -180, 0, -1, 90)
    )
    table = run().table
    assert list(table.pixels) == [60 * 360, 120 * 360]
    assert_allclose(table.area, 510.066e12 / 2, rtol=0.005)


@pytest.mark.parametrize("time", ["frames", "features"])
def test_netcdf_has_the_coordinates_of_its_input(folder, run, tmp_path, time):
    xr = pytest.importorskip("xarray")
    image, truth = picture(0, (3, 32, 24), GREYS)
    days = np.array(["2020-01-01", "2020-02-01", "2020-02-09"], "datetime64[ns]")
    coords = {
        "time": days,
        "lon": np.float32(0.1) * np.arange(24, dtype="f4"),
        "lat": np.arange(32.0) ** 1.1,
    }
    source = xr.DataArray(image[..., 0], coords, ("time", "lat", "lon"), "v").transpose(*coords)
    source.to_netcdf(folder / "a.nc", engine="h5netcdf")
    with xr.open_dataset(export(run(time=time), tmp_path / "cubes", "netcdf")[0]) as result:
        expected = source.copy(data=truth.transpose(0, 2, 1) + 1)
        xr.testing.assert_equal(
            result.labels, expected if time == "frames" else expected.isel(time=0, drop=True)
        )
        assert len(result.labels.flag_meanings.split()) == len(result.labels.flag_values) == 3


@pytest.mark.parametrize("extra_axes", [(), (1,)])
def test_nifti_has_the_shape_and_affine_of_its_input(folder, run, tmp_path, extra_axes):
    nibabel = pytest.importorskip("nibabel")
    image, truth = picture(0, (24, 16, 20), GREYS)
    nibabel.Nifti1Image(image.reshape(truth.shape + extra_axes), OBLIQUE).to_filename(
        folder / "a.nii.gz"
    )
    result = nibabel.load(export(run(), tmp_path / "volumes", "nifti")[0])
    assert_array_equal(result.affine, nibabel.load(folder / "a.nii.gz").affine)
    assert_array_equal(result.dataobj, truth.reshape(truth.shape + extra_axes) + 1)


def test_dicom_becomes_nifti_and_leaves_the_patient_out(folder, run, tmp_path, out):
    nibabel = pytest.importorskip("nibabel")
    image, truth = picture(0, (4, 24, 32), GREYS)
    write_dicom(folder, image[..., 0].astype("int16"))
    store = run()
    result = nibabel.load(export(store, tmp_path / "volumes", "nifti")[0])
    assert_array_equal(result.dataobj, truth.T + 1)
    assert_allclose(result.affine @ (4, 2, 2, 1), (-11, -21, 35, 1))
    write_report(store, tmp_path / "report.html")
    written = [tmp_path / "report.html", *filter(lambda path: path.is_file(), out.rglob("*"))]
    assert not [
        path for path in written if b"Doe^" in (data := path.read_bytes()) or b"Jane Doe" in data
    ]


def test_ome_zarr_labels_lie_on_their_source(folder, run, tmp_path):
    shift = {"type": "translation", "translation": [52.0, 60.0]}
    steps = [{"type": "scale", "scale": [0.5, 0.25]}, shift]
    axes = [{"name": name, "type": "space", "unit": "centimeter"} for name in "yx"]
    pyramid = {"axes": axes, "datasets": [{"path": "0", "coordinateTransformations": steps}]}
    group = zarr.create_group(folder / "a.zarr", attributes={"ome": {"multiscales": [pyramid]}})
    group.create_array("0", data=picture(0, colours=GREYS)[0][..., 0])
    store = run()
    [own] = zarr.open_group(store.location("a.zarr"), mode="r").attrs["ome"]["multiscales"]
    assert (own["axes"], own["datasets"][0]["coordinateTransformations"]) == (axes, steps)
    with tifffile.TiffFile(export(store, tmp_path / "labels", "tiff")[0]) as file:
        assert 'PhysicalSizeX="0.25" PhysicalSizeXUnit="cm"' in file.ome_metadata


def test_rpcs_are_kept(folder, run, tmp_path):
    terms = {
        f"{side}_{part}_coeff": [1.0] + [0.0] * 19
        for side in ("line", "samp")
        for part in ("num", "den")
    }
    sizes = {
        f"{name}_{part}": 2.0
        for name in ("height", "lat", "long", "line", "samp")
        for part in ("off", "scale")
    }
    image = picture(0, colours=GREYS)[0].transpose(2, 0, 1)
    write_raster(folder / "a.tif", image, crs=None, transform=None, rpcs=RPC(**terms, **sizes))
    with (
        rasterio.open(export(run(), tmp_path / "maps", "tiff")[0]) as own,
        rasterio.open(folder / "a.tif") as source,
    ):
        assert own.rpcs.to_dict() == source.rpcs.to_dict()
