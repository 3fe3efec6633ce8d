"""TIFF layouts, colour spaces and dialects."""

import imagecodecs
import numpy as np
import pytest
import rasterio
import tifffile
from image_files import entry_for, load, load_entry, noise, validity, write_raster
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image, ImageOps

from ebem_dist.errors import InputError
from ebem_dist.sources.images.finding import find_images
from ebem_dist.sources.images.header import ReadOptions
from ebem_dist.sources.images.opening import open_image

LONG_ISLAND = rasterio.Affine(30, 0, 1_000_000, 0, -20, 200_000)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.tif"


@pytest.mark.parametrize("planar", [False, True])
@pytest.mark.parametrize(
    ("dtype", "options"),
    [
        ("uint8", {"tile": (256, 256)}),
        ("uint16", {"byteorder": ">"}),
        ("int16", {"rowsperstrip": 7, "compression": "lzw", "predictor": True, "byteorder": ">"}),
        ("float32", {"tile": (64, 32), "compression": "zstd", "predictor": True, "bigtiff": True}),
        ("float16", {}),
    ],
)
def test_layouts_give_the_same_pixels_without_padding(path, dtype, options, planar):
    stored = noise(300, 300, 5, dtype=dtype)
    data, config = (np.moveaxis(stored, -1, 0), "separate") if planar else (stored, "contig")
    tifffile.imwrite(path, data, photometric="minisblack", planarconfig=config, **options)
    header, pixels = load(path)
    assert (header.axes, header.photometric) == ("yx", "bands")
    assert_array_equal(pixels.values, stored)


@pytest.mark.parametrize("options", [{}, {"tile": (16, 16), "compression": "zlib"}])
def test_a_window_needs_only_its_own_bytes(path, options):
    stored = noise(32, 5000, dtype="uint32")
    tifffile.imwrite(path, stored, **options)
    path.write_bytes(path.read_bytes()[:-5000])
    with open_image(entry_for(path)) as image:
        window = (slice(3, 32), slice(10, 40))
        assert_array_equal(image.read(window).values[..., 0], stored[window])
        with pytest.raises(InputError, match="cut off"):
            image.read()


@pytest.mark.parametrize(("bits", "white", "gain"), [(2, 255, 85), (4, 255, 17), (12, 4095, 1)])
@pytest.mark.parametrize("photometric", ["minisblack", "miniswhite"])
def test_packed_samples(path, photometric, bits, white, gain):
    stored = noise(1, 9, 11, dtype="uint16" if bits > 8 else "uint8", top=2**bits - 1)
    write_raster(path, stored, nbits=bits, photometric=photometric)
    header, pixels = load(path)
    expected = stored[0] * gain
    assert header.white == white
    assert_array_equal(
        pixels.values[..., 0], white - expected if "white" in photometric else expected
    )


def test_cmyk_becomes_rgb(path):
    inks = noise(9, 11, 4)
    tifffile.imwrite(path, inks, photometric="separated")
    with Image.open(path) as image:
        assert_array_equal(load(path)[1].values, image.convert("RGB"))


def test_premultiplied_alpha_is_undone(path):
    stored = np.array([[[10, 20, 30, 51], [0, 0, 0, 0]]], np.uint8)
    tifffile.imwrite(path, stored, photometric="rgb", extrasamples=["assocalpha"])
    pixels = load(path)[1]
    assert pixels.values[0, 0].tolist() == [50, 100, 150]
    assert pixels.valid.tolist() == [[True, False]]


@pytest.mark.parametrize("orientation", range(2, 9))
def test_orientation_is_applied_to_windows_and_validity(path, orientation):
    stored = noise(40, 56, 4, top=3) - 1
    tifffile.imwrite(path, stored, tile=(16, 32), extratags=[(274, "H", 1, orientation)])
    reference = Image.fromarray(stored)
    reference.getexif()[274] = orientation
    expected = np.asarray(ImageOps.exif_transpose(reference))
    pixels = load(path)[1]
    assert_array_equal(pixels.values, expected[..., :3])
    assert_array_equal(pixels.valid, expected[..., 3] > 0)


