"""Runs that are stopped, killed, crowded out or starved."""

import errno
import json
import os
import signal
import socket
import threading
from pathlib import Path

import dask
import numpy as np
import psutil
import pytest
from conftest import ebem
from distributed import Client, LocalCluster
from naive import blobs
from numpy.testing import assert_array_equal
from runs import Gate, assert_true_labels, finish, listeners, running, until

from ebem_dist import EbemError, label, open_store, segment
from ebem_dist.store import lease
from ebem_dist.store.folder import Folder
from ebem_dist.store.root import Root


@pytest.mark.parametrize(
    ("number", "send", "way"),
    [(signal.SIGTERM, os.kill, "--no-processes"), (signal.SIGINT, os.killpg, "--processes")],
    ids=["SIGTERM", "Ctrl-C"],
)
def test_a_signal_ends_the_run_in_order(
    photos, out, tmp_path, client, monkeypatch, number, send, way
):
    gate = Gate(tmp_path, monkeypatch, firm=False)
    command = ("segment", photos, "-o", out, "--workers", 1, way)
    with running(*command, start_new_session=True) as process:
        gate.wait(process)
        assert listeners(process.pid) == {"127.0.0.1"}
        send(process.pid, number)
        assert "run the same command" in finish(process, 128 + number)
    assert open_store(out).runs[-1]["error"]
    assert not list(out.glob("leases/[0-9]*"))
    segment(photos, out, client=client)
    assert_true_labels(out)


def test_a_live_run_keeps_its_store_and_a_killed_one_does_not(
    photos, out, tmp_path, client, monkeypatch
):
    gate = Gate(tmp_path, monkeypatch)
    with running("segment", photos, "-o", out) as process:
        gate.wait(process)
        with pytest.raises(EbemError, match="being written by another run"):
            segment(photos, out, client=client)
        process.kill()
        finish(process, -signal.SIGKILL)
    assert list(out.glob("leases/[0-9]*"))
    assert open_store(out).names == []
    assert "6 inputs are still to be labelled" in ebem("info", out).stdout
    segment(photos, out, client=client)
    assert_true_labels(out)


def test_a_run_on_another_machine_lives_while_it_beats(out, monkeypatch):
    folder = Folder.at(out)
    monkeypatch.setattr(lease, "BEAT", 0.02)
    monkeypatch.setattr(lease, "_host", iter("abc").__next__)
    with Root.writing(folder, "images") as first:
        with pytest.raises(EbemError, match="another run"):
            lease.Lease(folder)
        first.lease._stop.set()
        first.lease._heart.join()
        monkeypatch.setattr(lease, "EXPIRY", 0.1)
        with Root.writing(folder, "images") as second:
            with pytest.raises(EbemError, match="took over"):
                first.begin({})
            assert not (out / "g1").exists()
            with pytest.raises(EbemError, match="took over"):
                first.lease.claim.check()
            first.lease.release()
            second.check_lease()


def test_of_runs_that_start_together_one_gets_the_store(out):
    start, end, holders = threading.Barrier(8), threading.Barrier(8), []

    def contend():
        start.wait()
        try:
            with Root.writing(Folder.at(out), "images"):
                holders.append(True)
                end.wait(60)
        except EbemError:
            end.wait(60)

    threads = [threading.Thread(target=contend) for _ in range(8)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert holders == [True]


def test_a_full_disk_stops_the_run_and_blames_no_image(photos, out, client, monkeypatch):
    replace = Path.replace

    def full(draft, target):
        if "3.png" in target.parts:
            raise OSError(errno.ENOSPC, "No space left on device")
        return replace(draft, target)

    with monkeypatch.context() as patch, pytest.raises(EbemError, match=r"No space.*free space"):
        patch.setattr(Path, "replace", full)
        segment(photos, out, client=client)
    store = open_store(out)
    assert (store.failures, "3.png" in store.names) == ({}, False)
    assert not list(out.rglob("*.partial"))
    segment(photos, out, client=client)
    assert_true_labels(out)


def test_a_performance_report_replaces_only_an_earlier_one(photos, out, tmp_path):
    (path := tmp_path / "thesis.html").write_text("mine")
    with pytest.raises(EbemError, match="left alone"):
        segment(photos, out, performance_report=path)
    assert path.read_text() == "mine"
    for _ in range(2):
        segment(photos, out, performance_report=tmp_path / "dask.html")


def test_no_workers_is_an_error(photos, out):
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "protocol": "tcp"}
    with (
        LocalCluster(n_workers=0, scheduler_kwargs={"dashboard": False}, **options) as cluster,
        Client(cluster, set_as_default=False) as client,
        pytest.raises(EbemError, match=r"no worker for 0.3 s"),
    ):
        segment(photos, out, client=client, worker_timeout=0.3)


