"""Every format gives the same rows for any range."""

import pickle
from decimal import Decimal

import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import zarr
from table_helpers import load, opened

from ebem_dist.errors import InputError
from ebem_dist.settings.tables import TableReading
from ebem_dist.sources.tables.columns import choose_columns
from ebem_dist.sources.tables.reading import read_identifiers, read_rows

DATA = np.random.default_rng(0).normal(size=(5000, 3))
FRAME = pa.table(list(DATA.T), names=["a", "b.c", "d"])


def irregular(path):
    with pq.ParquetWriter(path, FRAME.schema) as writer:
        for first, last in [(0, 900), (900, 1000), (1000, 2500), (2500, 5000)]:
            writer.write_table(FRAME[first:last])


def lists(kind, **options):
    column = pa.array(DATA.tolist(), kind)
    return lambda path: pq.write_table(pa.table({"embedding": column}), path, **options)


def declared(shape, chunks):
    return lambda path: zarr.create_array(path, shape=shape, chunks=chunks, dtype="f4")


def constant(path):
    with pq.ParquetWriter(path, pa.schema({"x": pa.int8()}), max_rows_per_page=1 << 20) as writer:
        for _ in range(17):
            writer.write_table(pa.table({"x": np.zeros(1 << 20, "i1")}))


def image_group(path):
    zarr.open_group(path, attributes={"ome": {"multiscales": []}}).create_array("x", data=DATA)


def chunked(*chunks):
    return lambda path: zarr.create_array(path, data=DATA, chunks=chunks)


# For each file: its writer, the length of a piece where 1,000 is ideal, and whether it is copied.
FILES = {
    "small.parquet": (lambda path: pq.write_table(FRAME, path, row_group_size=300), 900, False),
    "large.parquet": (lambda path: pq.write_table(FRAME, path, row_group_size=1500), 1500, False),
    "huge.parquet": (lambda path: pq.write_table(FRAME, path), 1000, True),
    "irregular.parquet": (irregular, 1000, True),
    "df.parquet.gzip": (lambda path: pq.write_table(FRAME, path, row_group_size=500), 1000, False),
    "parquet.csv": (lambda path: pq.write_table(FRAME, path, row_group_size=500), 1000, False),
    "lists.parquet": (lists(pa.list_(pa.float64()), row_group_size=300), 900, False),
    "fixed.parquet": (lists(pa.list_(pa.float64(), 3)), 1000, True),
    "rows.npy": (lambda path: np.save(path, DATA), 1000, False),
    "columns.npy": (lambda path: np.save(path, np.asfortranarray(DATA)), 1000, False),
    "swapped.npy": (lambda path: np.save(path, DATA.astype(">f8")), 1000, False),
    "fields.npy": (lambda path: np.save(path, np.rec.fromarrays(DATA.T)), 1000, False),
    "small.zarr": (chunked(400, 2), 800, False),
    "huge.zarr": (chunked(5000, 3), 1000, True),
    "plain.txt": (lambda path: np.savetxt(path, DATA), 1000, True),
}


@pytest.fixture(autouse=True)
def small_shards(monkeypatch):
    monkeypatch.setattr("ebem_dist.sources.tables.sizes._SHARD_ROWS", 1000)
    monkeypatch.setattr("ebem_dist.sources.tables.sizes._BLOCK_VALUES", 1)


@pytest.mark.parametrize("name", FILES)
def test_any_range_of_any_format(tmp_path, name):
    write, shard_rows, is_copied = FILES[name]
    write(tmp_path / name)
    table = pickle.loads(pickle.dumps(opened(tmp_path / name, scratch=str(tmp_path / "scratch"))))
    assert (table.rows, table.shard_rows) == (5000, shard_rows)
    assert (tmp_path / "scratch").exists() == is_copied
    selection = choose_columns([table])
    for start, stop in [(0, 5000), (899, 3001), (4999, 6000), (7, 7)]:
        values, weights = read_rows(table, selection, start, stop)
        np.testing.assert_array_equal(values, DATA[start:stop], strict=True)
        assert values.flags.c_contiguous and weights is None
    by_id = choose_columns([table], id_column=table.columns[1].name)
    ids = read_identifiers(table, by_id, 899, 3001).to_pylist()
    assert list(map(float, ids)) == DATA[899:3001, 1].tolist()


@pytest.mark.parametrize("name", ["huge.parquet", "rows.npy", "small.zarr", "plain.txt"])
def test_input_and_scratch_may_be_urls(tmp_path, name):
    FILES[name][0](tmp_path / name)
    root, memory = f"memory://{tmp_path.name}", fsspec.filesystem("memory")
    memory.put(str(tmp_path / name), f"{root}/{name}", recursive=True)
    table = opened(f"{root}/{name}")
    np.testing.assert_array_equal(read_rows(table, choose_columns([table]), 0, 5000)[0], DATA)
    memory.rm(root, recursive=True)


def test_opening_twice_leaves_one_copy(tmp_path):
    np.savetxt(tmp_path / "a.txt", DATA)
    assert opened(tmp_path / "a.txt") == opened(tmp_path / "a.txt")
    assert len(list((tmp_path / "a.txt.scratch").iterdir())) == 5


