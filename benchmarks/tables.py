"""Tables: each public file against its own library, and CSV against Parquet."""

import anndata
import flowio
import laspy
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
from measure import draw, ebem, gaussians, run_parts

from ebem_dist.errors import InputError
from ebem_dist.settings.tables import TableReading
from ebem_dist.sources.listing.search import find
from ebem_dist.sources.tables.columns import choose_columns
from ebem_dist.sources.tables.reading import open_table, read_rows
from ebem_dist.sources.tables.registry import POINT_SUFFIXES
from ebem_dist.sources.tables.table import Request


def by_flowio(path, names):
    data = flowio.FlowData(path)
    frame = pd.DataFrame(data.as_array(), columns=data.pnn_labels)
    if data.text.get("transformation") != "custom":  # flowCore's mark of a processed file.
        count, *items = data.text["spill"].split(",")
        mixed, spill = items[: int(count)], np.array(items[int(count) :], float)
        frame[mixed] = np.linalg.solve(spill.reshape(len(mixed), -1).T, frame[mixed].T).T
    frame.columns = [s.strip() or n for s, n in zip(data.pns_labels, data.pnn_labels, strict=True)]
    return frame[list(names)]


def by_laspy(path, names):
    cloud = laspy.read(path)
    return np.column_stack([cloud[name] for name in names])


def by_anndata(path, names):
    return anndata.read_h5ad(path).obsm["X_pca"]


def by_pandas(path, names):
    header = None if names[0] == "1" else 0
    return pd.read_csv(path, header=header)


def values(scratch, data):
    """The values of every table, against those that its own library reads"""
    peers = {"fcs": by_flowio, "laz": by_laspy, "h5ad": by_anndata}
    folders = [str(data / name) for name in ("formats/las", "formats/h5ad", "cytometry")]
    for entry in find(folders, POINT_SUFFIXES):
        try:
            table = open_table(Request(entry, str(scratch), TableReading()))
        except InputError as error:
            print(f"{entry.name}: not read, as {error}")
            continue
        selection = choose_columns([table])
        ours = read_rows(table, selection, 0, table.rows)[0]
        peer = peers.get(entry.name.rpartition(".")[2], by_pandas)
        theirs = np.asarray(peer(entry.paths[0], selection.features))
        np.testing.assert_allclose(ours, theirs, rtol=1e-6 if peer is by_flowio else 1e-14)
        print(f"{entry.name}: {ours.shape} equal {peer.__name__.replace('_', ' ')}")


def csv(scratch, data):
    """`ebem label` on 10 million points of 3 columns, from CSV and from Parquet"""
    points = draw(gaussians(3, 3, 12, 3.0), 10_000_000)[0]
    table = pa.table(list(points.T), names=["x", "y", "z"])
    pyarrow.parquet.write_table(table, scratch / "a.parquet")
    pyarrow.csv.write_csv(table, scratch / "a.csv")
    pyarrow.csv.write_csv(table[:5000], scratch / "warm.csv")
    del points, table
    ebem("label", scratch / "warm.csv", "-o", scratch / "warm")
    used = {n: ebem("label", scratch / f"a.{n}", "-o", scratch / n) for n in ("parquet", "csv")}
    print(f"Parquet {used['parquet']}; CSV {used['csv']}")
    print(f"CSV takes {used['csv'].seconds / used['parquet'].seconds:.2f} times as long")


if __name__ == "__main__":
    run_parts(__doc__, values, csv, data=True)
