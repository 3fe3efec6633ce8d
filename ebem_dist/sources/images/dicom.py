"""DICOM series through pydicom. Only the tags in _TAGS are read, so none about the patient is."""

from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np
import pydicom
from pydicom.pixels import apply_color_lut, pixel_array

from ebem_dist import fs
from ebem_dist.arrays import Array, Window
from ebem_dist.errors import InputError
from ebem_dist.sources.images.arrays import Planes, array_reader
from ebem_dist.sources.images.header import InputFile, Reader, check_size, with_affine, with_spacing
from ebem_dist.sources.images.samples import View, with_nodata

_TAGS = """
    SeriesInstanceUID SeriesNumber InstanceNumber ImageType Rows Columns NumberOfFrames
    SamplesPerPixel PhotometricInterpretation BitsAllocated PixelRepresentation PixelPaddingValue
    ImagePositionPatient ImageOrientationPatient PixelSpacing SliceThickness RescaleSlope
    RescaleIntercept SharedFunctionalGroupsSequence PerFrameFunctionalGroupsSequence
"""
_GROUPS = {
    "ImagePositionPatient": "PlanePositionSequence",
    "ImageOrientationPatient": "PlaneOrientationSequence",
    "PixelSpacing": "PixelMeasuresSequence",
    "SliceThickness": "PixelMeasuresSequence",
    "RescaleSlope": "PixelValueTransformationSequence",
    "RescaleIntercept": "PixelValueTransformationSequence",
}
"""Where a file with several frames keeps each tag."""
_TO_RAS = np.diag([-1.0, -1, 1, 1])
_CONVERT = "convert the series to NIfTI with dcm2niix"


class _Frame(NamedTuple):
    path: str
    tags: Any
    number: int

    def get(self, keyword: str, default: Any = None) -> Any:
        own = self.tags.get("PerFrameFunctionalGroupsSequence", [])[self.number : self.number + 1]
        for groups in (*own, *self.tags.get("SharedFunctionalGroupsSequence", [])):
            for item in groups.get(_GROUPS[keyword], []):
                if item.get(keyword) is not None:
                    return item.get(keyword)
        found = self.tags.get(keyword)
        return default if found is None else found

    @property
    def rescale(self) -> tuple[float, float]:
        return float(self.get("RescaleSlope", 1)), float(self.get("RescaleIntercept", 0))


def _read_tags(path: str) -> Any:
    with fs.open_binary(path) as file:
        return pydicom.dcmread(
            file, stop_before_pixels=True, force=True, specific_tags=_TAGS.split()
        )


class Series(NamedTuple):
    number: int
    key: str
    """What the files of one volume share."""
    is_image: bool = True
    """False for reports, outlines and a disc's index."""


def series_of(path: str) -> Series:
    tags = _read_tags(path)
    kind = tags.file_meta.get("MediaStorageSOPClassUID")
    if "Rows" not in tags and kind and "Image" not in kind.name:
        return Series(0, "", is_image=False)
    facing = (np.round(np.array(tags.get("ImageOrientationPatient") or (), float), 2) + 0).tolist()
    # Radiographs and other pictures with no position are images of their own.
    own = "" if tags.get("ImagePositionPatient") else path
    key = f"{tags.SeriesInstanceUID} {tags.Rows} {tags.Columns} {facing} {own}"
    return Series(int(tags.get("SeriesNumber") or 0), key)


