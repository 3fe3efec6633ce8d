"""Inputs that workers take in bulk get what they would get one by one."""

import numpy as np
import pytest
from conftest import COLOURS, picture, write_photos
from numpy.testing import assert_array_equal
from runs import save

from ebem_dist import segment
from ebem_dist.jobs import bulk, runner
from ebem_dist.jobs.images import inputs
from ebem_dist.store import manifest, root, segments


@pytest.fixture
def in_bulk(monkeypatch):
    """Call it to make a few inputs count as many, and fill several segments."""

    def switch():
        monkeypatch.setattr(bulk, "MANY", 4)
        monkeypatch.setattr(bulk, "SAMPLE", 2)
        for module in (segments, manifest, root, runner):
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
