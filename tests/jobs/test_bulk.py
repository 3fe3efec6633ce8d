"""Inputs that workers take in bulk get what they would get one by one."""

import numpy as np
import pytest
from conftest import COLOURS, picture, write_photos
from distributed import get_task_stream
from numpy.testing import assert_array_equal
from runs import save

from ebem_dist import columns, segment
from ebem_dist.jobs import bulk
from ebem_dist.jobs.images import inputs
from ebem_dist.sources.listing import listing, walk
from ebem_dist.store import root, segments


@pytest.fixture
def in_bulk(monkeypatch):
    """Call it to make a few inputs count as many, and fill several segments."""

    def switch():
        monkeypatch.setattr(bulk, "MANY", 4)
        monkeypatch.setattr(bulk, "SAMPLE", 2)
        monkeypatch.setattr(listing, "BLOCK", 3)
        monkeypatch.setattr(walk, "IN_TASK", 2)
        monkeypatch.setattr(columns, "LARGE", 2)
        for module in (segments, root):
            monkeypatch.setattr(module, "ROWS", 4)

    return switch


@pytest.mark.parametrize("settings", [{}, {"layout": "packed"}, {"per_image": True}], ids=str)
def test_results_and_records_are_the_same(
    photos, out, tmp_path, client, in_bulk, monkeypatch, settings
):
    monkeypatch.setattr(inputs, "WINDOW_VALUES", 3 << 12)
    write_photos(photos, 9)
    (photos / "3.png").write_text("no image")
    save(photos / "4.png", picture(4, colours=np.r_[COLOURS, [[150, 20, 220]]])[0])
    save(photos / "6.png", picture(6, (128, 128))[0])  # It takes several windows.
    with pytest.warns(UserWarning, match="3.png"):
        plain = segment(photos, tmp_path / "plain.zarr", client=client, **settings)
        expected = {name: (plain.labels(name)[...], plain.record(name)) for name in plain.names}
        facts = (plain.failures, plain.totals, plain.runs[-1]["counts"])
        in_bulk()
        store = segment(photos, out, client=client, **settings)
    assert (store.failures, store.totals, store.runs[-1]["counts"]) == facts
    assert len(store.legend("4.png")) == 5  # Only an input outside the sample has the fifth colour.
    for name, (labels, record) in expected.items():
        assert_array_equal(store.labels(name), labels)
        for field in ("counts", "fingerprint", "paths", "digest", "generation"):
            assert getattr(store.record(name), field) == getattr(record, field)


def test_changed_inputs_are_written_beside_their_earlier_results(photos, out, client, in_bulk):
    in_bulk()
    segment(photos, out, client=client)
    for seed in range(6):
        save(photos / f"{seed}.png", picture(seed + 10)[0])
    store = segment(photos, out, client=client)
    for seed in range(6):
        assert_array_equal(store.labels(f"{seed}.png"), picture(seed + 10)[1] + 1)
        assert_array_equal(store.read(*store.history(f"{seed}.png")), picture(seed)[1] + 1)


def test_workers_list_and_compare_a_nights_changes(tmp_path, out, client, in_bulk):
    in_bulk()
    days = tmp_path / "days"
    for number in range(4):
        (days / f"day{number}").mkdir(parents=True)
    for number in range(12):
        save(days / f"day{number % 3}" / f"{number}.png", picture(number)[0])
    segment(days, out, client=client)
    (days / "day0" / "3.png").unlink()
    (days / "day1" / "4.png").rename(days / "day2" / "4.png")
    save(days / "day2" / "5.png", picture(20)[0])
    save(days / "day3" / "new.png", picture(21)[0])
    with get_task_stream(client) as tasks:
        store = segment(days, out, client=client)
    assert any(task["key"].startswith("list-") for task in tasks.data)
    counts = store.runs[-1]["counts"]
    assert [counts[key] for key in ("listed", "unchanged", "done", "gone")] == [12, 10, 2, 1]
    assert store.record("day0/3.png").status == "removed"
    assert store.record("day1/4.png").paths == (str(days / "day2" / "4.png"),)
    for name, seed in {"day2/5.png": 20, "day3/new.png": 21, "day0/3.png": 3}.items():
        assert_array_equal(store.labels(name), picture(seed)[1] + 1)
