"""A reader gets what was written or an error; `verify` finds damage, and a rerun mends it."""

import functools
import http.server
import shutil
import threading
from contextlib import suppress

import fsspec
import numpy as np
import pytest
from click.testing import CliRunner
from conftest import picture, write_photos
from naive import blobs
from numpy.testing import assert_array_equal
from runs import assert_true_labels

from ebem_dist import EbemError, export, label, open_store, segment, verify
from ebem_dist.cli import cli
from ebem_dist.jobs import run
from ebem_dist.store import root as roots
from ebem_dist.store.folder import Folder


@pytest.fixture(scope="module", params=["ome", "packed"])
def whole(request, tmp_path_factory, client):
    folder = tmp_path_factory.mktemp("whole")
    photos = write_photos(folder / "photos", 2)
    store = segment(
        photos, folder / "out.zarr", client=client, layout=request.param, confidence=True
    )
    return photos, folder / "out.zarr", store.fitted().digest


def flip(path, rng):
    data = bytearray(path.read_bytes())
    data[rng.integers(len(data))] ^= 1 << rng.integers(8)
    path.write_bytes(data)


HARMS = {
    "flipped": flip,
    "deleted": lambda path, _: path.unlink(),
    "emptied": lambda path, _: path.write_bytes(b""),
}


def read_everything(location, digest):
    store = open_store(location)
    assert store.names == ["0.png", "1.png"]
    assert (store.fitted().digest, [one.number for one in store.legend()]) == (digest, [1, 2, 3, 4])
    for seed in range(2):
        assert_array_equal(store.labels(f"{seed}.png")[...], picture(seed)[1] + 1)
        assert np.min(store.layer("confidence", f"{seed}.png")[...]) > 250


@pytest.mark.parametrize("harm", HARMS)
def test_harm_to_any_file_is_never_read_as_a_result(whole, harm):
    _, out, digest = whole
    rng = np.random.default_rng(0)
    for path in sorted(p for p in out.rglob("*") if p.is_file() and "backup" not in p.parts):
        original = path.read_bytes()
        HARMS[harm](path, rng)
        try:
            read_everything(out, digest)
        except EbemError:
            assert run.find_damage(roots.Root.open(Folder.at(out))).files, path
        finally:
            path.write_bytes(original)


@pytest.mark.parametrize(
    "pattern",
    [
        "zarr.json",
        "g1/zarr.json",
        "g1/model/means/c.*",
        "g1/model/record/c.*",
        "backup/g1/model/record/c.*",
        "manifest/*/c.0",
        "**/manifest/*/c.0",
        "g1/[ip]*/*/[0l]*/c.*",
    ],
)
def test_a_rerun_mends(whole, tmp_path, client, pattern):
    photos, source, digest = whole
    out = shutil.copytree(source, tmp_path / "out.zarr")
    for path in out.glob(pattern):
        path.write_bytes(b"")
    assert run.find_damage(roots.Root.open(Folder.at(out))).files
    assert "damaged" in segment(photos, out, client=client).runs[-1]["notes"][0]
    read_everything(out, digest)
    assert verify(out).files == []


def test_what_verify_finds_is_mended_however_large_the_store(
    photos, out, tmp_path, client, monkeypatch
):
    monkeypatch.setattr(run, "_CHECK_SECONDS", -1)
    segment(photos, out, client=client)
    assert CliRunner().invoke(cli, ["verify", str(out)]).exit_code == 0
    (out / "g1/images/3.png/0/c.0.0").unlink()
    with pytest.raises(EbemError, match=r"3\.png.*is missing"):
        export(out, tmp_path / "labels")
    result = CliRunner().invoke(cli, ["verify", str(out)])
    assert (result.exit_code, "3.png/0/c.0.0 is missing" in result.output) == (3, True)
    assert list(open_store(out).failures) == ["3.png"]
    assert segment(photos, out, client=client).runs[-1]["counts"]["done"] == 1
    assert_true_labels(out)


def test_a_lost_model_labels_nothing_and_a_refit_replaces_it(photos, out, client):
    segment(photos, out, client=client)
    for path in out.glob("**/g1/model/record/c.0"):
        path.unlink()
    write_photos(photos, 1, first=6)
    with pytest.raises(EbemError, match=r"record/c\.0 is missing"):
        segment(photos, out, client=client)
    segment(photos, out, client=client, refit=True)
    assert_true_labels(out, range(7))


def test_a_missing_chunk_of_points_is_an_error(tmp_path, out, client):
    np.save(tmp_path / "a.npy", blobs(0, 300, [[0, 0], [12, 0]])[0])
    store = label(tmp_path / "a.npy", out, client=client)
    (out / "g1/tables/a.npy/labels/c.0").unlink()
    with pytest.raises(EbemError, match="is missing"):
        store.to_dask().compute(scheduler="sync")


def test_a_store_reads_over_plain_http(whole):
    class Unlisted(http.server.SimpleHTTPRequestHandler):
        def list_directory(self, path):
            self.send_error(403)

        def log_message(self, *_):
            pass

    _, out, digest = whole
    handler = functools.partial(Unlisted, directory=out.parent)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/out.zarr"
        try:
            read_everything(url, digest)
            assert (len(open_store(url).runs), verify(url).files) == (1, [])
        finally:
            server.shutdown()


def test_a_store_on_a_file_system_with_real_folders(photos, out, client):
    """As SFTP is. fsspec's local:// has the same interface."""
    segment(photos, f"local://{out}", client=client)
    segment(photos, f"local://{out}", client=client, confidence=True, prune=True)
    assert not (out / "g1").exists()
    assert_true_labels(out)


def test_deleting_takes_a_name_with_brackets_as_it_is():
    system = fsspec.filesystem("memory")
    system.pipe({"/b/run1.zarr/g1/x": b"1", "/b/run[1].zarr/g1/x": b"2"})
    try:
        Folder("memory://b/run[1].zarr/g1").remove()
        assert system.find("/b") == ["/b/run1.zarr/g1/x"]
    finally:
        with suppress(FileNotFoundError):
            system.rm("/b", recursive=True)


def test_labels_reach_the_disk_before_the_root_points_to_them(photos, out, client, monkeypatch):
    unflushed, write, flush = set(), roots.fs.write, roots.fs.flush

    def noted(path, *arguments, **options):
        if path == f"{out}/zarr.json":
            assert not {one for one in unflushed if "/manifest/" in one or "/model/" in one}
        write(path, *arguments, **options)
        unflushed.add(path)

    monkeypatch.setattr(roots.fs, "write", noted)
    monkeypatch.setattr(roots.fs, "flush", lambda folder: (unflushed.clear(), flush(folder)))
    segment(photos, out, client=client)
    assert_true_labels(out)
