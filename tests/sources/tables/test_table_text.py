"""Text tables give the clean file's values, or an error with the line and the remedy."""

import gzip

import numpy as np
import pytest
from table_helpers import load, opened

from ebem_dist.errors import InputError, UsageError
from ebem_dist.settings import checked
from ebem_dist.settings.tables import TableReading
from ebem_dist.sources.tables.columns import choose_columns
from ebem_dist.sources.tables.reading import read_identifiers, read_rows
from ebem_dist.sources.tables.text import reader

POINTS = [[1.5, -20.0], [3.25, 40.0], [0.5, 7.0]]
BODY = "1.5,-20\n3.25,40\n0.5,7\n"
CLEAN = "x,y\n" + BODY


@pytest.fixture
def saved(tmp_path):
    def save(content, name="points.csv"):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(reader, "_HEAD_CHARACTERS", 200)
    monkeypatch.setattr(reader, "_BLOCK_CHARACTERS", 97)


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.rstrip(),
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", "|"),
        CLEAN.replace(",", " , "),
        CLEAN.replace(",", "   ").replace("\n", " \n  "),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", " ").replace(".", ","),
        CLEAN.replace("-", "−"),
        CLEAN.replace("\n", ",\n"),
        "x,y\n" + BODY.replace("\n", ",\n"),
        "x,y,\n" + BODY,
        "Survey of 2024\n\n" + CLEAN,
        "Survey,\n,\n" + CLEAN,
        "sep=,\n" + CLEAN,
        "# made, by us\n" + CLEAN + "# end\n",
        "# x,y\n" + BODY,
        'x,y\n1.5,-20\n\n  \n,\n"",""\n#3 was lost\n3.25,40\n0.5,7\n\n',
        '"x", "y"\n"1,5", "-20"\n"3,25", "40"\n"0,5", "7"\n',
        "x,y\n15D-1,-2E1\n+3.25,40.\n.5,7\n",
        ",x,y\n0,1.5,-20\n1,3.25,40\n2,0.5,7\n",
        '"x" "y"\n"1" 1.5 -20\n"2" 3.25 40\n"3" 0.5 7\n',
        "x\ty\na\t1.5\t-20\nb\t3.25\t40\nc\t0.5\t7\n",
        "x y\n1 1.5 -20\n2 3.25 40\n3 0.5 7\n",
        'note,x,y\n"a\n\nb, c",1.5,-20\n5" disk,3.25,40\n#ff0000,0.5,7\n',
    ],
)
def test_ways_of_saving_give_the_clean_values(saved, content):
    selection, values = load(saved(content))
    assert selection.features == ("x", "y")
    assert values.tolist() == POINTS


@pytest.mark.parametrize(
    "content",
    [
        BODY,
        "Survey\n" + BODY,
        "Survey,\n,\n" + BODY,
        "3 2 0\n" + BODY.replace(",", "  "),
        "3\n" + BODY,
    ],
)
def test_columns_with_no_header_are_numbered(saved, content):
    selection, values = load(saved(content))
    assert selection.features == ("1", "2")
    assert values.tolist() == POINTS


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN + "3 rows\n", "line 5 .* footer"),
        ("x,y\n\n# note\n1,2\n3,4,5\n6,7\n8,9\n", "line 5 .* has 3 cell"),
        ("1.5\n" + BODY, "line 1 .*--skip-rows 1"),
        ("1.5,2,\n" + BODY, "line 1 .*--skip-rows 1"),
        ("id,x\na,1,2\nb,3,4\n", "line 1 .*--skip-rows 1"),
        ("x,y,z\n" + BODY, "line 1 .*--skip-rows 1"),
        ("4 2 0\n" + BODY.replace(",", " "), "promises 4 rows, but there are 3"),
        (CLEAN + "oops,1\n", "line 5 has 'oops' in column 'x'"),
        ("x,y\nabout 1,2\n" + BODY, "line 2 has 'about 1'"),
        ("x,y\n#DIV/0!,2\n" + BODY, "line 2 has '#DIV/0!'"),
        ("x,y\n(1.5),2\n(2.5),3\n", "line 2 .* plain numbers"),
        ("x,y\nm,kg\n" + BODY, "lines 1 and 2 .*--skip-rows"),
        ("x,y\n-,-\n" + BODY, "line 2 .* units"),
        ("x;y\n1,234;2\n5,678;3\n", "line 2 .*--decimal"),
        ("x\n1,5\n2,25\n", "line 1 .*--decimal"),
        ("400,410\n" + "1.5,2.5\n" * 6, "--header or --no-header"),
        ("n,x\na,1\nb,2\nTotal,3\n", "line 4 is marked 'Total'"),
        ('x,n\n1,"a\n2,b\n3,c"\n4,d\n', "line 2 opens a quote"),
        ('x,n\n1,a\n2,b\n3,"c\n', "line 4 opens a quote"),
        (b"x,n\n1,a\n2,caf\xe9\n", "line 3 .*--encoding"),
        (CLEAN.encode("utf-16"), "line 1 .*--encoding"),
        ("", "no rows"),
        ("x,y\n", "no rows"),
        pytest.param("1," * 5000 + "1\n", "limit is 4,096", id="wide"),
    ],
)
def test_doubtful_files_are_refused_with_the_cause(saved, content, message):
    with pytest.raises(InputError, match=message):
        load(saved(content))


