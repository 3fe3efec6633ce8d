"""The jobs on point sets."""

import numpy as np
import pandas as pd
import pytest
import zarr
from conftest import ebem
from naive import blobs
from numpy.testing import assert_allclose, assert_array_equal

from ebem_dist import EBEM, fit, label, open_store
from ebem_dist.engine import shards
from ebem_dist.engine.tasks import Engine

X, TRUTH = blobs(0, 3000, [[0, 0], [0, 11], [12, 0]])
FRAME = pd.DataFrame({"id": np.arange(3000) + 7, "x": X[:, 0], "y": X[:, 1], "note": "text"})


def test_every_format_gives_the_same_labels(tmp_path, client):
    FRAME.to_parquet(tmp_path / "a.parquet")
    FRAME.to_csv(tmp_path / "a.csv.gz", sep=";", decimal=",", index=False)
    np.save(tmp_path / "a.npy", X)
    np.savetxt(tmp_path / "a.txt", X)
    zarr.create_array(tmp_path / "a.zarr", data=X, chunks=(700, 1))
    for path in list(tmp_path.iterdir()):
        store = label(path, tmp_path / f"{path.name}.out", client=client)
        assert_array_equal(store.labels(), TRUTH + 1)
        assert_allclose(store.model.means_, EBEM().fit(X).means_, atol=1e-9)
        assert "scratch" not in store.root.folder.children()


def test_the_command_names_what_it_passed_over_and_counts_missing_rows(tmp_path, out):
    frame = FRAME.copy()
    frame.loc[[3, 9], ["x", "y"]] = np.nan
    frame.to_csv(tmp_path / "a.csv", index=False)
    done = ebem("label", tmp_path / "a.csv", "-o", out, "--probabilities", "--log-density")
    assert done.returncode == 0, done.stderr
    for words in (
        "K = 3",
        "'id' is not fitted",
        "'note' is not fitted",
        "2 rows have",
    ):
        assert words in done.stdout
    store = open_store(out)
    assert_array_equal(store.labels(), (TRUTH + 1) * frame.y.notna())
    assert_array_equal(store.layer("ids"), FRAME.id)
    assert_allclose(store.layer("probabilities"), store.model.predict_proba(frame), atol=1e-6)
    assert_allclose(store.layer("log_density"), store.model.score_samples(frame), rtol=1e-6)


def test_columns_weights_and_text_ids(tmp_path, out, client):
    frame = FRAME.assign(w=TRUTH < 2, note=[f"{n:05}" for n in range(3000)]).astype({"w": float})
    frame.to_parquet(tmp_path / "a.parquet")
    settings = {"columns": ["y", "x"], "weight_column": "w", "id_column": "note"}
    store = label(tmp_path / "a.parquet", out, client=client, **settings)
    assert_allclose(store.model.means_, [[0, 0], [11, 0]], atol=0.1)
    assert store.layer("ids")[:].tolist() == frame.note.tolist()


def test_a_folder_that_gains_files(tmp_path, out, client, monkeypatch):
    monkeypatch.setattr("ebem_dist.sources.tables.sizes._SHARD_ROWS", 300)
    folder = tmp_path / "parts"
    folder.mkdir()
    FRAME[:2000].to_parquet(folder / "1.parquet", row_group_size=250)
    means = label(folder, out, client=client).model.means_
    FRAME[2000:][["y", "x", "id"]].to_csv(folder / "2.csv", index=False)
    FRAME[["x"]].to_csv(folder / "3.csv", index=False)
    with pytest.warns(UserWarning, match="3.csv.*'y'"):
        store = label(folder, out, client=client)
    assert store.runs[-1]["counts"].items() >= {"done": 1, "unchanged": 1, "failed": 1}.items()
    assert store.labels("1.parquet").nchunks == 8
    assert_array_equal(store.model.means_, means)
    assert_array_equal(store.labels(), TRUTH + 1)


def test_a_model_from_python_labels_files(tmp_path, out, client):
    outliers = np.array([[90, 90], [-70, 40]])
    EBEM().fit(pd.DataFrame(np.r_[X, outliers], columns=["x", "y"])).save(tmp_path / "model.zarr")
    pd.DataFrame({"y": [0, 11, 80], "x": [0, 0, 80], "z": 1.5}).to_csv(
        tmp_path / "a.csv", index=False
    )
    store = label(tmp_path / "a.csv", out, client=client, model=tmp_path / "model.zarr")
    assert store.labels()[:].tolist() == [1, 2, 4]
    assert store.legend()[-1].name == "noise"


def test_an_interrupted_fit_repeats_no_pass(tmp_path, client, monkeypatch):
    np.save(tmp_path / "a.npy", blobs(0, 1_200_000, [[0, 0], [3, 0]])[0])
    passes, gather = [], Engine.gather

    def counted(self, lazy, *arguments):
        passes.append(lazy[0].key.partition("-")[0])
        if passes == ["survey", "inspect", "expect"] and not straight:
            raise KeyboardInterrupt
        return gather(self, lazy, *arguments)

    monkeypatch.setattr(shards.Engine, "gather", counted)
    straight = True
    whole = fit(tmp_path / "a.npy", tmp_path / "whole.zarr", client=client).model
    expected, straight = passes.copy(), False
    passes.clear()
    with pytest.raises(KeyboardInterrupt):
        fit(tmp_path / "a.npy", tmp_path / "cut.zarr", client=client)
    passes.clear()
    resumed = fit(tmp_path / "a.npy", tmp_path / "cut.zarr", client=client).model
    assert passes == expected[2:]
    assert_array_equal(resumed.covariances_, whole.covariances_)
