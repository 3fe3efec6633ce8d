"""Formats other than TIFF, and files that are no use."""

import pickle
import struct
import zlib

import fsspec
import imagecodecs
import numpy as np
import pytest
import tifffile
from image_files import entry_for, load, noise
from numpy.testing import assert_array_equal
from PIL import Image, ImageOps

from ebem_dist.errors import InputError
from ebem_dist.sources.images.opening import open_image, probe

RGB = noise(37, 53, 3)
LOSSLESS = {"PNG": {}, "BMP": {}, "TIFF": {}, "JPEG2000": {}, "WEBP": {"lossless": True}}


@pytest.mark.parametrize("kind", LOSSLESS)
def test_lossless_encodings_agree_whatever_the_suffix(tmp_path, kind):
    Image.fromarray(RGB).save(tmp_path / "a.jpg", kind, **LOSSLESS[kind])
    header, pixels = load(tmp_path / "a.jpg")
    assert (header.axes, header.photometric, header.white) == ("yx", "rgb", 255)
    assert pickle.loads(pickle.dumps(header)) in {header}
    assert_array_equal(pixels.values, RGB)
    assert pixels.valid is None


@pytest.mark.parametrize(
    ("mode", "options"),
    [
        ("RGB", {}),
        ("RGB", {"subsampling": 1}),
        ("RGB", {"progressive": True}),
        ("RGB", {"keep_rgb": True}),
        ("RGB", {"format": "MPO", "save_all": True, "append_images": [Image.new("RGB", (8, 8))]}),
        ("L", {}),
        ("CMYK", {}),
    ],
)
def test_jpeg_pixels_are_those_of_pillow(tmp_path, mode, options):
    path = tmp_path / "a.jpg"
    Image.fromarray(RGB).convert(mode).save(path, **options)
    with Image.open(path) as image:
        expected = np.asarray(image.convert("L" if mode == "L" else "RGB"))
    assert_array_equal(load(path)[1].values, np.atleast_3d(expected))


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("suffix", ["jpg", "png", "webp"])
def test_exif_orientation_is_applied(tmp_path, suffix, orientation):
    path, exif = tmp_path / f"a.{suffix}", Image.Exif()
    exif[274] = orientation
    Image.fromarray(RGB).save(path, exif=exif)
    with Image.open(path) as image:
        assert_array_equal(load(path)[1].values, ImageOps.exif_transpose(image))


def test_damaged_exif_does_not_cost_the_image(tmp_path):
    Image.fromarray(RGB).save(tmp_path / "a.jpg", exif=b"Exif\0\0nonsense")
    assert load(tmp_path / "a.jpg")[0].shape == RGB.shape[:2]


@pytest.mark.parametrize(
    ("kind", "samples"), [("png", 1), ("png", 2), ("png", 3), ("png", 4), ("jp2", 1), ("jp2", 3)]
)
def test_sixteen_bits_and_alpha_survive(tmp_path, kind, samples):
    stored = noise(9, 11, samples, dtype="uint16")
    stored[4, 5, -1] = 0
    imagecodecs.imwrite(tmp_path / f"a.{kind}", stored)
    header, pixels = load(tmp_path / f"a.{kind}")
    assert header.white == 65535
    assert_array_equal(pixels.values, stored[..., : 3 if samples > 2 else 1])
    assert_array_equal(pixels.valid, None if samples % 2 else stored[..., -1] > 0)


@pytest.mark.parametrize("kind", ["JPEG2000", "WEBP"])
def test_alpha_zero_is_no_data(tmp_path, kind):
    alpha = noise(37, 53, top=3) - 1
    Image.fromarray(np.dstack([RGB, alpha])).save(tmp_path / "a", kind, **LOSSLESS[kind])
    pixels = load(tmp_path / "a")[1]
    assert_array_equal(pixels.valid, alpha > 0)
    assert_array_equal(pixels.values[alpha > 0], RGB[alpha > 0])


def test_a_codestream_declares_its_depth(tmp_path):
    stored = noise(9, 11, 5, dtype="uint16", top=4095)
    imagecodecs.imwrite(tmp_path / "a.j2k", stored, codecformat="j2k", bitspersample=12)
    header, pixels = load(tmp_path / "a.j2k")
    assert (header.white, header.photometric) == (4095, "bands")
    assert_array_equal(pixels.values, stored)


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("suffix", ["png", "gif", "bmp", "tif"])
def test_palettes_become_rgb_or_grey(tmp_path, suffix, channels):
    palette, indices = noise(16, channels), noise(9, 11, top=15)
    image = Image.fromarray(indices)
    image.putpalette(np.broadcast_to(palette, (16, 3)).tobytes())
    image.save(tmp_path / f"a.{suffix}")
    assert_array_equal(load(tmp_path / f"a.{suffix}")[1].values, palette[indices])


