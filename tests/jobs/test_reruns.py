"""The same command, night after night, over a folder that changes."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from conftest import COLOURS, picture, write_photos
from numpy.testing import assert_array_equal
from runs import assert_true_labels, save

from ebem_dist import EbemError, open_store, segment
from ebem_dist.jobs.images import inputs as image_inputs
from ebem_dist.store import pruning, root

layouts = pytest.mark.parametrize("layout", ["ome", "packed"])


@pytest.fixture
def run(photos, out, client):
    return lambda **settings: segment(photos, out, client=client, **settings)


@pytest.fixture
def decoded(monkeypatch):
    """The name of an image for each time that its pixels are read."""
    names, read = [], image_inputs.OpenedImage.read

    def counted(self, windows):
        names.append(self.entry.name)
        return read(self, windows)

    monkeypatch.setattr(image_inputs.OpenedImage, "read", counted)
    return names


def before_reading(monkeypatch, name, action):
    read = image_inputs.OpenedImage.read

    def disturbed(self, windows):
        if self.entry.name == name:
            action(Path(self.entry.paths[0]))
        return read(self, windows)

    monkeypatch.setattr(image_inputs.OpenedImage, "read", disturbed)


def files(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*") if path.is_file()}


def counts(store):
    return {name: count for name, count in store.runs[-1]["counts"].items() if count}


@layouts
def test_only_new_and_changed_files_are_decoded(run, photos, out, decoded, layout):
    digest, written = run(layout=layout).fitted().digest, files(out / "g1")
    decoded.clear()
    assert counts(run(layout=layout)) == {"listed": 6, "unchanged": 6}
    assert (decoded, files(out / "g1")) == ([], written)
    write_photos(photos, 1, first=6)
    save(photos / "2.png", picture(20, (24, 40))[0])
    store = run(layout=layout)
    assert sorted(decoded) == ["2.png", "6.png"]
    assert store.fitted().digest == digest
    assert_array_equal(store.labels("2.png"), picture(20, (24, 40))[1] + 1)
    for seed in (1, 3, 6):
        assert_array_equal(store.labels(f"{seed}.png"), picture(seed)[1] + 1)


def test_a_half_copied_file_fails_and_is_tried_again(run, photos, out):
    whole = (photos / "3.png").read_bytes()
    (photos / "3.png").write_bytes(whole[: len(whole) // 2])
    for _ in range(2):
        with pytest.warns(UserWarning, match="3.png"):
            assert counts(run())["failed"] == 1
    (photos / "3.png").write_bytes(whole)
    assert run().failures == {}
    assert_true_labels(out)


def test_a_file_that_turns_bad_keeps_its_last_labels_even_under_prune(run, photos):
    run()
    (photos / "3.png").write_bytes(b"no image")
    with pytest.warns(UserWarning, match="3.png"):
        store = run(prune=True)
    assert ("3.png" in store.names, list(store.failures)) == (False, ["3.png"])
    assert_array_equal(store.labels("3.png"), picture(3)[1] + 1)


@layouts
def test_a_superseded_result_stays_until_it_is_pruned(run, photos, out, layout):
    opened = run(layout=layout)
    save(photos / "2.png", picture(20)[0])
    run(group=2)
    store = run(group="none")
    assert_array_equal(opened.labels("2.png"), picture(2)[1] + 1)
    assert [one.generation for one in store.history("2.png")] == ["g1", "g2"]
    assert_array_equal(store.read(store.history("2.png")[0]), picture(2)[1] + 1)
    assert run(prune=True).history("2.png") == []
    assert [path.name for path in out.glob("**/g[0-9]")] == ["g3", "g3"]
    with pytest.raises(EbemError, match="is missing"):
        opened.labels("2.png")[...]


def test_a_young_file_waits(run, photos, out):
    for seed in range(5):
        os.utime(photos / f"{seed}.png", (0, 0))
    assert counts(run(min_age=3600)) == {"listed": 6, "done": 5, "too_young": 1}
    os.utime(photos / "5.png", (0, 0))
    run(min_age=3600)
    assert_true_labels(out)


def test_a_file_that_changes_while_it_is_read_waits(run, out, monkeypatch):
    with monkeypatch.context() as patch:
        before_reading(patch, "3.png", lambda path: path.write_bytes(path.read_bytes() + b"\0"))
        store = run()
    assert counts(store) == {"listed": 6, "done": 5, "pending": 1}
    assert "3.png" not in store.names
    run()
    assert_true_labels(out)


def test_a_file_that_vanishes_fails_alone(run, out, monkeypatch):
    before_reading(monkeypatch, "3.png", lambda path: path.unlink(missing_ok=True))
    with pytest.warns(UserWarning, match="3.png: it vanished"):
        run()
    assert run().failures == {}
    assert_true_labels(out, [0, 1, 2, 4, 5])


@layouts
def test_a_removed_file_is_marked_and_can_return(run, photos, out, tmp_path, decoded, layout):
    run(layout=layout)
    (photos / "1.png").rename(tmp_path / "1.png")
    assert run(layout=layout).records["1.png"].status == "removed"
    assert_true_labels(out)
    (tmp_path / "1.png").rename(photos / "1.png")
    decoded.clear()
    run(layout=layout)
    assert decoded == []
    assert_true_labels(out)


def test_prune_deletes_every_layer_even_if_interrupted(run, photos, out, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    run(confidence=True)
    assert len(list(out.rglob("1.png"))) == 2
    (photos / "1.png").unlink()
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(pruning, "_sweep", interrupt)
        run(confidence=True, prune=True)
    assert_true_labels(out, [0, 2, 3, 4, 5])
    assert "1.png" not in run(confidence=True, prune=True).records
    assert not list(out.rglob("1.png"))


def test_prune_takes_an_image_out_of_its_pack(run, photos, out):
    run(layout="packed")
    write_photos(photos, 1, first=6)
    before = run(layout="packed")
    for seed in (1, 6):
        (photos / f"{seed}.png").unlink()
    run(layout="packed", prune=True)
    assert_true_labels(out, [0, 2, 3, 4, 5])
    assert not any((out / "g1" / before.records[n].location).exists() for n in ("1.png", "6.png"))


def test_packs_take_few_files_and_read_as_groups_do(photos, out, tmp_path, client):
    write_photos(photos, 100)
    plain = segment(photos, tmp_path / "plain.zarr", client=client, confidence=True)
    packed = segment(photos, out, client=client, confidence=True, layout="packed")
    assert 0 < len(files(out / "g1/packs")) < 10
    assert packed.table.equals(plain.table)
    for name in ("0.png", "57.png", "99.png"):
        for layer in ("labels", "confidence"):
            assert_array_equal(packed.layer(layer, name), plain.layer(layer, name))


def test_what_a_pattern_leaves_out_is_not_gone(run, out):
    run()
    run(exclude="[0-3].png", prune=True)
    assert_true_labels(out)


def test_a_listing_error_deletes_nothing_and_is_recorded(run, photos, out):
    run()
    written = files(out / "g1")
    shutil.rmtree(photos)
    for words in ("does not exist", "no images"):
        with pytest.raises(EbemError, match=words):
            run(prune=True)
        assert words in open_store(out).runs[-1]["error"]
        photos.mkdir(exist_ok=True)
    assert files(out / "g1") == written


@pytest.mark.parametrize(("disk", "others"), [("disk", 6), ("site/disk", 20)])
def test_an_unmounted_disk_deletes_nothing(run, photos, out, disk, others):
    write_photos((photos / disk).parent, others)
    write_photos(photos / disk, 10)
    names, written = run().names, files(out / "g1")
    shutil.rmtree(photos / disk)
    with pytest.warns(UserWarning, match="every disk is mounted"):
        assert run(prune=True).names == names
    with pytest.raises(EbemError, match="every disk is mounted"):
        run(prune=True, refit=True)
    assert files(out / "g1") == written
    assert len(run(prune=True, allow_missing=True).records) == len(names) - 10


def test_new_labelling_settings_relabel_with_the_same_model(run, photos, out, decoded):
    digest = run().fitted().digest
    decoded.clear()
    (photos / "5.png").unlink()
    store = run(confidence=True)
    assert (store.fitted().digest, len(decoded)) == (digest, 5)
    assert np.min(store.layer("confidence", "0.png")) > 250
    assert "such as 5.png, and keep" in store.runs[-1]["notes"][0]
    assert_true_labels(out)


@pytest.mark.parametrize("settings", [{"group": 2}, {"refit": True, "k": 2}], ids=str)
def test_a_relabel_covers_all_inputs_and_archived_ones_keep_their_legend(run, photos, settings):
    legend = run().legend()
    (photos / "5.png").unlink()
    store = run(include="0.png", prune=False, **settings)
    assert (store.archived, len(store.names), len(store.legend())) == (["5.png"], 6, 2)
    assert all(len(np.unique(store.labels(f"{seed}.png"))) == 2 for seed in range(5))
    assert (store.legend("5.png"), len(store.fitted("5.png").numbers)) == (legend, 4)
    assert_array_equal(store.labels("5.png"), picture(5)[1] + 1)
    assert store.table["pixels"].sum() == 6 * picture(0)[1].size
    write_photos(photos, 1, first=5)
    assert len(np.unique(run().labels("5.png"))) == 2


def test_new_model_settings_need_refit(run, out):
    run(k=3)
    assert run().model.n_components_ == 3
    written = files(out)
    with pytest.raises(EbemError, match=r"-k differs.*--refit"):
        run(k=2)
    assert files(out) == written
    assert run(k=2, refit=True).model.n_components_ == 2


def test_drift_is_flagged_and_a_refit_keeps_the_numbers(run, photos):
    assert run().drifting == []
    image, truth = picture(9, colours=np.array([[150, 20, 220], COLOURS[3]]))
    save(photos / "violet.png", image)
    store = run()
    assert (store.drifting, counts(store)["drift"]) == (["violet.png"], 1)
    store = run(refit=True)
    assert store.drifting == []
    assert_array_equal(store.labels("0.png"), picture(0)[1] + 1)
    assert_array_equal(store.labels("violet.png"), np.array([5, 4])[truth])


def test_the_old_result_stands_until_a_refit_is_whole(run, out, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    run()
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(root.Root, "publish", interrupt)
        run(k=2, refit=True)
    assert_true_labels(out)
    assert "half made" in open_store(out).unfinished
    store = run(k=2, refit=True)
    assert store.unfinished is None
    assert (store.model.n_components_, counts(store)["unchanged"]) == (2, 6)


def test_a_long_manifest_is_compacted(run, photos, out, monkeypatch):
    monkeypatch.setattr(root, "_MOST_SEGMENTS", 2)
    run()
    save(photos / "0.png", picture(0)[0])
    assert len(run().history("0.png")) == 1
    assert len(list(out.glob("manifest/*/c.0"))) == 1
    assert_true_labels(out)
