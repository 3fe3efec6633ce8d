"""The formats of scanners and microscopes."""

import struct
import sys
from dataclasses import asdict

import fsspec
import numpy as np
import pytest
from image_files import OBLIQUE, load, load_entry, noise, write_dicom
from numpy.testing import assert_allclose, assert_array_equal

from ebem_dist.errors import InputError
from ebem_dist.sources.images.finding import find_images
from ebem_dist.sources.images.header import ReadOptions


@pytest.mark.parametrize("name", ["a.nii", "a.nii.gz"])
@pytest.mark.parametrize(
    ("kind", "shape"), [("Nifti1Image", (5, 6, 7, 1)), ("Nifti2Image", (5, 6, 7, 2))]
)
def test_nifti_is_read_as_nibabel_reads_it(tmp_path, name, kind, shape):
    nibabel = pytest.importorskip("nibabel")
    getattr(nibabel, kind)(noise(*shape, dtype="float32"), OBLIQUE, dtype="int16").to_filename(
        tmp_path / name
    )
    url = f"memory://{tmp_path.name}/{name}"
    fsspec.filesystem("memory").pipe(url, (tmp_path / name).read_bytes())
    for place in (tmp_path, url):
        header, pixels = load(place)
        assert (header.axes, header.unit) == ("tzyx" if shape[3] > 1 else "zyx", "millimeter")
        assert_allclose(header.spacing[-3:], (3, 2, 1), rtol=1e-6)
        assert_allclose(header.affine, OBLIQUE, atol=1e-6)
        assert_allclose(
            pixels.values.squeeze(),
            nibabel.load(tmp_path / name).get_fdata().T.squeeze(),
            rtol=1e-6,
        )


def test_a_missing_extra_is_named(tmp_path, monkeypatch):
    (tmp_path / "a.czi").write_bytes(b"ZISRAWFILE")
    monkeypatch.setitem(sys.modules, "pylibCZIrw", None)
    with pytest.raises(InputError, match=r"reading CZI needs .*\[microscopy\]"):
        load(tmp_path)


def test_dicom_files_are_sorted_into_series_by_position(tmp_path):
    first, second = noise(4, 6, 7, dtype="int16", top=99), noise(3, 5, 5, dtype="int16")
    write_dicom(tmp_path / "scan", first, number=2, RescaleSlope=2, RescaleIntercept=-1024)
    write_dicom(tmp_path / "scan", second, number=7, suffix="")
    entries = find_images([str(tmp_path)], ReadOptions())
    assert [entry.name for entry in entries] == ["scan#series2", "scan#series7"]
    header, pixels = load_entry(entries[0])
    assert_array_equal(pixels.values[..., 0], 2 * first - 1024)
    assert (header.spacing, header.unit) == ((2.5, 0.5, 0.25), "millimeter")
    assert_allclose(
        header.affine, [[-0.25, 0, 0, -10], [0, -0.5, 0, -20], [0, 0, 2.5, 30], [0, 0, 0, 1]]
    )
    assert_array_equal(load_entry(entries[1])[1].values[..., 0], second)
    assert "Doe" not in repr([asdict(header), entries])


def test_repeated_positions_are_time_and_padding_is_no_data(tmp_path):
    stored = noise(2, 3, 6, 7, dtype="int16", top=9)
    for time, volume in enumerate(stored):
        write_dicom(tmp_path, volume, first=3 * time, PixelPaddingValue=1)
    header, pixels = load(tmp_path)
    assert header.axes == "tzyx"
    assert_array_equal(pixels.values[..., 0], stored)
    assert_array_equal(pixels.valid, stored != 1)


def test_a_missing_dicom_slice_is_refused(tmp_path):
    write_dicom(tmp_path, noise(5, 6, 7, dtype="int16"))[2].unlink()
    with pytest.raises(InputError, match=r"from 2\.5 to 5 mm apart, so some may be missing"):
        load(tmp_path)


