"""Two inputs never share a result, and moving or adding a folder loses nothing."""

import functools
import http.server
import os
import shutil
import threading

import numpy as np
import pytest
import tifffile
from conftest import picture, write_photos
from numpy.testing import assert_array_equal
from runs import assert_true_labels, save

from ebem_dist import EbemError, segment


@pytest.fixture
def run(out, client):
    return lambda *inputs, **settings: segment(inputs, out, client=client, **settings)


def assert_shows(store, seeds):
    """`seeds` has the picture that each name stands for."""
    assert store.names == sorted(seeds)
    for name, seed in seeds.items():
        assert_array_equal(store.labels(name), picture(seed)[1] + 1)


def day(folder, *seeds):
    folder.mkdir(parents=True, exist_ok=True)
    for index, seed in enumerate(seeds):
        save(folder / f"{index}.png", picture(seed)[0])
    return folder


def test_a_second_folder_with_the_same_names(run, tmp_path):
    run(first := day(tmp_path / "day1", 0, 1))
    names = {"0.png": 0, "1.png": 1, "day2/0.png": 10, "day2/1.png": 11, "day2/2.png": 12}
    assert_shows(run(second := day(tmp_path / "day2", 10, 11, 12)), names)
    save(second / "9.png", picture(19)[0])
    assert_shows(run(second), names | {"day2/9.png": 19})
    for inputs in ([first, second], [tmp_path]):
        assert run(*inputs).runs[-1]["counts"]["unchanged"] == 6


def test_an_archived_input_is_not_taken_for_another_of_the_same_size_and_time(run, tmp_path):
    for name, seed in (("a", 0), ("b", 1)):
        (tmp_path / name).mkdir()
        tifffile.imwrite(tmp_path / name / "0.tif", picture(seed)[0])
        os.utime(tmp_path / name / "0.tif", (1, 1))
    run(tmp_path / "a")
    shutil.rmtree(tmp_path / "a")
    assert_shows(run(tmp_path / "b", allow_missing=True), {"0.tif": 0, "b/0.tif": 1})


@pytest.mark.parametrize("copy", [shutil.copy2, shutil.copyfile], ids=["same times", "new times"])
def test_a_moved_folder_keeps_its_results_under_prune(run, photos, out, tmp_path, copy):
    run(photos)
    moved = shutil.copytree(photos, tmp_path / "elsewhere/pictures", copy_function=copy)
    shutil.rmtree(photos)
    store = run(moved / "0.png", moved / "1.png", prune=True)
    assert {store.record(name).paths[0] for name in store.names} == set(map(str, moved.iterdir()))
    assert_true_labels(out)
    assert run(moved).runs[-1]["counts"]["done"] == (4 if copy is shutil.copyfile else 0)


def test_a_folder_that_is_missing_elsewhere_is_not_provably_gone(run, photos, tmp_path):
    run(photos, other := day(tmp_path / "other", 10))
    other.rename(tmp_path / "renamed")
    store = run(photos, prune=True)
    assert (store.archived, "not pruned" in store.runs[-1]["notes"][0]) == (["other/0.png"], True)
    assert len(run(photos, prune=True, allow_missing=True).names) == 6


def test_the_same_folder_by_a_link_is_the_same_inputs(run, photos, out, tmp_path):
    run(photos)
    (tmp_path / "link").symlink_to(photos)
    assert run(tmp_path / "link").runs[-1]["counts"]["unchanged"] == 6
    assert_true_labels(out)


def test_names_that_differ_in_case_have_folders_that_differ_in_more(run, photos):
    save(photos / "a.png", picture(7)[0])
    save(photos / "A.png", picture(8)[0])
    store = run(photos)
    assert store.location("a.png").lower() != store.location("A.png").lower()


def test_a_name_that_is_not_utf8_survives_the_manifest(run, photos):
    (photos / "0.png").rename(photos / (name := os.fsdecode(b"\xe9t\xe9.png")))
    assert name in run(photos).names
    assert run(photos).runs[-1]["counts"]["unchanged"] == 6


def test_a_stack_that_gains_a_slice_is_the_same_input(run, tmp_path):
    volume = write_photos(tmp_path / "volume", 2)
    run(volume, stack="slices")
    store = run(write_photos(volume, 3))
    assert (store.names, np.shape(store.labels())) == (["volume"], (3, 48, 64))
    assert run(volume, refit=True, reset="stack").names == ["0.png", "1.png", "2.png"]


def test_signed_urls_keep_their_results(run, photos, out):
    class Signed(http.server.SimpleHTTPRequestHandler):
        def send_head(self):
            return super().send_head() if "sig=" in self.path else self.send_error(404)

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(
        ("127.0.0.1", 0), functools.partial(Signed, directory=photos)
    ) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        urls = [f"http://127.0.0.1:{server.server_port}/{seed}.png?sig=secret" for seed in range(3)]
        try:
            run(*urls)
            assert run(urls[0] + "2", prune=True).runs[-1]["counts"]["unchanged"] == 1
            assert_true_labels(out, range(3))
            with pytest.raises(EbemError, match="2 are out of reach"):
                run(urls[0], confidence=True)
            os.utime(photos / "0.png", (0, 0))  # All that this server says of a change.
            assert run(*urls).runs[-1]["counts"]["done"] == 1
        finally:
            server.shutdown()
    assert not [p for p in out.rglob("*") if p.is_file() and b"secret" in p.read_bytes()]


def test_another_file_in_the_place_of_an_archived_one_is_a_new_input(run, tmp_path):
    run(inbox := day(tmp_path / "inbox", 0, 1))
    (inbox / "0.png").rename(tmp_path / "archived.png")
    run(inbox)
    seeds = {"0.png": 0, "1.png": 1, "inbox/0.png": 10}
    for settings in ({}, {}, {"confidence": True}):
        store = run(day(inbox, 10) if not settings else inbox, **settings)
        assert_shows(store, seeds)
        assert store.archived == ["0.png"]


@pytest.mark.parametrize("settings", [{}, {"confidence": True}], ids=["add", "relabel"])
def test_a_pattern_does_not_shrink_a_stack_unasked(run, tmp_path, settings):
    day(tmp_path / "in/volume", 0, 1, 2)
    run(tmp_path / "in", stack="slices")
    with pytest.raises(EbemError, match=r"stack volume has .*2\.png.*--allow-missing"):
        run(tmp_path / "in", exclude=["*2.png"], **settings)
    store = run(tmp_path / "in", exclude=["*2.png"], allow_missing=True, **settings)
    assert store.names == ["volume"]
    assert [record.shape[0] for record in (*store.history("volume"), store.record("volume"))] == [
        3,
        2,
    ]


def test_a_copied_stack_is_the_same_input(run, tmp_path):
    day(tmp_path / "in/volume", 0, 1, 2)
    run(tmp_path / "in", stack="slices")
    shutil.copytree(tmp_path / "in", tmp_path / "disk/in", copy_function=shutil.copyfile)
    shutil.rmtree(tmp_path / "in")
    store = run(tmp_path / "disk/in")
    assert (store.names, store.archived) == (["volume"], [])


def test_arrays_from_memory_move_with_their_store(client, out, tmp_path):
    [first] = segment([picture(0)[0]], out, client=client).given
    moved = shutil.move(out, tmp_path / "moved.zarr")
    store = segment([picture(1)[0]], moved, client=client, group=2)
    assert (len(store.names), store.archived, store.is_current(first)) == (2, [], True)
