"""Folders and files as laboratories have them, from the listing to the labels."""

import numpy as np
import pandas as pd
import pytest
import zarr
from naive import blobs
from numpy.testing import assert_array_equal
from sklearn.metrics import adjusted_rand_score
from table_helpers import stained_cells, write_fcs

from ebem_dist import label
from ebem_dist.errors import InputError, UsageError

X, TRUTH = blobs(0, 900, [[0, 0], [0, 11], [12, 0]])
FRAME = pd.DataFrame(X, columns=["x", "y"])


def test_label_files_and_empty_partitions_are_passed_over(tmp_path, out, client):
    for n in range(3):
        pd.DataFrame({"gate": TRUTH}).to_csv(tmp_path / f"gates{n}.csv", index=False)
    pd.Series(["T", "B"] * 450).to_csv(tmp_path / "kinds.csv", index=False, header=False)
    FRAME[:0].to_parquet(tmp_path / "part0.parquet")
    FRAME[:0].to_csv(tmp_path / "part1.csv", index=False)
    FRAME.to_parquet(tmp_path / "samples.parquet.gzip", compression="gzip")
    for _ in range(2):
        store = label(tmp_path, out, client=client)
        assert (store.names, store.failures) == (["samples.parquet.gzip"], {})
    assert_array_equal(store.labels(), TRUTH + 1)


def test_rows_with_missing_cells_are_labelled_beside_a_nearly_empty_column(tmp_path, out, client):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(0, 6, (3, 8))[TRUTH] + rng.normal(size=(900, 8)))
    frame = frame.mask(rng.random(frame.shape) < 0.05).add_prefix("c")
    frame.loc[:5, "retest"] = rng.normal(size=6)
    frame.to_csv(tmp_path / "a.csv", index=False)
    store = label(tmp_path / "a.csv", out, client=client)
    assert "retest" not in store.fitted().names
    assert adjusted_rand_score(TRUTH, store.labels()[:]) > 0.99


def test_fcs_is_transformed_by_default_and_names_no_patient(tmp_path, out, client):
    truth, signals, cells = stained_cells()
    write_fcs(tmp_path / "a.fcs", **cells)
    write_fcs(tmp_path / "b.fcs", **cells | {"markers": ["", "", "CD4", "CD19"]})
    write_fcs(tmp_path / "a2.fcs", **cells)
    done = np.c_[cells["events"][:, :2], np.arcsinh(signals / 150)]
    write_fcs(tmp_path / "c.fcs", **cells | {"events": done})
    with pytest.warns(UserWarning, match="2 inputs failed"):
        store = label(tmp_path, out, client=client)
    assert "no column 'CD8'" in store.failures["b.fcs"]
    assert "already transformed" in store.failures["c.fcs"]
    assert adjusted_rand_score(truth, store.labels("a.fcs")[:]) > 0.99
    assert store.fitted().predictor.preparation.transforms == ("none", "arcsinh:150", "arcsinh:150")
    assert not any(b"Jane" in path.read_bytes() for path in out.rglob("*") if path.is_file())
    plain = label(tmp_path / "a.fcs", tmp_path / "plain.zarr", client=client, transform="none", k=3)
    assert plain.fitted().predictor.preparation.transforms == ()


def test_classes_are_learnt_from_a_column_with_blanks(tmp_path, out, client):
    kinds = np.array(["soil", "leaf", "rock"])[TRUTH]
    FRAME.assign(kind=np.where(np.arange(900) % 10, "", kinds)).to_csv(
        tmp_path / "a.csv", index=False
    )
    FRAME.to_parquet(tmp_path / "b.parquet")
    store = label(tmp_path, out, client=client, train_column="Kind")
    names = {one.number: one.name for one in store.legend()}
    assert [names[number] for number in store.labels("b.parquet")[:]] == kinds.tolist()
    assert list(store.fitted().classes.inputs) == ["a.csv"]


def test_numbered_classes_keep_their_numbers_and_zero_is_never_guessed(tmp_path, out, client):
    numbers = np.array([7, 2, 30])[TRUTH]
    path = tmp_path / "a.parquet"
    FRAME.assign(gate=np.where(np.arange(900) % 4, 0, numbers)).to_parquet(path)
    with pytest.raises(UsageError, match="--unlabelled"):
        label(path, out, client=client, train_column="gate")
    store = label(path, out, client=client, train_column="gate", unlabelled="0")
    assert_array_equal(store.labels(), numbers)
    with pytest.raises(InputError, match="limit is 254 classes"):
        label(path, tmp_path / "other.zarr", client=client, train_column="x")


@pytest.mark.parametrize("transform", ["none", "log"])
def test_normalised_batches_share_their_labels_and_their_model(tmp_path, out, client, transform):
    (folder := tmp_path / "in").mkdir()
    batches = {"a": X, "b": 3 * X + 20, "c": X / 2 - 9}
    for name, values in batches.items():
        np.save(folder / name, np.exp(values) if transform == "log" else values)
    settings = {"normalise": True, "transform": transform, "exclude": "c.npy", "k": 3}
    assert_array_equal(
        label(folder, out, client=client, **settings).labels(), np.tile(TRUTH + 1, 2)
    )
    later = label(folder / "c.npy", tmp_path / "later.zarr", client=client, model=out)
    assert_array_equal(later.labels(), TRUTH + 1)


def test_variable_picks_one_array_of_a_zarr_group(tmp_path, out, client):
    group = zarr.open_group(tmp_path / "a.zarr")
    group.create_array("wanted", data=X)
    group.create_array("other", data=X[::-1] + 50)
    store = label(tmp_path / "a.zarr", out, client=client, variable="wanted", k=3)
    assert_array_equal(store.labels(), TRUTH + 1)