def test_a_scheduler_is_joined_or_its_absence_explained(photos, out, client):
    with socket.socket() as deaf, dask.config.set({"distributed.comm.timeouts.connect": "0.2s"}):
        deaf.bind(("127.0.0.1", 0))
        with pytest.raises(EbemError, match="Cannot join the scheduler"):
            segment(photos, out, scheduler=f"tcp://127.0.0.1:{deaf.getsockname()[1]}")
    segment(photos, out, scheduler=client.scheduler.address)
    assert_true_labels(out)
    assert client.nthreads()


def test_a_file_that_crashes_its_decoder_fails_alone_by_default(photos, out, tmp_path, monkeypatch):
    Gate(tmp_path, monkeypatch).open()
    for seed in range(2, 6):
        (photos / f"{seed}.png").unlink()
    (photos / "fatal.png").write_bytes((photos / "0.png").read_bytes())
    with running("segment", photos, "-o", out, "--log-json") as process:
        lines = [json.loads(line) for line in finish(process, 3).splitlines()]
    assert any("died" in line["message"] for line in lines)
    [(name, cause)] = open_store(out).failures.items()
    assert (name, "crash" in cause) == ("fatal.png", True)
    assert_true_labels(out, [0, 1])


def test_a_run_that_dies_twice_says_so(photos, out, tmp_path, monkeypatch):
    Gate(tmp_path, monkeypatch).open()
    (photos / "0.png").rename(photos / "fatal.png")
    with running("segment", photos, "-o", out, "--no-processes") as process:
        assert "twice by SIGSEGV" in finish(process, 1)


def test_workers_end_with_a_driver_that_is_killed(photos, out, tmp_path, monkeypatch):
    gate = Gate(tmp_path, monkeypatch)
    with running("segment", photos, "-o", out, "--processes") as process:
        gate.wait(process)
        family = psutil.Process(process.pid).children(recursive=True)
    until(lambda: not [p for p in family if p.is_running() and p.status() != "zombie"], 60)


_KILLER = """
import os, pathlib, signal
from ebem_dist.engine import shards

def dask_setup(worker):
    over_blocks, calls = shards._Pass.over_blocks, []

    def fatal(self, blocks, index):
        calls.append(index)
        if len(calls) == 2 and not (mark := pathlib.Path({mark!r})).exists():
            mark.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return over_blocks(self, blocks, index)

    fatal.__name__, fatal.__qualname__ = over_blocks.__name__, over_blocks.__qualname__
    shards._Pass.over_blocks = fatal
"""


def test_a_worker_killed_during_a_point_fit_changes_nothing(out, tmp_path, client, monkeypatch):
    np.save(points := tmp_path / "a.npy", blobs(0, 2_400_000, [[0, 0], [3, 0]])[0])
    straight = label(points, tmp_path / "straight.zarr", client=client)
    (script := tmp_path / "killer.py").write_text(_KILLER.format(mark=str(tmp_path / "killed")))
    monkeypatch.setenv("DASK_DISTRIBUTED__WORKER__PRELOAD", repr([str(script)]))
    with running("label", points, "-o", out, "--processes", "--workers", 2) as process:
        finish(process)
    assert (tmp_path / "killed").exists()
    assert open_store(out).fitted().digest == straight.fitted().digest
    assert_array_equal(open_store(out).labels(), straight.labels())
