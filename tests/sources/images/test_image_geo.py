"""Rasters on a map: no data, scale, sidecars, true areas, and GDAL's other formats."""

import fsspec
import numpy as np
import pytest
import rasterio
import rasterio.shutil
import tifffile
from image_files import UTM, entry_for, load, noise, write_raster
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from ebem_dist.errors import InputError
from ebem_dist.sources.images.geo import ground_areas, stored_georeference
from ebem_dist.sources.listing.entry import unchanged
from ebem_dist.windows import whole

NODATA_XML = (
    '<PAMDataset><PAMRasterBand band="1"><NoDataValue>{}</NoDataValue></PAMRasterBand></PAMDataset>'
)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.tif"


def test_a_sidecar_marks_no_data_and_belongs_to_the_fingerprint(tmp_path, path):
    stored = noise(9, 11, dtype="int16", top=3)
    tifffile.imwrite(path, stored)
    bare = entry_for(tmp_path)
    (tmp_path / "a.tif.aux.xml").write_text(NODATA_XML.format(2))
    entry = entry_for(tmp_path)
    assert entry == entry_for(path)
    assert entry.fingerprint != bare.fingerprint
    assert_array_equal(load(path)[1].valid, stored != 2)
    assert unchanged(entry)
    (tmp_path / "a.tif.aux.xml").write_text(NODATA_XML.format(-3))
    assert not unchanged(entry)


def test_an_external_mask(path):
    mask = noise(9, 11) > 99
    with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=False):
        write_raster(path, noise(3, 9, 11), mask=mask)
    assert path.with_name("a.tif.msk").exists()
    assert_array_equal(load(path)[1].valid, mask)


@pytest.mark.parametrize(
    ("name", "world"), [("a.png", "a.pgw"), ("A.JPG", "A.JGW"), ("a.tif", "a.tfw")]
)
def test_a_world_file_places_a_picture(tmp_path, name, world):
    Image.fromarray(noise(9, 11, 3)).save(tmp_path / name)
    (tmp_path / world).write_text("2\n0\n0\n-2\n101\n49\n")
    assert load(tmp_path)[0].georeference.transform == (2, 0, 100, 0, -2, 50)


def test_scale_and_offset_come_after_no_data(path):
    stored = noise(2, 9, 11, dtype="uint16", top=9)
    write_raster(path, stored, nodata=1)
    with rasterio.open(path, "r+") as file:
        file.scales, file.offsets = (0.5, 2), (-10, 0)
    header, pixels = load(path, nodata=9)
    expected = np.moveaxis(np.where((stored == 1) | (stored == 9), np.nan, stored), 0, -1)
    assert header.white is None
    assert_array_equal(pixels.values, expected * (0.5, 2) + (-10, 0))


@pytest.mark.parametrize("placed", [True, False])
def test_a_band_tagged_as_alpha_is_data_when_asked_for(path, placed):
    stored = noise(9, 11, 4, top=3) - 1
    tags = [(33550, "d", 3, (10, 10, 0)), (33922, "d", 6, (0, 0, 0, 5, 4, 0))] if placed else []
    tifffile.imwrite(path, stored, photometric="rgb", extrasamples=[2], extratags=tags)
    assert_array_equal(load(path)[1].valid, stored[..., 3] > 0)
    pixels = load(path, channels=("1", "4"))[1]
    assert pixels.valid is None
    assert_array_equal(pixels.values, stored)


def test_lerc_keeps_its_mask_and_its_alpha(tmp_path):
    floats, colours = noise(1, 20, 30, dtype="float32"), noise(4, 20, 30)
    floats[:, :5], colours[3] = np.nan, np.where(np.arange(30) < 9, 0, 255)
    write_raster(tmp_path / "f.tif", floats, compress="lerc")
    write_raster(tmp_path / "c.tif", colours, compress="lerc", photometric="rgb", alpha="yes")
    assert_array_equal(load(tmp_path / "f.tif")[1].valid, np.isfinite(floats[0]))
    pixels = load(tmp_path / "c.tif")[1]
    assert_array_equal(pixels.valid, colours[3] > 0)
    assert_array_equal(pixels.values[:, 9:], np.moveaxis(colours[:3, :, 9:], 0, -1))


def test_band_descriptions_are_names_even_in_three_bytes(path):
    write_raster(path, noise(3, 9, 11))
    with rasterio.open(path, "r+") as file:
        file.descriptions = ("nir", "red", "green")
    header = load(path)[0]
    assert (header.channel_names, header.photometric) == (("nir", "red", "green"), "bands")


def test_a_palette_with_no_data(path):
    indices = noise(1, 9, 11, top=3)
    write_raster(path, indices, nodata=2)
    with rasterio.open(path, "r+") as file:
        file.write_colormap(1, {1: (9, 8, 7), 2: (1, 2, 3), 3: (2, 2, 2)})
    header, pixels = load(path)
    assert (header.photometric, header.georeference.crs) == ("rgb", "EPSG:32618")
    assert_array_equal(pixels.valid, indices[0] != 2)
    assert_array_equal(load(path, as_data=True)[1].values[..., 0], indices[0])