def open_dicom(file: InputFile) -> Reader:
    files = {path: _read_tags(path) for path in file.series or [file.path]}
    check_size([sum(int(tags.get("NumberOfFrames") or 1) for tags in files.values()), 1, 1])
    frames = [
        _Frame(path, tags, number)
        for path, tags in sorted(files.items(), key=lambda one: one[1].get("InstanceNumber") or 0)
        for number in range(int(tags.get("NumberOfFrames") or 1))
    ]
    first = frames[0].tags
    if "MOSAIC" in first.get("ImageType", ()):
        raise InputError(f"its slices are tiled in a mosaic; {_CONVERT}")
    is_placed = all(frame.get("ImagePositionPatient") for frame in frames)
    volumes, affine = _arrange(frames) if is_placed else ([[frame] for frame in frames], None)
    is_indexed = first.get("PhotometricInterpretation") == "PALETTE COLOR"
    samples = 3 if is_indexed else first.get("SamplesPerPixel", 1)
    stored = f"{'i' if first.PixelRepresentation else 'u'}{max(first.BitsAllocated // 8, 1)}"
    is_scaled = any(frame.rescale != (1, 0) for frame in frames)
    dtype = (
        np.promote_types(stored, np.float32)
        if is_scaled
        else np.dtype("u2" if is_indexed else stored)
    )
    padding = first.get("PixelPaddingValue")

    def read_plane(index: tuple[int, ...], window: Window) -> Array:
        frame = volumes[index[0]][index[1]]
        with fs.open_binary(frame.path) as stream:
            try:
                values = pixel_array(stream, index=frame.number, ds_out=(tags := pydicom.Dataset()))
            except RuntimeError:  # What pydicom raises when it has no plug-in that decodes it.
                raise InputError(
                    f"{fs.basename(frame.path)} is damaged, or compressed in a way that needs "
                    f'pip install "pylibjpeg[all]"; or {_CONVERT}'
                ) from None
        values = np.atleast_3d(apply_color_lut(values, tags) if is_indexed else values)[window]
        if not is_scaled:
            return values
        slope, intercept = frame.rescale
        return np.where(values == padding, np.nan, values * slope + intercept)

    shape = (len(volumes), len(volumes[0]), first.Rows, first.Columns, samples)
    planes = Planes(shape, dtype, 2, read_plane)
    reader = array_reader(planes, "tzyxc", file.options, chunks=planes.chunks, rgb=True)
    header = reader.header
    if affine is not None:
        header = with_affine(header, affine)
    elif sizes := frames[0].get("PixelSpacing"):
        header = with_spacing(header, {"y": (float(sizes[0]), "mm"), "x": (float(sizes[1]), "mm")})
    return with_nodata(View(header, reader.read), None if is_scaled else padding)


def _arrange(frames: list[_Frame]) -> tuple[list[list[_Frame]], Array]:
    """The frames by time and position, and their affine. Repeats of a position are time points."""
    across, down = np.array(frames[0].get("ImageOrientationPatient"), float).reshape(2, 3)
    normal = np.cross(across, down)
    by_depth = defaultdict(list)
    for frame in frames:
        by_depth[round(normal @ np.array(frame.get("ImagePositionPatient"), float), 3)].append(
            frame
        )
    slices = [by_depth[depth] for depth in sorted(by_depth)]
    positions = np.array([own[0].get("ImagePositionPatient") for own in slices], float)
    step = normal * float(frames[0].get("SliceThickness") or 1)
    if len(slices) > 1:
        step = (positions[-1] - positions[0]) / (len(slices) - 1)
        gaps = np.diff(positions @ normal)
        if gaps.max() > 1.1 * gaps.min():
            after = fs.basename(slices[int(gaps.argmax())][0].path)
            raise InputError(
                f"its slices lie from {gaps.min():.3g} to {gaps.max():.3g} mm apart, so some may be "
                f"missing after {after}; copy the whole series, or {_CONVERT}"
            )
    if len({len(own) for own in slices}) > 1:
        raise InputError("some of its slices are missing or doubled; copy the whole series, once")
    row_step, column_step = map(float, frames[0].get("PixelSpacing", (1, 1)))
    affine = np.eye(4)
    affine[:3] = np.column_stack([across * column_step, down * row_step, step, positions[0]])
    return [list(volume) for volume in zip(*slices, strict=True)], _TO_RAS @ affine
