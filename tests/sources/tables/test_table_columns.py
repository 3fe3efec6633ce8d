"""The choice of features, weight and identifier."""

import uuid
from itertools import count

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from table_helpers import opened

from ebem_dist.errors import InputError, InputSkipped
from ebem_dist.sources.tables.columns import (
    check_positions,
    check_table,
    choose_columns,
    selection_for,
)
from ebem_dist.sources.tables.reading import read_identifiers, read_rows

X, Y = [0.5, 2.5, 1.5, 9.5], [7, 3, 8, 1]


@pytest.fixture
def table(tmp_path):
    numbers = count()

    def make(columns, index=None):
        path = tmp_path / f"{next(numbers)}.parquet"
        pd.DataFrame(columns, index=index).to_parquet(path)
        return opened(path)

    return make


def test_columns_that_are_not_numbers_are_named(table):
    others = {
        "note": list("abcd"),
        "when": pd.date_range("2024", periods=4),
        "ok": [True] * 4,
        "blank": [np.nan] * 4,
    }
    selection = choose_columns([table({"x": X, **others})])
    assert (selection.features, selection.identifier) == (("x",), None)
    assert selection.passed_over == {
        "note": "text",
        "when": "dates or times",
        "ok": "true or false",
        "blank": "empty",
    }


@pytest.mark.parametrize(
    ("name", "ids"),
    [
        ("ID", Y),
        ("source_id", Y),
        ("CustomerID", Y),
        ("Unnamed: 0", Y),
        ("id", ["007", "b", "c", "d"]),
        ("n", [11, 12, 13, 14]),
        ("n", [2**60 + i for i in range(4)]),
    ],
)
def test_an_id_is_passed_over_and_carried(table, name, ids):
    made = table({"x": X, name: ids})
    selection = choose_columns([made])
    assert (selection.features, list(selection.passed_over)) == (("x",), [name])
    assert read_identifiers(made, selection, 1, 4).to_pylist() == ids[1:]


def test_a_row_number_may_be_stored_as_floats(table):
    assert choose_columns([table({"x": X, "n": [0.0, 1.0, 2.0, 3.0]})]).identifier == "n"


def test_a_pandas_index_is_an_id(table):
    selection = choose_columns([table({"x": X}, index=pd.Index(Y, name="plot"))])
    assert (selection.features, selection.identifier) == (("x",), "plot")


@pytest.mark.parametrize(
    "columns",
    [{"index": X}, {"humid": Y}, {"row": Y, "col": Y}, {"x": np.tile(np.arange(2000), 2)}],
)
def test_measurements_are_not_taken_for_ids(table, columns):
    assert choose_columns([table(columns)]).features == tuple(columns)


def test_an_id_is_a_feature_when_asked_for(table):
    selection = choose_columns([table({"id": Y, "x": X})], columns=[" X", "Id"])
    assert (selection.features, selection.identifier) == (("x", "id"), None)


@pytest.mark.parametrize(
    ("asked", "message"),
    [
        ({"columns": ["hieght"]}, "did you mean 'height'"),
        ({"weight_column": "mass"}, "no column 'mass'"),
        ({"columns": ["ab"]}, "may mean 'Ab' or 'AB'"),
        ({"columns": ["height"], "weight_column": "Height"}, "given twice"),
    ],
)
def test_wrong_names_are_explained(table, asked, message):
    with pytest.raises(InputError, match=message):
        choose_columns([table({"height": X, "Ab": Y, "AB": Y})], **asked)


def test_a_table_with_no_features_says_what_was_passed_over(table):
    with pytest.raises(InputError, match=r"id \(a row number.*--columns"):
        choose_columns([table({"id": Y})])


def test_files_are_matched_by_name_and_an_odd_one_fails_alone(table):
    odd, wordy = table({"z": X}), table({"x": list("abcd"), "y": Y})
    alike = [table({"x": X, "y": Y}), table({"Y": Y, "X ": X})]
    selection = choose_columns([odd, wordy, *alike])
    for made in alike:
        assert read_rows(made, selection, 0, 4)[0].T.tolist() == [X, Y]
    with pytest.raises(InputError, match="no column 'x'"):
        check_table(odd, selection)
    with pytest.raises(InputError, match="'x' holds text"):
        check_table(wordy, selection)


