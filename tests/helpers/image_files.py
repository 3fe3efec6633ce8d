"""Generated pictures, and short ways to read them back."""

import numpy as np
import pytest
import rasterio

from ebem_dist.sources.images.finding import find_images
from ebem_dist.sources.images.header import ReadOptions
from ebem_dist.sources.images.opening import open_image, probe

UTM = rasterio.Affine(30, 0, 500_000, 0, -20, 4_000_000)
OBLIQUE = np.array([[0.6, -1.6, 0, 10], [0.8, 1.2, 0, -20], [0, 0, 3, 30], [0, 0, 0, 1]])


def noise(*shape, dtype="uint8", top=None):
    top = top or (np.iinfo(dtype).max if np.dtype(dtype).kind in "ui" else 1000)
    return np.random.default_rng(0).integers(1, top, shape, endpoint=True).astype(dtype)


def entry_for(path):
    (entry,) = find_images([str(path)], ReadOptions())
    return entry


def load(path, **options):
    return load_entry(entry_for(path), **options)


def load_entry(entry, stack=None, **options):
    """The header and pixels, after checking what holds for every image."""
    header = probe(entry, ReadOptions(stack, **options))
    with open_image(entry, ReadOptions(stack, **options)) as image:
        assert image.header == header
        pixels = image.read()
        window = tuple(slice(size // 3, size - size // 4) for size in header.shape)
        part = image.read(window)
    assert pixels.values.shape == (*header.shape, header.channels)
    assert pixels.values.dtype == header.value_dtype
    assert len(header.channel_names) == header.channels
    assert pixels.values.flags.c_contiguous
    assert part.values.flags.c_contiguous
    np.testing.assert_array_equal(part.values, pixels.values[window])
    np.testing.assert_array_equal(validity(part), validity(pixels)[window])
    return header, pixels


def validity(pixels):
    return np.ones(pixels.values.shape[:-1], bool) if pixels.valid is None else pixels.valid


def write_raster(path, bands, mask=None, tags=None, crs="EPSG:32618", transform=UTM, **options):
    count, height, width = bands.shape
    with rasterio.open(
        path, "w", "GTiff", width, height, count, crs, transform, bands.dtype, **options
    ) as file:
        file.write(bands)
        file.update_tags(**tags or {})
        if mask is not None:
            file.write_mask(mask)
        file.build_overviews([2])


def write_dicom(folder, volume, number=1, first=0, suffix=".dcm", **tags):
    """A file for each slice, 2.5 mm apart, with names in the opposite order."""
    pydicom = pytest.importorskip("pydicom")
    folder.mkdir(exist_ok=True)
    paths = []
    for index, plane in enumerate(volume):
        file = pydicom.Dataset()
        file.SOPClassUID, file.SeriesInstanceUID = pydicom.uid.CTImageStorage, f"1.2.{number}"
        file.PatientName, file.SeriesDescription = "Doe^Jane", "Head of Jane Doe"
        file.SeriesNumber, file.InstanceNumber = number, first + index
        file.ImagePositionPatient, file.PixelSpacing = [10, 20, 30 + 2.5 * index], [0.5, 0.25]
        file.ImageOrientationPatient = [1, 0, 0, 0, 1, 0]
        file.set_pixel_data(plane, "MONOCHROME2", 16)
        file.update(tags)
        paths.append(folder / f"IM{number}{99 - first - index}{suffix}")
        file.save_as(paths[-1], enforce_file_format=True)
    return paths
