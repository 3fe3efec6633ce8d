"""Zarr images, and images made of several files."""

import numpy as np
import pytest
import tifffile
import zarr
from image_files import entry_for, load, load_entry, noise
from numpy.testing import assert_array_equal

from ebem_dist.errors import InputError
from ebem_dist.sources.images.finding import find_images
from ebem_dist.sources.images.header import ReadOptions
from ebem_dist.sources.images.opening import open_image, probe


@pytest.mark.parametrize(
    ("shape", "names", "axes", "channel_axis"),
    [
        ((20, 30), None, "yx", None),
        ((20, 30, 3), None, "yx", 2),
        ((3, 20, 30), None, "yx", 0),
        ((8, 20, 30), None, "zyx", None),
        ((8, 20, 30), ["band", "y", "x"], "yx", 0),
        ((3, 20, 30), ["time", "y", "x"], "tyx", None),
    ],
)
def test_axes_of_plain_arrays(tmp_path, shape, names, axes, channel_axis):
    stored = noise(*shape, dtype="uint16")
    zarr.create_array(tmp_path / "a.zarr", data=stored, dimension_names=names)
    header, pixels = load(tmp_path / "a.zarr")
    expected = stored[..., None] if channel_axis is None else np.moveaxis(stored, channel_axis, -1)
    assert header.axes == axes
    assert_array_equal(pixels.values, expected)


def test_a_table_of_another_shape_is_no_image(tmp_path):
    zarr.create_array(tmp_path / "a.zarr", data=noise(20))
    with pytest.raises(InputError, match="dimension_names"):
        load(tmp_path / "a.zarr")


@pytest.mark.parametrize("version", [2, 3])
def test_ome_zarr(tmp_path, version):
    stored = noise(1, 2, 4, 20, 30, dtype="uint16")
    axes = [{"name": "t", "type": "time"}, {"name": "stain", "type": "channel"}]
    axes += [{"name": name, "type": "space", "unit": "micrometer"} for name in "zyx"]
    scale = [{"type": "scale", "scale": [1, 1, 2, 0.5, 0.25]}]
    pyramid = {"axes": axes, "datasets": [{"path": "s0", "coordinateTransformations": scale}]}
    ome = {"multiscales": [pyramid], "omero": {"channels": [{"label": "DAPI"}, {"label": "GFP"}]}}
    attributes = {"ome": ome} if version == 3 else ome
    group = zarr.create_group(tmp_path / "a.zarr", zarr_format=version, attributes=attributes)
    group.create_array("s0", data=stored, chunks=(1, 1, 2, 16, 16))
    header, pixels = load(tmp_path)
    assert (header.axes, header.tile) == ("zyx", (2, 16, 16))
    assert (header.spacing, header.unit) == ((2, 0.5, 0.25), "micrometer")
    assert header.channel_names == ("DAPI", "GFP")
    assert_array_equal(pixels.values, np.moveaxis(stored[0], 0, -1))


def write_parts(folder, planes, how):
    for number, plane in enumerate(planes, 9):
        tifffile.imwrite(folder / f"s_B{number}.tif", plane, extratags=[(42113, "s", 0, "0")])
    (entry,) = find_images([str(folder)], ReadOptions(how))
    return entry


def test_band_files_make_one_scene(tmp_path):
    planes = noise(3, 9, 11)
    planes[1, 4, 4] = 0
    header, pixels = load_entry(write_parts(tmp_path, planes, "bands"), "bands")
    assert (header.channel_names, header.photometric) == (("B9", "B10", "B11"), "bands")
    assert_array_equal(pixels.values, np.moveaxis(np.where(planes, planes, np.nan), 0, -1))
    assert pixels.valid is None


def test_slices_make_a_volume_and_are_opened_only_when_needed(tmp_path):
    planes = noise(4, 9, 11)
    planes[1, 4, 4] = 0
    entry = write_parts(tmp_path, planes, "slices")
    header, pixels = load_entry(entry, "slices")
    assert header.axes == "zyx"
    assert_array_equal(pixels.values[..., 0], planes)
    assert_array_equal(pixels.valid, planes > 0)
    (tmp_path / "s_B12.tif").write_bytes(b"")
    with open_image(entry, ReadOptions("slices")) as image:
        window = (slice(1, 3), slice(0, 9), slice(0, 11))
        assert_array_equal(image.read(window).values, pixels.values[window])
        with pytest.raises(InputError, match=r"s_B12\.tif: the file is empty"):
            image.read()