@pytest.mark.parametrize(
    ("stored", "read"), [("f2", "f4"), ("f4", "f4"), ("u2", "f4"), ("i4", "f8"), ("f8", "f8")]
)
def test_float32_only_where_it_is_lossless(tmp_path, stored, read):
    column = np.array([5, 2, 9], stored)
    np.save(tmp_path / "a.npy", column)
    pq.write_table(pa.table({"x": column}), tmp_path / "a.parquet")
    for name in ("a.npy", "a.parquet"):
        expected = np.array([[5], [2], [9]], read)
        np.testing.assert_array_equal(load(tmp_path / name)[1], expected, strict=True)


def test_nulls_become_nan(tmp_path):
    columns = {"n": [4, None], "price": [None, Decimal("1.25")], "w": [None, 2.0]}
    pq.write_table(pa.table(columns), tmp_path / "a.parquet")
    table = opened(tmp_path / "a.parquet")
    values, weights = read_rows(table, choose_columns([table], weight_column="w"), 0, 2)
    np.testing.assert_array_equal(values, [[4, np.nan], [np.nan, 1.25]])
    np.testing.assert_array_equal(weights, [np.nan, 2])


def test_a_negative_weight_is_refused_with_its_row(tmp_path):
    np.save(tmp_path / "a.npy", [[0.5, 1], [0.7, 0], [0.1, -2]])
    table = opened(tmp_path / "a.npy")
    with pytest.raises(InputError, match="row 3 of the data has weight -2"):
        read_rows(table, choose_columns([table], weight_column="2"), 1, 3)


@pytest.mark.parametrize("name", ["small.parquet", "rows.npy"])
def test_a_cut_off_file_is_refused(tmp_path, name):
    path = tmp_path / name
    FILES[name][0](path)
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(InputError, match="cut off"):
        opened(path)


@pytest.mark.parametrize(
    ("name", "write", "message"),
    [
        ("a.npy", lambda path: np.save(path, np.array([{}])), "pickled"),
        ("a.npy", lambda path: np.save(path, np.zeros((2, 2, 2))), "reshape"),
        ("a.npy", lambda path: np.save(path, np.zeros((0, 2))), "no rows"),
        ("a.npy", lambda path: np.save(path, np.zeros((2, 2049))), "limit is 2,048"),
        ("a.npy", lambda path: np.save(path, np.zeros((2, 9000))), "transpose"),
        ("a.npy", lambda path: path.write_text("1,2\n3,4\n5,6\n"), "not a .npy"),
        ("a.parquet", lambda path: pq.write_table(FRAME[:0], path), "no rows"),
        ("a.zarr", image_group, "Zarr group.*--variable.*arrays: x"),
        ("a.zarr", declared((10**15, 2), (10**6, 2)), "declares 1,000,000,000 chunks"),
        ("a.zarr", declared((10**9, 2), (10**6, 2)), "declares 2,000,000,000 values in only"),
        ("a.zarr", declared((10**9, 2), (10**9, 2)), "limit of 1 GiB"),
        ("a.parquet", constant, "declares 17,825,792 values in only"),
        ("a.xlsx", lambda path: path.write_bytes(b"PK\x03\x04"), "spreadsheet.*CSV"),
        ("a.csv", lambda path: path.write_bytes(b"\xd0\xcf\x11\xe0"), "spreadsheet.*CSV"),
        ("a.dat", lambda path: path.write_bytes(b"\x89HDF\r\n"), "HDF5"),
    ],
)
def test_unusable_files_are_refused_with_the_cause(tmp_path, name, write, message):
    write(tmp_path / name)
    with pytest.raises(InputError, match=message):
        load(tmp_path / name)


def test_variable_picks_an_array_of_a_group_with_its_no_data(tmp_path):
    group = zarr.open_group(tmp_path / "a.zarr", attributes={"ome": {"multiscales": []}})
    group.create_array("x", data=DATA)
    group.create_array("y", data=np.array([[4, -999], [0, 2]]), attributes={"_FillValue": -999})
    np.testing.assert_array_equal(load(tmp_path / "a.zarr", variable="y")[1], [[4, np.nan], [0, 2]])


def test_list_columns_are_features_only_if_they_are_vectors(tmp_path):
    columns = {
        "x": [0.5, 0.1, 0.7],
        "vector": [[1.5, 2], None, [3, None]],
        "tokens": [[1, 2], [3, 4], [5, 6]],
        "ragged": [[1.5], [1, 2], [1]],
    }
    pq.write_table(pa.table(columns), path := tmp_path / "a.parquet")
    assert load(path)[0].features == ("x", "vector_1", "vector_2")
    for _, values in (load(path, variable="vector"), load(path, TableReading(columns=("vector",)))):
        np.testing.assert_array_equal(values, [[1.5, 2], [np.nan, np.nan], [3, np.nan]])


def test_a_late_list_of_another_length_is_refused_with_its_row(tmp_path):
    vectors = [[0.5, 1.5]] * 300 + [[0.5], [0.5, 1.5, 2.5]]
    pq.write_table(pa.table({"v": vectors}), tmp_path / "a.parquet")
    with pytest.raises(InputError, match="row 301 has 1 values in column 'v'"):
        load(tmp_path / "a.parquet")