@pytest.mark.parametrize(
    ("driver", "name", "given", "options"),
    [
        ("JP2OpenJPEG", "b.jp2", "", {"reversible": "yes", "quality": 100}),
        ("ENVI", "b.img", "", {"interleave": "bil"}),
        ("ENVI", "b.img", "b.img", {}),
        ("ENVI", "b", "b.hdr", {}),
        ("ENVI", "b.cube", "b.cube", {}),
        ("HFA", "b.img", "", {}),
        ("VRT", "b.vrt", "", {}),
    ],
)
def test_other_formats_of_gdal(tmp_path, path, driver, name, given, options):
    stored, folder = noise(5, 20, 30, dtype="uint16"), tmp_path / "in"
    write_raster(path, stored)
    folder.mkdir()
    rasterio.shutil.copy(path, folder / name, driver=driver, **options)
    header, pixels = load(folder / given)
    assert (header.georeference.transform, header.spacing) == (UTM[:6], (20, 30))
    assert_array_equal(pixels.values, np.moveaxis(stored, 0, -1))


def test_a_vrt_changes_with_its_source(tmp_path, path):
    write_raster(path, noise(1, 9, 11))
    rasterio.shutil.copy(path, tmp_path / "b.vrt", driver="VRT")
    entry = entry_for(tmp_path / "b.vrt")
    write_raster(path, noise(1, 9, 11, top=9), compress="lzw")
    assert not unchanged(entry)


@pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("name", ["a.tif", "b.vrt", "c.hdr"])
def test_rasters_and_their_sidecars_are_read_from_urls(tmp_path, path, name):
    stored = noise(1, 9, 11, dtype="int16", top=3)
    write_raster(path, stored)
    (tmp_path / "a.tif.aux.xml").write_text(NODATA_XML.format(2))
    rasterio.shutil.copy(path, tmp_path / "b.vrt", driver="VRT")
    rasterio.shutil.copy(path, tmp_path / "c.img", driver="ENVI")
    root = f"memory://{tmp_path.name}"
    fsspec.filesystem("memory").pipe(
        {f"{root}/{p.name}": p.read_bytes() for p in tmp_path.iterdir()}
    )
    pixels = load(f"{root}/{name}")[1]
    assert_array_equal(pixels.values[..., 0], stored[0])
    assert_array_equal(pixels.valid, stored[0] != 2)


@pytest.mark.parametrize("crs", ["EPSG:3857", "EPSG:3395"])
def test_mercator_metres_are_halved_at_sixty_north(path, crs):
    [x], [y] = rasterio.warp.transform("EPSG:4326", crs, [10], [60])
    write_raster(path, noise(1, 9, 11), crs=crs, transform=rasterio.Affine(20, 0, x, 0, -20, y))
    header = load(path)[0]
    assert header.georeference.equal_areas
    assert_allclose(header.spacing, (10, 10), rtol=0.005)


def test_a_global_grid_of_degrees_covers_the_earth(path):
    transform = rasterio.Affine(1, 0, -180, 0, -1, 90)
    write_raster(path, noise(1, 180, 360), crs="EPSG:4326", transform=transform)
    header = load(path)[0]
    areas = ground_areas(header, whole(header.shape))
    assert not header.georeference.equal_areas
    assert areas.sum() == pytest.approx(510.066e12, rel=1e-3)
    assert areas[29:31].mean() / areas[90].mean() == pytest.approx(0.5, rel=0.02)


def test_a_system_that_format_1_kept_only_as_tags(path):
    crs = rasterio.CRS.from_string("+proj=laea +lat_0=52 +lon_0=11 +ellps=GRS80")
    write_raster(path, noise(1, 9, 11), crs=crs)
    with tifffile.TiffFile(path) as tiff:
        tags = [
            [t.code, int(t.dtype), t.count, t.value]
            for t in tiff.pages.first.tags
            if t.code > 33000
        ]
    place = stored_georeference(
        {"georeference": {"crs": None, "transform": list(UTM[:6]), "tags": tags}}
    )
    assert (rasterio.CRS.from_wkt(place.crs), place.transform) == (crs, UTM[:6])


def test_an_envi_header_alone_is_explained(tmp_path):
    (tmp_path / "a.hdr").write_text("ENVI\nsamples = 3\n")
    with pytest.raises(InputError, match="no data file beside it"):
        load(tmp_path)


def test_a_cut_off_envi_file_is_not_filled_with_zeros(tmp_path, path):
    write_raster(path, noise(3, 9, 11))
    rasterio.shutil.copy(path, data := tmp_path / "b.img", driver="ENVI")
    data.write_bytes(data.read_bytes()[:-5])
    with pytest.raises(InputError, match="cut off"):
        load(data)