@pytest.mark.parametrize("compression", [None, "zlib"])
@pytest.mark.parametrize("order", ["TZCYX", "CZTYX", "ZTCYX"])
def test_ome_axes_names_and_sizes(path, order, compression):
    volume = noise(2, 4, 9, 11, 3, dtype="uint16")
    sizes = {"PhysicalSizeX": 0.5, "PhysicalSizeY": 0.25, "PhysicalSizeZ": 2000}
    notes = {"axes": order, "PhysicalSizeZUnit": "nm", "Channel": {"Name": ["a", "b", "c"]}}
    stored = volume.transpose(["TZYXC".index(axis) for axis in order])
    tifffile.imwrite(
        path, stored, ome=True, photometric=1, compression=compression, metadata=notes | sizes
    )
    header, pixels = load(path)
    assert (header.axes, header.channel_names, header.unit) == ("tzyx", tuple("abc"), "micrometer")
    assert_allclose(header.spacing, (1, 2, 0.25, 0.5))
    assert_array_equal(pixels.values, volume)


@pytest.mark.parametrize("truncate", [False, True])
def test_an_imagej_lut_is_not_a_palette(path, truncate):
    stored, lut = noise(4, 9, 11), noise(3, 256, dtype="uint16")
    notes = {"axes": "ZYX", "unit": "micron", "spacing": 3}
    tifffile.imwrite(
        path,
        stored,
        imagej=True,
        colormap=lut,
        resolution=(2, 4),
        metadata=notes,
        truncate=truncate,
    )
    header, pixels = load(path)
    assert (header.axes, header.spacing, header.unit) == ("zyx", (3, 0.25, 0.5), "micrometer")
    assert_array_equal(pixels.values[..., 0], stored)


@pytest.mark.parametrize("metadata", [None, {}])
def test_appended_pages_are_a_stack_and_dpi_is_no_size(path, metadata):
    stored = noise(5, 9, 11)
    for page in stored:
        tifffile.imwrite(path, page, append=True, metadata=metadata, resolution=(300, 300))
    header, pixels = load(path)
    assert (header.axes, header.spacing) == ("zyx", None)
    assert_array_equal(pixels.values[..., 0], stored)


def test_a_file_of_an_ome_set_gives_only_its_own_plane(path):
    planes, paths = noise(2, 9, 11), [path, path.with_name("b.tif")]
    links = "".join(
        f'<TiffData FirstC="{c}" IFD="0" PlaneCount="1">'
        f'<UUID FileName="{file.name}">urn:uuid:{c}</UUID></TiffData>'
        for c, file in enumerate(paths)
    )
    for c, file in enumerate(paths):
        xml = (
            f'<?xml version="1.0"?><OME UUID="urn:uuid:{c}"><Image><Pixels Type="uint8" '
            'DimensionOrder="XYCZT" SizeX="11" SizeY="9" SizeC="2" SizeZ="1" SizeT="1">'
            f"{links}</Pixels></Image></OME>"
        )
        tifffile.imwrite(file, planes[c], description=xml, metadata=None)
    for file, plane in zip(paths, planes, strict=True):
        assert_array_equal(load(file)[1].values, plane[..., None])


def test_volumetric_tiles(path):
    stored = noise(20, 40, 40)
    tifffile.imwrite(path, stored, tile=(16, 16, 16), volumetric=True, compression="zlib")
    assert_array_equal(load(path)[1].values[..., 0], stored)


@pytest.mark.parametrize(
    "options",
    [{"compression": "zlib", "metadata": None}, {"imagej": True, "truncate": True}, {"ome": True}],
)
def test_a_cut_off_stack_is_not_a_shorter_stack(path, options):
    tifffile.imwrite(path, noise(10, 30, 30), **options)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(InputError, match="cut off"):
        load(path)


