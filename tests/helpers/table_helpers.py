"""Opening a generated file as the pipeline does."""

import numpy as np
import pytest

from ebem_dist.settings.tables import TableReading
from ebem_dist.sources.listing.search import find
from ebem_dist.sources.tables.columns import choose_columns
from ebem_dist.sources.tables.reading import open_table, read_rows
from ebem_dist.sources.tables.registry import POINT_SUFFIXES
from ebem_dist.sources.tables.table import Request


def opened(path, options=None, scratch=None, **more):
    (entry,) = find([str(path)], POINT_SUFFIXES)
    return open_table(
        Request(entry, scratch or f"{path}.scratch", options or TableReading(), **more)
    )


def load(path, options=None, **more):
    table = opened(path, options, **more)
    selection = choose_columns([table], columns=options.columns if options else ())
    return selection, read_rows(table, selection, 0, table.rows)[0]


def write_fcs(path, events, channels, markers=None, **keywords):
    flowio = pytest.importorskip("flowio")
    with path.open("wb") as file:
        flowio.create_fcs(file, np.ravel(events).tolist(), channels, markers, keywords)
    return path


def stained_cells(count=600):
    """Three kinds of cell: each one's kind, its true signals, and the file's contents."""
    rng = np.random.default_rng(0)
    truth = np.arange(count) % 3
    bright = np.array([[0, 0], [1, 0], [0, 1]])[truth]
    signals = bright * rng.lognormal(9, 0.3, bright.shape) + rng.normal(0, 40, bright.shape)
    measured = signals @ [[1, 0.3], [0.1, 1]]
    events = np.c_[np.arange(count) * 7, rng.normal(9e4, 5e3, count), measured].astype("f4")
    contents = {
        "events": events,
        "channels": ["Time", "FSC-A", "FITC-A", "PE-A"],
        "markers": ["", "", "CD4", "CD8"],
        "spillover": "2,FITC-A,PE-A,1,0.3,0.1,1",
        "patient": "Jane Doe",
        "src": "Jane Doe",
    }
    return truth, signals, contents


def write_las(path, count=600):
    """Two clumps of points, with a tree number that is 999 where there is no data."""
    laspy, rng = pytest.importorskip("laspy"), np.random.default_rng(0)
    header = laspy.LasHeader(point_format=6, version="1.4")
    header.scales, header.offsets = [0.01] * 3, [5e5, 4e6, 0]
    header.add_extra_dim(laspy.ExtraBytesParams("treeID", "u2"))
    header.vlrs.get("ExtraBytesVlr")[0].extra_bytes_structs[0].no_data = [999]
    cloud, truth = laspy.LasData(header), np.arange(count) % 2
    cloud.x, cloud.y, cloud.z = (
        rng.normal(size=(count, 3)) + 30 * truth[:, None] + header.offsets
    ).T
    cloud.intensity, cloud.gps_time = rng.normal(500, 30, count).astype("u2"), rng.random(count)
    cloud.treeID, cloud.classification = np.where(truth, 999, 4), 2 + 3 * truth
    cloud.withheld = np.arange(count) == 5
    cloud.write(path)
    return truth, cloud