@pytest.mark.parametrize("how", ["bands", "slices"])
def test_an_odd_member_is_named(tmp_path, how):
    entry = write_parts(tmp_path, [noise(9, 11), noise(18, 22)], how)
    with pytest.raises(InputError, match=r"s_B10\.tif has 18 × 22"):
        probe(entry, ReadOptions(how))


@pytest.mark.parametrize(
    ("pattern", "scenes"),
    [
        (
            "r02c03f01p01-ch{c}sk{t}fk1fl1.tiff",
            ["r02c03f01p01-sk1fk1fl1", "r02c03f01p01-sk2fk1fl1"],
        ),
        ("plate_B02_t{t}c{c}.tif", ["plate_B02_t1", "plate_B02_t2"]),
        ("cells_w{c}Dye{c}_t{t}.tif", ["cells_t1", "cells_t2"]),
    ],
)
def test_time_points_are_not_bands(tmp_path, pattern, scenes):
    for time, channel in np.ndindex(2, 2):
        tifffile.imwrite(tmp_path / pattern.format(t=time + 1, c=channel + 1), noise(9, 11))
    entries = find_images([str(tmp_path)], ReadOptions("bands"))
    assert [(entry.name, len(entry.paths)) for entry in entries] == [(name, 2) for name in scenes]


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        ("1 2 3 6 7 8", r"missing between s_3\.tif and s_6\.tif"),
        ("z1c1 z1c2 z2c1 z2c2", "more than one axis"),
        ("0 200 400", None),
        ("0 33 67 100", None),
    ],
)
def test_slices_must_count_evenly_along_one_axis(tmp_path, names, cause):
    for name in names.split():
        tifffile.imwrite(tmp_path / f"s_{name}.tif", noise(9, 11))
    [entry] = find_images([str(tmp_path)], options := ReadOptions("slices"))
    if cause is None:
        assert probe(entry, options).shape == (len(names.split()), 9, 11)
    else:
        with pytest.raises(InputError, match=cause):
            probe(entry, options)


@pytest.mark.parametrize(
    ("shape", "chunks", "cause"),
    [
        ((10**8, 10**8), (256, 256), "pixels, and the limit is 1,000,000,000,000"),
        ((10**9, 8, 8), (1, 8, 8), "planes"),
        ((400_000, 400_000), (256, 256), "100,000 for each byte"),
        ((30_000, 30_000), (30_000, 30_000), "in one piece"),
    ],
)
def test_an_enormous_declared_size_is_refused(tmp_path, shape, chunks, cause):
    zarr.create_array(tmp_path / "a.zarr", shape=shape, chunks=chunks, dtype="u1")
    with pytest.raises(InputError, match=cause):
        load(tmp_path)


@pytest.mark.parametrize(
    "description",
    [
        None,
        '{"shape": [4000000000, 9, 11]}',
        "ImageJ=1.5\nimages=4000000000\nslices=4000000000\n",
        '<?xml version="1.0"?><OME><Image><Pixels Type="uint8" DimensionOrder="XYCZT" SizeX="11" '
        'SizeY="9" SizeC="1" SizeZ="2000000" SizeT="2000"><TiffData/></Pixels></Image></OME>',
    ],
)
def test_a_small_tiff_cannot_claim_to_be_enormous(tmp_path, description):
    tifffile.imwrite(tmp_path / "a.tif", noise(9, 11), description=description, metadata=None)
    if description is None:
        with tifffile.TiffFile(tmp_path / "a.tif", mode="r+") as tiff:
            for tag in ("ImageWidth", "ImageLength", "RowsPerStrip"):
                tiff.pages.first.tags[tag].overwrite(900_000, dtype="I")
    with pytest.raises(InputError, match=r"limit|cut off"):
        probe(entry_for(tmp_path))