@pytest.mark.parametrize(("ome", "width"), [(True, 11), (False, 20)])
def test_each_unrelated_series_is_an_input(path, ome, width):
    stored = [noise(9, 11), noise(9, width, top=99)]
    with tifffile.TiffWriter(path, ome=ome) as writer:
        for values, name in zip(stored, ("left", "right"), strict=True):
            writer.write(values, metadata={"Name" if ome else "name": name})
    entries = find_images([str(path)], ReadOptions())
    assert [entry.name for entry in entries] == ["a.tif#left", "a.tif#right"]
    for entry, values in zip(entries, stored, strict=True):
        assert_array_equal(load_entry(entry)[1].values[..., 0], values)
    assert list(find_images([str(path)], ReadOptions(variable="right"))) == list(entries[1:])
    with pytest.raises(InputError, match="the scenes are left, right"):
        find_images([str(path)], ReadOptions(variable="middle"))


@pytest.mark.parametrize(
    ("data", "options", "cause"),
    [
        (noise(9, 11, dtype="complex64"), {}, "complex64"),
        (noise(9, 11, 3), {"photometric": "cielab"}, "CIELAB"),
        (noise(2, 9, 11), {"metadata": {"axes": "RYX"}}, "axes R"),
    ],
)
def test_unusable_tiffs_are_explained(path, data, options, cause):
    tifffile.imwrite(path, data, **options)
    with pytest.raises(InputError, match=cause):
        load(path)


def test_a_slide_is_its_finest_level(path):
    slide, title = noise(96, 128, 3), "Aperio Image Library v12\n"
    tiled = {"tile": (32, 32), "compression": "jpeg", "metadata": None}
    with tifffile.TiffWriter(path) as writer:
        writer.write(slide, description=f"{title}128x96|MPP = 0.25|Left = 1", **tiled)
        writer.write(slide[::8, ::8], description=title, metadata=None)
        writer.write(slide[::2, ::2], description=title, **tiled)
        writer.write(slide[:20, :20], description=f"{title}label", subfiletype=1, metadata=None)
        writer.write(slide[:20, :50], description=f"{title}macro", subfiletype=9, metadata=None)
    header, pixels = load(path)
    assert (header.tile, header.spacing, header.photometric) == ((32, 32), (0.25, 0.25), "rgb")
    assert_array_equal(pixels.values, tifffile.imread(path, key=0))


@pytest.mark.parametrize(
    ("options", "spacing"),
    [
        ({}, (20, 30)),
        ({"tags": {"AREA_OR_POINT": "Point"}, "geotiff_version": "1.1"}, (20, 30)),
        ({"transform": rasterio.Affine(3, 4, 500_000, 4, -3, 200)}, (5, 5)),
        ({"crs": "EPSG:2263", "transform": LONG_ISLAND}, (20 * 1200 / 3937, 30 * 1200 / 3937)),
    ],
)
def test_the_place_is_gdals_and_a_true_map_keeps_its_metres(path, options, spacing):
    write_raster(path, noise(1, 9, 11), **options)
    header = load(path)[0]
    assert header.spacing == pytest.approx(spacing)
    with rasterio.open(path) as file:
        assert header.georeference.crs == file.crs.to_string()
        assert_allclose(header.georeference.transform, file.transform[:6])


@pytest.mark.parametrize(
    ("dtype", "count", "options"),
    [
        ("uint8", 3, {"nodata": 0}),
        ("uint8", 3, {"mask": noise(40, 40) > 99}),
        ("uint8", 4, {"photometric": "rgb", "alpha": "yes"}),
        ("uint16", 1, {}),
        ("int16", 1, {"nodata": -9999, "tiled": True, "blockxsize": 16, "sparse_ok": True}),
        ("float32", 1, {"nodata": -3.4e38}),
        ("float32", 1, {"nodata": float(np.finfo("f4").min)}),
        ("float32", 1, {"nodata": np.nan}),
    ],
)
def test_validity_is_gdals_dataset_mask(path, dtype, count, options):
    bands = noise(count, 40, 40, dtype=dtype)
    bands[:, :, :18] = bands[0, 30, 30] = options.get("nodata", 0)
    write_raster(path, bands, **options)
    with rasterio.open(path) as file:
        assert_array_equal(validity(load(path)[1]), file.dataset_mask() > 0)


