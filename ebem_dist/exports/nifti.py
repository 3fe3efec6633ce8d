"""Labels as NIfTI, with their input's affine."""

import gzip
import math
from pathlib import Path

import numpy as np

from ebem_dist.arrays import Array
from ebem_dist.display.originals import stored_header
from ebem_dist.errors import InputError
from ebem_dist.exports.run import Export
from ebem_dist.extras import require
from ebem_dist.sources.images.header import MAX_UNTILED_VALUES, METRES, Header

_LONGEST_SIDE = 32_767
"""In NIfTI-1."""


def write(job: Export) -> list[Path]:
    require("nibabel", "medical", "Writing NIfTI")
    return job.each_input(_write_one)


def _write_one(job: Export, name: str) -> Path:
    import nibabel

    target, header = job.destination.path(name, ".labels.nii.gz"), stored_header(job.store, name)
    if math.prod(header.shape) > MAX_UNTILED_VALUES:
        raise InputError(
            f"NIfTI is written for up to {MAX_UNTILED_VALUES:,} voxels; use --format tiff"
        )
    own, sizes = header.native.get("nifti"), dict(zip(header.axes, header.shape, strict=True))
    dimensions = max(own["dimensions"] if own else 3, 4 if "t" in sizes else 0)
    shape = [sizes.get(axis, 1) for axis in "xyzt???"[:dimensions]]
    values = np.asarray(job.store.labels(name)[...]).T.reshape(shape, order="F")
    kind = nibabel.Nifti1Image if max(shape) <= _LONGEST_SIDE else nibabel.Nifti2Image
    image = kind(values, np.array(own["affine"]) if own else _affine(header))
    image.header.set_intent("label")
    if own:
        image.header.set_qform(np.array(own["qform"]), own["codes"][0])
        image.header.set_sform(image.affine, own["codes"][1])
        image.header.set_xyzt_units(*own["units"])
        image.header["pixdim"][4] = own["time_step"]
    elif header.unit:
        image.header.set_xyzt_units("mm")
    with (
        job.destination.writing(target) as draft,
        draft.open("wb") as file,
        gzip.GzipFile("", "wb", 3, file, mtime=0) as packed,
    ):
        image.to_stream(packed)
    return target


def _affine(header: Header) -> Array:
    """A scan's own; or else the voxel size and translation, in millimetres."""
    if header.affine:
        return np.array(header.affine)
    affine = np.eye(4)
    starts = header.translation or [0.0] * len(header.axes)
    for axis, step, start in zip(header.axes, header.spacing or (), starts, strict=False):
        if axis != "t":
            index = "xyz".index(axis)
            affine[index, [index, 3]] = np.array([step, start]) * 1e3 * METRES[str(header.unit)]
    return affine
