"""One job across three hosts, of which one is cut off midway.

The hosts are network namespaces, joined to each other and to nothing else. The first has the
scheduler and the command, and the others a worker each. All see this machine's files.
"""

import os
import subprocess
import sys
import uuid
from contextlib import ExitStack

import numpy as np
import pytest
from conftest import write_photos
from naive import blobs
from numpy.testing import assert_array_equal
from runs import until

from ebem_dist import label, open_store, segment

pytestmark = pytest.mark.service

ADDRESSES = [f"192.0.2.{number}" for number in (1, 2, 3)]  # A range reserved for examples.
SCHEDULER = f"tcp://{ADDRESSES[0]}:8786"
# With Dask's own 30 s each, the job goes the same way, but waits longer.
IMPATIENT = {
    "DASK_DISTRIBUTED__COMM__TIMEOUTS__TCP": "11s",
    "DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT": "5s",
}
# The worker takes its own link down as it starts a task, so the cut is never too early or late.
# It lives on, and finishes the task, but nobody hears of that.
PRELOAD = """
import subprocess
from distributed import WorkerPlugin

class Cut(WorkerPlugin):
    seen = 0

    def transition(self, key, start, finish, **_):
        if finish == "executing" and str(key).startswith({tasks!r}):
            self.seen += 1
            if self.seen == 2:
                subprocess.run(["ip", "-n", {host!r}, "link", "set", "wire", "down"], check=True)
                print("Cut off during", key, flush=True)

async def dask_setup(worker):
    await worker.plugin_add(Cut())
"""


def ip(command):
    subprocess.run(["ip", *command.split()], check=True)


class Hosts(ExitStack):
    """On exit, the processes that it started are killed, and then its namespaces deleted."""

    def __init__(self, folder):
        super().__init__()
        self.names, self.folder = [f"ebem-{uuid.uuid4().hex[:8]}" for _ in ADDRESSES], folder

    def connect(self):
        head, *others = self.names
        for name in self.names:
            ip(f"netns add {name}")
            self.callback(ip, f"netns delete {name}")
        ip(f"-n {head} link add name wire type bridge")
        for number, name in enumerate(others):
            ip(f"-n {head} link add name port{number} type veth peer name wire netns {name}")
            ip(f"-n {head} link set port{number} master wire up")
        for name, address in zip(self.names, ADDRESSES, strict=True):
            ip(f"-n {name} address add {address}/24 dev wire")
            ip(f"-n {name} link set wire up")
            ip(f"-n {name} link set lo up")

    def start(self, host, name, module, *arguments):
        command = ["ip", "netns", "exec", self.names[host], sys.executable, "-m", module]
        with (self.folder / f"{name}.log").open("w") as log:
            process = subprocess.Popen(
                [*command, *map(str, arguments)], stdout=log, stderr=log, env=os.environ | IMPATIENT
            )
        self.callback(process.wait)
        self.callback(process.kill)
        return process

    def log(self, name):
        return (self.folder / f"{name}.log").read_text()

    def run_and_cut(self, tasks, *arguments):
        """Run the command. The last host is cut off at its second task with one of these names."""
        preload = self.folder / "cut_off.py"
        preload.write_text(PRELOAD.format(tasks=tasks, host=self.names[2]))
        self.start(0, "scheduler", "dask", "scheduler", "--host", ADDRESSES[0], "--no-dashboard")
        until(lambda: "Scheduler at" in self.log("scheduler"), 60)
        worker = ["dask", "worker", SCHEDULER, "--no-nanny", "--no-dashboard", "--nthreads", 1]
        worker += ["--local-directory", self.folder, "--host"]
        self.start(1, "worker", *worker, ADDRESSES[1])
        self.start(2, "doomed", *worker, ADDRESSES[2], "--preload", preload)
        until(lambda: all("Registered to" in self.log(name) for name in ("worker", "doomed")), 60)
        command = self.start(0, "command", "ebem_dist", *arguments, "--scheduler", SCHEDULER)
        assert command.wait(timeout=240) == 0, self.log("command")
        assert "Traceback" not in self.log("command"), self.log("command")
        assert "Cut off during" in self.log("doomed"), "the job ended before the cut"
        assert f"Remove worker addr: tcp://{ADDRESSES[2]}" in self.log("scheduler")


@pytest.fixture
def hosts(tmp_path):
    with Hosts(tmp_path) as made:
        made.connect()
        yield made


def assert_same(location, undisturbed):
    found, right = open_store(location), open_store(undisturbed)
    assert found.names == right.names
    assert_array_equal(found.model.means_, right.model.means_)
    assert_array_equal(found.model.covariances_, right.model.covariances_)
    for name in right.names:
        assert_array_equal(found.labels(name)[...], right.labels(name)[...])


def test_a_host_is_cut_off_while_it_labels_images(hosts, tmp_path, out, client):
    photos = write_photos(tmp_path / "photos", 300)
    segment(photos, tmp_path / "undisturbed.zarr", client=client)
    hosts.run_and_cut(("label",), "segment", photos, "-o", out)
    assert_same(out, tmp_path / "undisturbed.zarr")


def test_a_host_is_cut_off_while_it_holds_points_for_a_fit(hosts, tmp_path, out, client):
    (points := tmp_path / "points").mkdir()
    for seed in range(6):
        np.save(
            points / f"{seed}.npy", blobs(seed, 1 << 20, [[0, 0], [4, 0], [0, 4]])[0].astype("f4")
        )
    label(points, tmp_path / "undisturbed.zarr", client=client)
    hosts.run_and_cut(("expect", "inspect"), "label", points, "-o", out)
    assert_same(out, tmp_path / "undisturbed.zarr")