@pytest.mark.parametrize("dtype", ["int16", "float32"])
def test_a_missing_band_is_nan_and_only_all_of_them_void_a_pixel(path, dtype):
    bands = noise(3, 4, 4, dtype=dtype)
    bands[0, 0, 0], bands[1, 0, 1], bands[:, 0, 2] = -9999, -1, (-9999, -1, -9999)
    write_raster(path, bands, nodata=-9999)
    pixels = load(path, nodata=-1)[1]
    assert_array_equal(pixels.values, np.moveaxis(np.where(bands > 0, bands, np.nan), 0, -1))
    assert np.argwhere(~pixels.valid).tolist() == [[0, 2]]


def test_tiles_that_were_never_scanned_are_no_data(path):
    stored = noise(32, 32, 3)
    tiles = iter([stored[:16, :16], None, stored[16:, :16], stored[16:, 16:]])
    tifffile.imwrite(path, tiles, shape=stored.shape, dtype="u1", tile=(16, 16), compression="zlib")
    missing = ~load(path)[1].valid
    assert missing[:16, 16:].all()
    assert missing.sum() == 256


def test_aperio_jpeg_2000_in_full_chroma_becomes_rgb(path):
    rgb = noise(32, 32, 3)
    ycbcr = np.asarray(Image.fromarray(rgb).convert("YCbCr"))
    tile = imagecodecs.jpeg2k_encode(ycbcr, codecformat="j2k", mct=False, reversible=True)
    layout = {"shape": rgb.shape, "dtype": "u1", "tile": (32, 32), "photometric": "rgb"}
    tifffile.imwrite(path, iter([tile]), compression=33003, **layout)
    assert_allclose(load(path)[1].values.astype(int), rgb, atol=4)


@pytest.mark.parametrize(
    ("resolution", "unit", "expected"),
    [
        (20_000, "centimeter", ((0.5, 0.5), "micrometer")),
        (50_800, "inch", ((0.5, 0.5), "micrometer")),
        (50, "centimeter", ((0.2, 0.2), "millimeter")),
        (118.11, "centimeter", (None, None)),
        (1, "centimeter", (None, None)),
        (20_000, "none", (None, None)),
    ],
)
def test_resolution_tags_give_a_size_unless_they_are_for_printing(path, resolution, unit, expected):
    tifffile.imwrite(path, noise(9, 11), resolution=(resolution, resolution), resolutionunit=unit)
    header = load(path)[0]
    assert (header.spacing, header.unit) == expected


def test_an_overview_does_not_give_the_pixel_size(path):
    with tifffile.TiffWriter(path, ome=True) as writer:
        for name, side, size in (("overview", 8, 40.0), ("scan", 32, 0.5)):
            notes = {"Name": name, "PhysicalSizeX": size, "PhysicalSizeY": size}
            writer.write(noise(side, side), metadata=notes)
    header = load(path)[0]
    assert (header.shape, header.spacing) == ((32, 32), (0.5, 0.5))


def test_a_preview_reads_a_coarser_level(path):
    stored = noise(64, 64)
    with tifffile.TiffWriter(path) as writer:
        writer.write(stored, subifds=2, tile=(16, 16))
        for step in (2, 8):
            writer.write(stored[::step, ::step], subfiletype=1, tile=(16, 16))
    assert_array_equal(load(path, shrink=7)[1].values[..., 0], stored[::2, ::2])


@pytest.mark.parametrize("written", [{"imagej": True, "metadata": {"axes": "ZYX"}}, {}])
def test_the_user_says_what_the_planes_are(path, written):
    tifffile.imwrite(path, stored := noise(5, 9, 11), **written)
    assert load(path, axes="tyx")[0].axes == "tyx"
    assert_array_equal(load(path, axes="cyx")[1].values, stored.transpose(1, 2, 0))
    with pytest.raises(InputError, match="does not account for"):
        load(path, axes="yx")