def test_a_dicom_file_of_several_frames(tmp_path):
    pydicom, stored = pytest.importorskip("pydicom"), noise(3, 6, 7, dtype="uint16")
    [path] = write_dicom(tmp_path, stored[:1])
    file = pydicom.dcmread(path)
    file.set_pixel_data(stored, "MONOCHROME2", 16)
    del file.ImagePositionPatient
    file.PerFrameFunctionalGroupsSequence = [pydicom.Dataset() for _ in stored]
    for index, groups in enumerate(file.PerFrameFunctionalGroupsSequence):
        groups.PlanePositionSequence = [pydicom.Dataset()]
        groups.PlanePositionSequence[0].ImagePositionPatient = [0, 0, -4 * index]
    file.save_as(path)
    header, pixels = load(tmp_path)
    assert header.spacing == (4, 0.5, 0.25)
    assert_array_equal(pixels.values[..., 0], stored[::-1])


def test_czi_scenes_and_the_gaps_of_a_mosaic(tmp_path):
    czi, tiles = pytest.importorskip("pylibCZIrw.czi"), noise(3, 2, 8, 10, 1, dtype="uint16")
    with czi.create_czi(str(tmp_path / "a.czi")) as file:
        for planes, scene, corner in zip(
            tiles, (0, 1, 1), ((0, 0), (100, 40), (110, 48)), strict=True
        ):
            for channel, plane in enumerate(planes):
                file.write(plane, location=corner, plane={"C": channel}, scene=scene)
        file.write_metadata(channel_names={0: "DAPI", 1: "GFP"}, scale_x=5e-7, scale_y=5e-7)
    entries = find_images([str(tmp_path)], ReadOptions())
    assert [entry.name for entry in entries] == ["a.czi#scene1", "a.czi#scene2"]
    assert_array_equal(load_entry(entries[0])[1].values, np.dstack(tiles[0]))
    header, pixels = load_entry(entries[1])
    assert header.channel_names == ("DAPI", "GFP")
    assert_allclose([header.spacing, header.translation], [(0.5, 0.5), (20, 50)])
    assert_array_equal(pixels.values[8:, 10:], np.dstack(tiles[2]))
    assert_array_equal(pixels.valid, np.kron(np.eye(2), np.ones((8, 10))))


def test_czi_colour_is_rgb(tmp_path):
    czi, blue_first = pytest.importorskip("pylibCZIrw.czi"), noise(8, 10, 3)
    with czi.create_czi(str(tmp_path / "a.czi")) as file:
        file.write(blue_first)
    header, pixels = load(tmp_path)
    assert header.photometric == "rgb"
    assert_array_equal(pixels.values, blue_first[..., ::-1])


def write_lif(path, stored):
    """One image of (tiles, z, y, x) bytes, in the least that a LIF file needs."""
    axes = zip((10, 3, 2, 1), stored.shape, stored.strides, strict=True)
    dimensions = "".join(
        f'<DimensionDescription DimID="{axis}" NumberOfElements="{size}" Origin="0" '
        f'Length="{(size - 1) * 2e-6}" Unit="m" BytesInc="{stride}" BitInc="0"/>'
        for axis, size, stride in axes
    )
    channel = (
        'DataType="0" ChannelTag="0" Resolution="8" NameOfMeasuredQuantity="" Min="0" Max="255" '
    )
    channel += 'Unit="" LUTName="Gray" IsLUTInverted="0" BytesInc="0" BitInc="0"'
    xml = (
        '<LMSDataContainerHeader Version="2"><Element Name="project"><Children><Element Name="well">'
        f"<Data><Image><ImageDescription><Channels><ChannelDescription {channel}/></Channels>"
        f"<Dimensions>{dimensions}</Dimensions></ImageDescription></Image></Data>"
        f'<Memory Size="{stored.size}" MemoryBlockID="M"/></Element></Children></Element>'
        "</LMSDataContainerHeader>"
    )
    start = struct.pack("<IIBI", 0x70, 2 * len(xml) + 5, 0x2A, len(xml)) + xml.encode("utf-16-le")
    block = struct.pack("<IIBQBI", 0x70, 16, 0x2A, stored.size, 0x2A, 1) + b"M\0"
    path.write_bytes(start + block + stored.tobytes())


def test_each_tile_of_a_lif_mosaic_is_an_input(tmp_path):
    pytest.importorskip("liffile")
    write_lif(tmp_path / "a.lif", stored := noise(2, 3, 8, 10))
    entries = find_images([str(tmp_path)], ReadOptions())
    assert [entry.name for entry in entries] == ["a.lif#well_tile1", "a.lif#well_tile2"]
    header, pixels = load_entry(entries[1])
    assert_allclose(header.spacing, (2, 2, 2))
    assert_array_equal(pixels.values[..., 0], stored[1])
