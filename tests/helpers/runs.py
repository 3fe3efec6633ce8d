"""Starting, watching and comparing whole runs."""

import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import psutil
from conftest import picture
from PIL import Image

from ebem_dist import open_store

CONFIGS = Path(__file__).parents[2] / "cluster_configs"
HOLD = "0.png"

# Workers load this before any task. It acts on the file named below when that is labelled.
_PRELOAD = """
import os, pathlib, signal, time
from ebem_dist.jobs.images import inputs as image_inputs, writer as image_writer

def dask_setup(worker):
    label, read = image_writer.ImageWriter._label, image_inputs.OpenedImage.read
    gate = pathlib.Path({gate!r})

    def held(self, patch):
        if patch.name == {hold!r}:
            gate.with_name("reached").write_text(str(os.getpid()))
            while not gate.exists() and (worker.status.name == "running" or {firm}):
                time.sleep(0.05)
        return label(self, patch)

    def fatal(self, windows):
        if self.entry.name == "fatal.png":
            os.kill(os.getpid(), signal.SIGSEGV)
        return read(self, windows)

    image_writer.ImageWriter._label, image_inputs.OpenedImage.read = held, fatal
"""


class Gate:
    """Makes real workers wait before they label HOLD, and crash on any fatal.png."""

    def __init__(self, folder, monkeypatch, firm=True):
        """Unless it is `firm`, a worker that is asked to close gets through."""
        self._open, self._reached, script = folder / "open", folder / "reached", folder / "gate.py"
        script.write_text(_PRELOAD.format(gate=str(self._open), hold=HOLD, firm=firm))
        monkeypatch.setenv("DASK_DISTRIBUTED__WORKER__PRELOAD", repr([str(script)]))

    def wait(self, process):
        """The id of the process that is held."""
        until(lambda: process.poll() is not None or self._pid())
        assert process.poll() is None, process.communicate()
        return int(self._pid())

    def open(self):
        self._open.touch()

    def _pid(self):
        return self._reached.exists() and self._reached.read_text()


def until(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the awaited state never came"
        time.sleep(0.1)
    return result


@contextmanager
def running(*arguments, **options):
    command = [sys.executable, "-m", "ebem_dist", *map(str, arguments)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, **pipes, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def finish(process, status=0):
    """What the process wrote to its standard error."""
    errors = process.communicate(timeout=180)[1]
    assert process.returncode == status, errors
    assert "Traceback" not in errors, errors
    return errors


def listeners(*pids):
    """The addresses on which these processes and their descendants listen."""
    roots = [psutil.Process(pid) for pid in pids]
    family = (one for root in roots for one in (root, *root.children(recursive=True)))
    return {c.laddr.ip for one in family for c in one.net_connections() if c.status == "LISTEN"}


def assert_true_labels(location, seeds=range(6)):
    """The store holds exactly the pictures with these seeds, each labelled as it was drawn."""
    store = open_store(location)
    assert store.names == sorted(f"{seed}.png" for seed in seeds)
    for seed in seeds:
        np.testing.assert_array_equal(store.labels(f"{seed}.png")[...], picture(seed)[1] + 1)


def save(path, pixels):
    Image.fromarray(pixels).save(path)
