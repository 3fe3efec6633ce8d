"""Only the current files of a Delta Lake table are inputs."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from ebem_dist.errors import InputError
from ebem_dist.sources.listing.search import find
from ebem_dist.sources.tables import lakes
from ebem_dist.sources.tables.registry import POINT_SUFFIXES


@pytest.fixture
def lake(tmp_path):
    for name in ("a", "b", "day=1 May/c", "_change_data/d", "uncommitted"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / f"{name}.parquet").touch()
    (tmp_path / "_delta_log").mkdir()
    commit(tmp_path, 0, add="a")
    commit(tmp_path, 1, add="b")
    commit(tmp_path, 2, add="day=1%20May/c", remove="a")
    return tmp_path


def commit(root, version, more=(), **actions):
    lines = [{verb: {"path": f"{name}.parquet", **dict(more)}} for verb, name in actions.items()]
    (root / f"_delta_log/{version:020}.json").write_text("\n".join(map(json.dumps, lines)))


def names(path):
    return [entry.name for entry in lakes.current(find([str(path)], POINT_SUFFIXES), [str(path)])]


def test_dropped_files_are_left_out_unless_named(lake):
    assert names(lake) == ["b.parquet", "day=1 May/c.parquet"]
    assert names(lake / "a.parquet") == ["a.parquet"]


def test_a_checkpoint_stands_for_the_commits_that_were_cleaned_away(lake):
    (lake / f"_delta_log/{0:020}.json").unlink()
    with pytest.raises(InputError, match="lacks version 0"):
        names(lake)
    adds = pa.table({"add": [{"path": "a.parquet"}, None, {"path": "b.parquet"}]})
    pq.write_table(adds, lake / f"_delta_log/{1:020}.checkpoint.parquet")
    assert names(lake) == ["b.parquet", "day=1 May/c.parquet"]


def test_rows_deleted_within_a_file_stop_the_run(lake):
    commit(lake, 3, {"deletionVector": {"cardinality": 4}}, add="b")
    with pytest.raises(InputError, match="deletion vectors"):
        names(lake)


def test_other_tables_with_a_log_are_refused(lake):
    (lake / "metadata").mkdir()
    (lake / "metadata/v1.metadata.json").touch()
    with pytest.raises(InputError, match="Iceberg"):
        names(lake)