def test_only_an_id_that_was_asked_for_must_be_in_every_file(table):
    tables = [table({"id": Y, "x": X}), table({"x": X})]
    assert read_identifiers(tables[1], choose_columns(tables), 0, 4) is None
    with pytest.raises(InputError, match="no column 'id'"):
        check_table(tables[1], choose_columns(tables, id_column="id"))


def test_cellprofilers_bookkeeping_is_not_fitted(table):
    counts = ["ImageNumber", "ObjectNumber", "Number_Object_Number", "Parent_Nuclei", "label"]
    places = ["Metadata_Dose", "Location_Center_X", "Cells_AreaShape_Center_Y"]
    kept = {"AreaShape_EulerNumber": Y, "copy_number": Y, "Intensity": X}
    made = table(dict.fromkeys(counts, Y) | dict.fromkeys(places, X) | kept)
    assert choose_columns([made]).features == tuple(kept)


@pytest.mark.parametrize("labels", [{"gate": Y}, {"id": Y, "label": Y}, {"kind": list("abab")}])
def test_files_of_labels_never_decide_the_columns(table, labels):
    others, sample = [table(labels), table(labels)], table({"x": X, "y": Y})
    selection = choose_columns([*others, sample])
    assert selection.features == ("x", "y")
    with pytest.raises(InputSkipped, match="labels"):
        check_table(others[0], selection)


@pytest.mark.parametrize("suffix", ["csv", "parquet", "npy"])
def test_a_nearly_empty_column_is_passed_over_but_not_a_late_one(tmp_path, suffix):
    values, path = np.random.default_rng(0).normal(size=(5000, 3)), tmp_path / f"a.{suffix}"
    values[6:, 1] = values[:2000, 2] = np.nan
    frame = pd.DataFrame(values, columns=["1", "2", "3"]).add_prefix("" if suffix == "npy" else "c")
    writers = {
        "csv": lambda: frame.to_csv(path, index=False),
        "parquet": lambda: frame.to_parquet(path),
    }
    writers.get(suffix, lambda: np.save(path, values))()
    selection = choose_columns([made := opened(path)])
    assert selection.passed_over == {frame.columns[1]: "nearly empty"}
    np.testing.assert_array_equal(read_rows(made, selection, 0, 5000)[0], values[:, [0, 2]])


def test_a_models_columns_go_by_name_even_if_asked_for_in_another_order(table):
    made = table({"x": X, "y": Y, "z": X})
    assert selection_for(["x", "y"], [made], ["Y", "x"], None).features == ("x", "y")
    assert selection_for(["a", "b"], [made], ["z", "y"], None).features == ("z", "y")


def test_unnamed_columns_are_not_matched_across_files_of_different_widths(tmp_path):
    for name, columns in {"a": [X, Y], "b": [X, Y], "wide": [X, X, Y]}.items():
        np.save(tmp_path / name, np.transpose(columns))
    tables = [opened(path) for path in sorted(tmp_path.glob("*.npy"))]
    check_positions(tables[0], choose_columns(tables), [])
    check_positions(tables[2], choose_columns(tables), ["3"])
    with pytest.raises(InputError, match="column '3' that the others lack"):
        check_positions(tables[2], choose_columns(tables), [])


def test_embeddings_of_different_lengths_are_not_matched(table):
    short, long = (table({"v": [X[:length]] * 4}) for length in (2, 3))
    with pytest.raises(InputError, match="column 'v_3' that the others lack"):
        check_positions(long, choose_columns([short, short, long]), [])


@pytest.mark.parametrize("stored", [pa.uuid(), pa.binary(16)])
def test_uuids_are_carried_as_text(tmp_path, stored):
    ids = [uuid.UUID(int=2**127 + n) for n in range(4)]
    column = pa.array([one.bytes for one in ids], stored)
    pq.write_table(pa.table({"uuid": column, "x": X}), tmp_path / "a.parquet")
    made = opened(tmp_path / "a.parquet")
    assert read_identifiers(made, choose_columns([made]), 0, 4).to_pylist() == list(map(str, ids))
