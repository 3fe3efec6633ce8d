"""NIfTI through nibabel. The file's first three axes are x, y and z, so a volume is its transpose."""

import gzip
from dataclasses import replace
from typing import Any

import nibabel
import numpy as np

from ebem_dist.sources.images.arrays import array_reader, decoded_once
from ebem_dist.sources.images.header import InputFile, Reader, with_affine
from ebem_dist.sources.images.samples import View

_MILLIMETRES = {"meter": 1e3, "micron": 1e-3}
"""In each unit. Files that name none are in millimetres by convention."""


def open_nifti(file: InputFile) -> Reader:
    is_packed = file.stream.read(2) == b"\x1f\x8b"
    file.stream.seek(0)
    stream: Any = gzip.GzipFile(fileobj=file.stream) if is_packed else file.stream
    is_second = stream.read(8)[4:] == b"n+2\0"
    stream.seek(0)
    kind = nibabel.Nifti2Image if is_second else nibabel.Nifti1Image
    image = kind.from_file_map(kind.make_file_map({"image": stream}), mmap=False)
    proxy = image.dataobj
    is_scaled = (proxy.slope, proxy.inter) != (1, 0)
    dtype = np.promote_types(proxy.dtype, np.float32) if is_scaled else proxy.dtype
    array: Any = decoded_once(image.shape, dtype, lambda: np.asarray(proxy))
    if not is_packed:
        array = replace(array, read_plane=lambda _, window: proxy[window])
    # gzip can only be read from its start.
    chunks = None if is_packed else (image.shape[0], *[1] * (image.ndim - 1))
    reader = array_reader(array, "xyztccc"[: image.ndim], file.options, chunks=chunks)
    own = image.header
    unit, time_unit = own.get_xyzt_units()
    facts = {
        "affine": image.affine.tolist(),
        "qform": own.get_qform().tolist(),
        "codes": [int(own["qform_code"]), int(own["sform_code"])],
        "units": [unit, time_unit],
        "time_step": float(np.nan_to_num(own["pixdim"][4])),
        "dimensions": image.ndim if set(image.shape[3:]) == {1} else min(image.ndim, 3),
    }
    affine = image.affine * np.r_[[_MILLIMETRES.get(unit, 1.0)] * 3, 1][:, None]
    return View(replace(with_affine(reader.header, affine), native={"nifti": facts}), reader.read)
