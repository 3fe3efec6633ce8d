"""Each point cloud again as LAS, with one more dimension that holds the labels."""

from copy import deepcopy
from pathlib import Path
from typing import Any

from ebem_dist.errors import InputError
from ebem_dist.exports.run import Export
from ebem_dist.extras import require
from ebem_dist.sources.tables.las import extra_bytes, opened
from ebem_dist.sources.tables.originals import original
from ebem_dist.sources.tables.reading import format_of_file
from ebem_dist.sources.tables.sizes import spans

DIMENSION = "label"


def write(job: Export) -> list[Path]:
    return job.each_input(_write_one)


def _write_one(job: Export, name: str) -> Path:
    record = job.store.record(name)
    entry, labels = original(name, record.paths, record.fingerprint), job.store.labels(name)
    if format_of_file(entry).opener != "las:open_las":
        raise InputError("it is not a LAS or LAZ file; export its labels with --format csv")
    laspy, target = require("laspy", "lidar", "writing LAS"), job.destination.path(name, ".las")
    with opened(entry.paths[0], read_evlrs=True) as reader:
        header = _with_labels(reader.header, laspy)
        with (
            job.destination.writing(target) as draft,
            laspy.open(draft, "w", header=header, do_compress=False) as writer,
        ):
            for first, last in spans(0, labels.shape[0], labels.chunks[0]):
                points = laspy.ScaleAwarePointRecord.zeros(last - first, header=header)
                stored = reader.read_points(last - first).array
                for field in set(stored.dtype.names) - {DIMENSION}:
                    points.array[field] = stored[field]
                points.array[DIMENSION] = labels[first:last]
                writer.write_points(points)
            if header.evlrs:
                writer.write_evlrs(header.evlrs)
    return target


def _with_labels(source: Any, laspy: Any) -> Any:
    """The header of the copy, with the same scales, offsets and coordinate system."""
    header = deepcopy(source)
    for records in (header.vlrs, header.evlrs or []):
        # The index of a cloud-optimised file points into its compressed chunks.
        records[:] = [record for record in records if record.user_id != "copc"]
    if DIMENSION in header.point_format.extra_dimension_names:
        header.remove_extra_dim(DIMENSION)
    header.add_extra_dim(laspy.ExtraBytesParams(DIMENSION, "u2", "ebem label; 0 is no data"))
    # laspy has described the extra dimensions anew, without their no-data values.
    no_data = {item.format_name(): item.no_data for item in extra_bytes(source)}
    for item in extra_bytes(header)[:-1]:
        item.no_data = no_data[item.format_name()]
    return header