@pytest.mark.parametrize("suffix", ["png", "gif"])
def test_a_transparent_palette_entry_is_no_data(tmp_path, suffix):
    indices = noise(9, 11, top=3)
    image = Image.fromarray(indices)
    image.putpalette(noise(4, 3).tobytes())
    image.save(tmp_path / f"a.{suffix}", transparency=2)
    assert_array_equal(load(tmp_path / f"a.{suffix}")[1].valid, indices != 2)


@pytest.mark.parametrize("suffix", ["png", "bmp", "tif"])
def test_one_bit_reaches_full_scale(tmp_path, suffix):
    bits = RGB[..., 0] > 128
    Image.fromarray(bits).save(tmp_path / f"a.{suffix}")
    assert_array_equal(load(tmp_path / f"a.{suffix}")[1].values[..., 0], bits * 255)


@pytest.mark.parametrize("suffix", ["gif", "webp", "png"])
def test_animations_are_time_series(tmp_path, suffix):
    stored = noise(3, 6, 7, 3)
    first, *rest = map(Image.fromarray, stored)
    first.save(tmp_path / f"a.{suffix}", save_all=True, append_images=rest, lossless=True)
    header, pixels = load(tmp_path / f"a.{suffix}")
    assert header.axes == "tyx"
    assert_array_equal(pixels.values, stored)


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "gif", "bmp", "webp", "jp2"])
@pytest.mark.parametrize("kept", [0.02, 0.6, 0.97])
def test_a_cut_off_file_fails(tmp_path, suffix, kept):
    path = tmp_path / f"a.{suffix}"
    Image.fromarray(RGB).save(path)
    data = path.read_bytes()
    path.write_bytes(data[: int(len(data) * kept)])
    with pytest.raises(InputError, match="cut off"):
        load(path)


def test_a_thumbnail_does_not_hide_a_cut(tmp_path):
    path = tmp_path / "a.jpg"
    Image.fromarray(RGB).save(path, comment=imagecodecs.jpeg8_encode(RGB))
    path.write_bytes(path.read_bytes()[:-200])
    with pytest.raises(InputError, match="cut off"):
        load(path)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "empty"),
        (b"<!DOCTYPE html>", "web page"),
        (b"version https://git-lfs.github.com/spec/v1", "git lfs pull"),
        (b"NRRD0004", "NRRD .* save it as NIfTI"),
        (b"FCS3.1", "use ebem label"),
        (b"some notes", "not JPEG, PNG"),
    ],
)
def test_other_contents_are_named(tmp_path, data, cause):
    (tmp_path / "a.png").write_bytes(data)
    with pytest.raises(InputError, match=cause):
        load(tmp_path / "a.png")


def claim_size(path, side):
    """Save a small image whose header gives another size."""
    Image.fromarray(RGB).save(path)
    data = bytearray(path.read_bytes())
    if path.suffix == ".png":
        struct.pack_into(">II", data, 16, side, side)
        struct.pack_into(">I", data, 29, zlib.crc32(data[12:29]))
    elif path.suffix == ".bmp":
        struct.pack_into("<II", data, 18, side, side)
    else:
        struct.pack_into(">HH", data, data.index(b"\xff\xc0") + 5, side, side)
    path.write_bytes(data)
    return entry_for(path)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("suffix", "side"), [("png", 100_000), ("bmp", 100_000), ("jpg", 65_000)])
def test_only_the_stated_limit_applies(tmp_path, suffix, side):
    path = tmp_path / f"a.{suffix}"
    assert probe(claim_size(path, 20_000)).shape == (20_000, 20_000)
    with pytest.raises(InputError, match="limit is 500,000,000"):
        probe(claim_size(path, side))


def test_a_vanished_file_and_a_callers_error_keep_their_causes(tmp_path):
    Image.fromarray(RGB).save(tmp_path / "a.png")
    entry = entry_for(tmp_path / "a.png")
    with pytest.raises(ZeroDivisionError), open_image(entry):
        raise ZeroDivisionError
    (tmp_path / "a.png").unlink()
    with pytest.raises(InputError, match="does not exist"):
        probe(entry)


@pytest.mark.parametrize("write", [tifffile.imwrite, imagecodecs.imwrite])
def test_images_are_read_from_urls(tmp_path, write):
    name = "a.tif" if write is tifffile.imwrite else "a.png"
    write(tmp_path / name, RGB)
    url = f"memory://{tmp_path.name}/{name}"
    fsspec.filesystem("memory").pipe(url, (tmp_path / name).read_bytes())
    assert_array_equal(load(url)[1].values, RGB)
