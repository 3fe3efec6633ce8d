"""Each image in a data folder, as ebem reads it and as its format's own library does.

    python benchmarks/formats.py DATA [--export]

Values, the no-data mask and the placement must agree. With --export, each kind of image is also
segmented, exported in kind, and the export opened with that library and compared with its input.
"""

import argparse
import logging
import sys
import tempfile
import warnings
from collections import Counter
from pathlib import Path

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

from ebem_dist import export, segment
from ebem_dist.sources.images.finding import find_images
from ebem_dist.sources.images.header import ReadOptions
from ebem_dist.sources.images.opening import open_image

FOLDERS = ("formats", "spectral", "domain")
PATTERNS = ("*", "*.npy", "*.mat", "*.nc")
"""The last three are passed over beside ordinary images, so they are asked for by name."""


def by_rasterio(entry, header):
    import rasterio

    with rasterio.open(entry.paths[0]) as file:
        assert header.georeference.transform == file.transform[:6]
        assert header.georeference.crs == file.crs or not (file.crs or header.georeference.crs)
        return np.moveaxis(file.read(), 0, -1)[..., : header.channels], file.dataset_mask() > 0


def by_tifffile(entry, header):
    import tifffile

    with tifffile.TiffFile(entry.paths[0]) as file:
        if file.is_geotiff or 33550 in file.pages.first.tags or 34264 in file.pages.first.tags:
            return by_rasterio(entry, header)
        series, page = file.series[0], file.pages.first
        values = ordered(series.asarray(), series.axes)
        white = 2**page.bitspersample - 1 if values.dtype.kind == "u" else 1
        if values.dtype.kind == "f" and page.extrasamples:
            return values[..., :-1] / values[..., -1:], values[..., -1] > 0
        if page.photometric == tifffile.PHOTOMETRIC.PALETTE and not file.is_imagej:
            values = page.colormap.T[values[..., 0]]
            return values >> 8 if header.dtype == "uint8" else values, True
        if page.photometric == tifffile.PHOTOMETRIC.SEPARATED:
            return np.rint((white - values[..., :3]) * (1 - values[..., 3:] / white)), True
        return values * (255 // white if 1 < white < 255 else 1), True


def by_pillow(entry, header):
    from PIL import Image, ImageOps

    with Image.open(entry.paths[0]) as image:
        if header.dtype == "uint16":  # Pillow would cut it to 8 bits.
            import imagecodecs

            values = np.atleast_3d(imagecodecs.imread(entry.paths[0]))
        else:
            values = np.asarray(ImageOps.exif_transpose(image).convert("RGBA"))
            if (
                image.mode == "L"
                and "transparency" in image.info
                and entry.name.endswith("g04.png")
            ):
                # Pillow compares a 4-bit key with samples that it has already stretched.
                return values[..., :1], values[..., 0] != 17 * image.info["transparency"]
    has_alpha = values.shape[-1] > header.channels
    return values[..., : header.channels], values[..., -1] > 0 if has_alpha else True


def by_nibabel(entry, header):
    import nibabel

    image = nibabel.load(entry.paths[0])
    assert_array_equal(header.affine, image.affine)
    assert_allclose(header.spacing[::-1], image.header.get_zooms()[:3])
    return np.asarray(image.dataobj).T, True


def by_pydicom(entry, header):
    import pydicom

    files = sorted(map(pydicom.dcmread, entry.paths), key=lambda file: file.InstanceNumber)
    for index, file in enumerate(files):
        position = (np.array(header.affine) @ (0, 0, index, 1))[:3] * (-1, -1, 1)
        assert_allclose(position, np.array(file.ImagePositionPatient, float), atol=1e-3)
    assert_allclose(header.spacing[1:], np.array(files[0].PixelSpacing, float), rtol=1e-5)
    return np.stack([file.pixel_array for file in files]), True


def by_xarray(entry, header):
    import xarray as xr

    with xr.open_dataset(entry.paths[0]) as dataset:
        width, _, left, _, height, top = header.georeference.transform
        assert_allclose(left + width * (np.arange(header.shape[-1]) + 0.5), dataset.longitude)
        assert_allclose(top + height * (np.arange(header.shape[-2]) + 0.5), dataset.latitude)
        return np.stack([dataset[name].values for name in header.channel_names], -1), True


def by_scipy(entry, header):
    import scipy.io

    [values] = [one for name, one in scipy.io.loadmat(entry.paths[0]).items() if name[0] != "_"]
    assert header.shape == values.shape[:2]
    return values, True


def by_numpy(entry, header):
    values = np.load(entry.paths[0])
    return values, np.isfinite(values.reshape(*header.shape, -1)).any(axis=-1)


def by_pylibczirw(entry, header):
    from pylibCZIrw import czi

    with czi.open_czi(entry.paths[0]) as file:
        sizes = [file.total_bounding_box[axis][1] for axis in "TZC"]
        planes = [file.read(plane=dict(zip("TZC", at, strict=True))) for at in np.ndindex(*sizes)]
        items = file.metadata["ImageDocument"]["Metadata"]["Scaling"]["Items"]["Distance"]
        assert_allclose(header.spacing[:0:-1], [1e6 * float(item["Value"]) for item in items])
    return ordered(np.reshape(planes, (*sizes, *planes[0].shape)), "TZCYXS"), True


def by_nd2(entry, header):
    import nd2

    with nd2.ND2File(entry.paths[0]) as file:
        assert_allclose(header.spacing[:0:-1], file.voxel_size())
        return ordered(file.asarray(), "".join(file.sizes)), True


def by_liffile(entry, header):
    import liffile

    with liffile.LifFile(entry.paths[0]) as file:
        [image] = [one for one in file.images if one.path == entry.part]
        assert_allclose(header.spacing[-1], 1e6 * np.diff(image.coords["X"]).mean())
        return ordered(image.asarray(), "".join(image.dims)), True


def ordered(values, axes):
    """With time, depth, rows and columns first, and all other axes as the last."""
    first = [axes.index(axis) for axis in "TZQIYX" if axis in axes]
    values = np.moveaxis(values, first, range(len(first)))
    return values.reshape(*values.shape[: len(first)], -1)


LIBRARIES = {
    **dict.fromkeys((".png", ".jpg"), by_pillow),
    **dict.fromkeys((".tif", ".svs"), by_tifffile),
    **{".gz": by_nibabel, ".dcm": by_pydicom, ".nc": by_xarray, ".mat": by_scipy},
    **{".npy": by_numpy, ".czi": by_pylibczirw, ".nd2": by_nd2, ".lif": by_liffile},
}


def check_reading(entry):
    with open_image(entry) as image:
        header, pixels = image.header, image.read()
    values, valid = LIBRARIES[Path(entry.paths[0]).suffix.lower()](entry, header)
    valid = np.broadcast_to(valid, header.shape)
    assert_array_equal(True if pixels.valid is None else pixels.valid, valid)
    values = values.reshape(pixels.values.shape).astype(pixels.values.dtype)
    assert np.array_equal(pixels.values[valid], values[valid], equal_nan=True), "values differ"
    return header


def check_export(entry, header, folder):
    store = segment(list(entry.paths), folder / "out.zarr", k=2, variable=entry.part or None)
    [name] = store.names
    labels = np.asarray(store.labels(name)[...])
    assert labels.shape == header.shape
    if "netcdf" in header.native:
        import xarray as xr

        with xr.open_dataset(export(store, folder, "netcdf")[0]) as own:
            xr.align(own, xr.open_dataset(entry.paths[0]), join="exact")
            assert_array_equal(own.labels, labels)
    elif header.affine:
        import nibabel

        own = nibabel.load(export(store, folder, "nifti")[0])
        assert_allclose(own.affine, header.affine, atol=1e-4)
        assert_array_equal(np.asarray(own.dataobj).T.squeeze(), labels)
    elif header.georeference:
        import rasterio

        with (
            rasterio.open(export(store, folder, "tiff")[0]) as own,
            rasterio.open(entry.paths[0]) as source,
        ):
            assert (own.crs, own.transform) == (source.crs, source.transform)
            assert own.tags(ns="IMAGE_STRUCTURE")["LAYOUT"] == "COG"
            assert_array_equal(own.dataset_mask(), source.dataset_mask() // 255 * 255)
            assert_array_equal(own.read(1), labels)
    else:
        import zarr

        [pyramid] = zarr.open_group(store.location(name), mode="r").attrs["ome"]["multiscales"]
        steps = pyramid["datasets"][0]["coordinateTransformations"]
        assert_allclose(steps[0]["scale"], header.spacing or 1)
        assert_allclose(steps[-1].get("translation", 0), header.translation or 0)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--export", action="store_true")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    folders = [str(arguments.data / name) for name in FOLDERS]
    listings = (find_images(folders, ReadOptions(), include=[one]) for one in PATTERNS)
    entries = {entry.name: entry for listing in listings for entry in listing}
    counts, exported = Counter(), set()
    for entry in entries.values():
        try:
            header = check_reading(entry)
            counts["read alike"] += 1
            # Of many like pictures in a folder, one is enough.
            is_plain = entry.name.endswith((".png", ".jpg", ".tif", ".TIF", ".gz"))
            kind = (Path(entry.name).parent, Path(entry.name).suffix) if is_plain else entry.name
            if arguments.export and kind not in exported and "mask" not in entry.name:
                exported.add(kind)
                with tempfile.TemporaryDirectory() as folder:
                    check_export(entry, header, Path(folder))
                counts["exported in place"] += 1
        except Exception as error:
            counts["failed"] += 1
            print(f"{entry.name}: {type(error).__name__}: {' '.join(str(error).split())[:200]}")
    print(f"{len(entries)} images:", ", ".join(f"{n} {what}" for what, n in counts.items()))
    sys.exit(bool(counts["failed"]))


if __name__ == "__main__":
    main()