@pytest.mark.parametrize(
    ("content", "options", "expected"),
    [
        ("x;y\n1,234;2\n", TableReading(decimal=","), [[1.234, 2]]),
        ("x;y\n1,234;2\n", TableReading(decimal="."), [[1234, 2]]),
        ("x;y\n1.234,5;2\n", TableReading(decimal=","), [[1234.5, 2]]),
        ("x\n1,5\n2,25\n", TableReading(decimal=","), [[1.5], [2.25]]),
        (CLEAN.replace(",", ":"), TableReading(separator=":"), POINTS),
        (CLEAN.replace(",", "\t\t"), TableReading(separator="space"), POINTS),
        ("400,410\n" + BODY, TableReading(header=True), POINTS),
        ("4,5\n" + BODY * 2, TableReading(header=False), [[4, 5], *POINTS, *POINTS]),
        ("a,b\n" + CLEAN, TableReading(skip_rows=1), POINTS),
        ("x,y\nm,kg\n" + BODY, TableReading(skip_rows=2, header=False), POINTS),
        (CLEAN.encode("utf-16"), TableReading(encoding="utf-16"), POINTS),
    ],
)
def test_each_flag_settles_its_doubt(saved, content, options, expected):
    assert load(saved(content), options)[1].tolist() == expected


@pytest.mark.parametrize("setting", [{"separator": "ab"}, {"decimal": ";"}, {"skip_rows": -1}])
def test_wrong_flags_are_refused(setting):
    with pytest.raises(UsageError, match="--" + next(iter(setting)).replace("_", "-")):
        checked(setting)


def test_a_header_that_is_blank_above_the_numbers_costs_no_row(saved):
    table = opened(saved(",gate\n0,T\n1,B\n2,\n"), TableReading(header=True))
    assert (table.rows, [column.name for column in table.columns]) == (3, ["index", "gate"])


def test_missing_values_keep_their_rows(saved):
    _, values = load(saved("x,y\nNA,n/a\n#N/A,1\n,2\nnull,?\n3.5,NaN\n"))
    nan = np.nan
    np.testing.assert_array_equal(values, [[nan, nan], [nan, 1], [nan, 2], [nan, nan], [3.5, nan]])


def test_a_fraction_after_many_whole_numbers_is_exact(saved):
    _, values = load(saved("x\n" + "7\n" * 50_000 + "1.5\n"))
    assert values[:, 0].tolist() == [7] * 50_000 + [1.5]


def test_lines_are_counted_across_blocks_and_line_breaks_in_cells(saved, small_blocks):
    rows = "".join(f'{i}.5,"two\nlines"\n\n' for i in range(100))
    assert load(saved("x,note\n" + rows))[1][:, 0].tolist() == [i + 0.5 for i in range(100)]
    with pytest.raises(InputError, match="line 302 has 'oops'"):
        load(saved("x,note\n" + rows + "oops,a\n"))


def test_a_stray_word_matters_only_in_a_chosen_column(saved):
    table = opened(saved(CLEAN + "oops,1\n"))
    values, _ = read_rows(table, choose_columns([table], columns=["y"]), 0, 4)
    assert values[:, 0].tolist() == [-20, 40, 7, 1]


@pytest.mark.parametrize(
    "ids", [["007", "8"], ["1.10", "1.1"], ["NA", "b"], [2**62 + 1, 5], ["9" * 25, "1"]]
)
def test_identifiers_stay_as_written(saved, ids):
    table = opened(saved(f"code,x\n{ids[0]},0.5\n{ids[1]},1.5\n"), id_column="Code")
    selection = choose_columns([table], id_column="code")
    assert read_identifiers(table, selection, 0, 2).to_pylist() == ids


def test_gzip_is_read_and_a_cut_off_one_refused(saved):
    packed = gzip.compress(CLEAN.encode())
    assert load(saved(packed, "a.CSV.GZ"))[1].tolist() == POINTS
    with pytest.raises(InputError, match="cut off"):
        load(saved(packed[:-9], "b.csv.gz"))
