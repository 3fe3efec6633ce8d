"""SIGKILL for the driver or a worker, at 50 random moments of real runs.

After each kill, whatever a reader finds done must equal the uninterrupted run's result. Then the
same command runs again, and the whole store must equal it.

python benchmarks/faults.py
"""

import json
import shutil
import subprocess
import sys
import time
from collections import Counter
from contextlib import suppress
from itertools import product
from pathlib import Path

import numpy as np
import psutil
from measure import EBEM_COMMAND, draw, ebem, gaussians, run_parts
from PIL import Image
from skimage import data

from ebem_dist import open_store
from ebem_dist.errors import UsageError


def contents(location):
    """The model's digest and each finished input's labels; nothing before the first result."""
    try:
        store = open_store(location)
    except UsageError:
        return None, {}
    labels = {name: np.asarray(store.labels(name)).tobytes() for name in store.names}
    return store.fitted().digest, {
        name: (labels[name], store.records[name].counts) for name in labels
    }


def has_model(out):
    with suppress(FileNotFoundError):
        return json.loads((out / "zarr.json").read_bytes())["attributes"]["ebem"]["current"]


def launch(arguments, late):
    """The process, once it has begun to write; or if `late`, once it has stored its model."""
    command = [*EBEM_COMMAND, *map(str, arguments)]
    process = psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    while process.poll() is None and not (has_model if late else Path.exists)(arguments[3]):
        time.sleep(0.01)
    return process


def kill(process, whom, rng):
    """Whether there was such a process to kill."""
    with suppress(psutil.Error):
        if whom == "driver":
            process.kill()
            return process.wait() < 0
        family = process.children(recursive=True)
        if workers := [p for p in family if "--multiprocessing-fork" in p.cmdline()]:
            workers[rng.integers(len(workers))].kill()
            return True
    return False


def trials(scratch, count, command, inputs, *flags):
    out, rng = scratch / "out.zarr", np.random.default_rng(count)
    arguments = (command, inputs, "-o", out, "--workers", 2, *flags)
    ways = [("driver", "--no-processes"), ("worker", "--processes"), ("driver", "--processes")]
    ebem(*arguments)
    digest, expected = whole = contents(out)
    spans = {}
    for way, late in product(("--no-processes", "--processes"), (False, True)):
        shutil.rmtree(out)
        process, started = launch((*arguments, way), late), time.perf_counter()
        process.wait()
        spans[way, late] = time.perf_counter() - started
    seen, faults = Counter(), 0
    while seen.total() < count:
        whom, way = ways[seen.total() % len(ways)]
        late = bool(seen.total() % 4)  # Labelling is quick, and is where results could be lost.
        shutil.rmtree(out)
        process = launch((*arguments, way), late)
        time.sleep(moment := rng.random() * spans[way, late])
        if process.poll() is not None:
            spans[way, late] = moment  # The machine is less busy than when it was timed.
            continue
        if not kill(process, whom, rng):
            process.wait()
            continue
        model, done = contents(out)
        sound = model in (None, digest) and done.items() <= expected.items()
        if status := process.wait() if whom == "worker" else 0:
            print(f"  The run ended with status {status} after it lost a worker")
        ebem(*arguments)
        if status or not sound or contents(out) != whole:
            faults += 1
            print(f"  FAULT: {whom} {way} at {moment:.2f} s; the reader's view was sound: {sound}")
        share = "all" if len(done) == len(expected) else "some" if done else "none"
        seen[f"{whom} killed with {f'{share} done' if model else 'no model yet'}"] += 1
    print("".join(f"  {number:2} × {what}\n" for what, number in sorted(seen.items())), end="")
    print(f"{count} kills, {faults} faults", flush=True)
    if faults:
        sys.exit(1)


def photographs(scratch):
    """600 small ones, and one large enough to be written by several tasks."""
    (folder := scratch / "images").mkdir()
    photograph = data.astronaut()
    for n in range(600):
        Image.fromarray(np.roll(photograph, n, axis=1)[:256, :384]).save(folder / f"{n}.jpg")
    Image.fromarray(np.tile(photograph, (6, 6, 1))).save(folder / "300-large.tif")
    return folder


def ome(scratch):
    """Images, an OME-Zarr group for each"""
    trials(scratch, 18, "segment", photographs(scratch))


def packed(scratch):
    """Images, packed"""
    trials(scratch, 17, "segment", photographs(scratch), "--layout", "packed")


def points(scratch):
    """Eight million points in eight files"""
    (folder := scratch / "points").mkdir()
    for n in range(8):
        np.save(folder / f"{n}.npy", draw(gaussians(0, 3, 5, 2), 1_000_000, n)[0])
    trials(scratch, 15, "label", folder)


if __name__ == "__main__":
    run_parts(__doc__, ome, packed, points)
