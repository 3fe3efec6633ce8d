"""The choice of features, weight and identifier."""

from itertools import count

import numpy as np
import pandas as pd
import pytest
from table_helpers import check_table, opened

from ebem_dist.errors import InputError
from ebem_dist.sources.tables.columns import choose_columns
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
        ("n", [0.0, 1.0, 2.0, 3.0]),
        ("n", [2**60 + i for i in range(4)]),
    ],
)
def test_an_id_is_passed_over_and_carried(table, name, ids):
    made = table({"x": X, name: ids})
    selection = choose_columns([made])
    assert (selection.features, list(selection.passed_over)) == (("x",), [name])
    assert read_identifiers(made, selection, 1, 4).to_pylist() == ids[1:]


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
