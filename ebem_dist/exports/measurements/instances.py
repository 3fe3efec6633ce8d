"""--format instances: a TIFF in which each pixel has the number of its object."""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from ebem_dist.exports.images import write_tiff
from ebem_dist.exports.run import Export
from ebem_dist.store.folder import Folder


def write(job: Export) -> list[Path]:
    return job.each_input(_write_instances)


def _write_instances(job: Export, name: str) -> Path:
    """Through a temporary array, as a TIFF's tiles come in another order than the windows."""
    objects = job.store.objects_of(name)
    windows = objects.image.windows
    chunks = [side.stop for side in windows[0]]
    with TemporaryDirectory(prefix="ebem-") as scratch:
        array = Folder.at(scratch)
        for part, window in enumerate(windows):
            index = [side.start // size for side, size in zip(window, chunks, strict=True)]
            array.write_chunk(index, chunks, objects.instances(part))
        array.declare_array(objects.image.record.shape, chunks, np.dtype(np.uint32))
        return write_tiff(job, name, array.open_array(), ".objects.tif")
