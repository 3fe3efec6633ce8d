"""Point files come back in their own formats, whole and with their labels."""

import numpy as np
import pandas as pd
import pytest
from naive import blobs
from numpy.testing import assert_array_equal
from table_helpers import load, stained_cells, write_fcs, write_las

from ebem_dist import edit_classes, export, label
from ebem_dist.errors import EbemError


def test_fcs_gains_a_label_channel_and_loses_the_patient(tmp_path, out, client):
    flowio = pytest.importorskip("flowio")
    source = write_fcs(tmp_path / "a.fcs", **stained_cells()[2], p3g="2", timestep="0.01")
    store = label(source, out, client=client, k=3)
    [path] = export(store, tmp_path / "x", "fcs")
    before, after = flowio.FlowData(source), flowio.FlowData(path)
    assert after.pnn_labels == [*before.pnn_labels, "label"]
    assert_array_equal(after.as_array(), np.c_[before.as_array(), store.labels()])
    assert_array_equal(load(path)[1], load(source)[1])
    assert b"Jane" not in path.read_bytes()
    with pytest.raises(EbemError, match="not a LAS"):
        export(store, tmp_path / "x", "las")
    source.write_bytes(source.read_bytes() + b" ")
    with pytest.raises(EbemError, match="has changed"):
        export(store, tmp_path / "x", "fcs")


def test_las_gains_a_label_dimension_and_keeps_all_else(tmp_path, out, client):
    laspy = pytest.importorskip("laspy")
    truth, before = write_las(tmp_path / "a.laz")
    [path] = export(label(tmp_path / "a.laz", out, client=client, k=2), tmp_path / "x", "las")
    after = laspy.read(path)
    assert_array_equal(after.label, np.where(before.withheld, 0, truth + 1))
    assert_array_equal(after.xyz, before.xyz)
    for name in before.point_format.dimension_names:
        assert_array_equal(after[name], before[name])
    assert after.header.vlrs.get("ExtraBytesVlr")[0].extra_bytes_structs[0].no_data == [999]


def test_rows_labelled_at_other_times_keep_their_own_columns_and_meaning(tmp_path, out, client):
    (folder := tmp_path / "in").mkdir()
    for name in "ab":
        np.save(folder / name, blobs(0, 300, [[0, 0], [0, 11], [12, 0]])[0])
    label(folder, out, client=client, k=3, probabilities=True)
    (folder / "a.npy").unlink()
    store = label(folder, out, client=client, k=2, refit=True, probabilities=False, group="1")
    rows = pd.read_parquet(*export(store, tmp_path / "x", "parquet")).groupby("file")
    for name, own in rows:
        assert_array_equal(own["label"], store.labels(name))
    assert rows["probability_3"].count().tolist() == [300, 0]
    assert rows["model"].first().nunique() == 2


def test_probabilities_are_summed_for_joined_classes(tmp_path, out, client):
    points, truth = blobs(0, 300, [[0, 0], [0, 11], [12, 0]])
    label(points, out, client=client, k=3, probabilities=True)
    rows = pd.read_csv(*export(edit_classes(out, joins=[[1, 2]]), tmp_path / "x", "csv"))
    assert_array_equal(
        rows[["probability_1", "probability_3"]].round(), np.c_[truth < 2, truth == 2]
    )
