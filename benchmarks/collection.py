"""Many small images: time and the driver's memory, reruns, and the costs that size a cluster.

python benchmarks/collection.py     (1.5 GB of disk and 700,000 inodes in TMPDIR)
"""

import os
import resource
import shutil
import subprocess
import sys
import time
from contextlib import suppress
from typing import NamedTuple

import imagecodecs
import numpy as np
import psutil
from measure import EBEM_COMMAND, process, run_parts
from PIL import Image
from skimage import data

from ebem_dist import open_store
from ebem_dist.engine.clusters.start import Resources, start
from ebem_dist.engine.monitor.progress import Progress

SIDE, NEW = 32, 100


class Cost(NamedTuple):
    seconds: float
    cpu: float
    """Seconds, of all processes."""
    driver_cpu: float
    driver_bytes: int

    def __str__(self):
        driver = f"driver {self.driver_cpu:.1f} s CPU, {self.driver_bytes / 1e9:.2f} GB"
        return f"{self.seconds:.1f} s, {self.cpu:.1f} s CPU; {driver}"


def segment(*arguments, command="segment"):
    """The driver is the command's processes, less the workers that it spawns."""
    started, before = time.perf_counter(), _children_cpu()
    command = [*EBEM_COMMAND, command, *map(str, arguments), "--quiet"]
    driver, peak, cpu = psutil.Popen(command, stdout=subprocess.DEVNULL), 0, 0
    while driver.poll() is None:
        with suppress(psutil.Error):
            own = [p for p in (driver, *driver.children()) if p.cmdline() == command]
            peak = max(peak, sum(p.memory_info().rss for p in own))
            cpu = max(cpu, sum(sum(p.cpu_times()[:2]) for p in own))
        time.sleep(0.1)
    if driver.returncode:
        sys.exit(f"{command} ended with status {driver.returncode}")
    return Cost(time.perf_counter() - started, _children_cpu() - before, cpu, peak)


def _children_cpu():
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def write_crops(folder, numbers):
    """Random crops of three photographs, a thousand to a folder."""
    photographs = [data.astronaut(), data.coffee(), data.chelsea()]
    rng = np.random.default_rng(numbers[0])
    for number in numbers:
        photograph = photographs[number % 3]
        y, x = rng.integers(np.array(photograph.shape[:2]) - SIDE)
        path = folder / f"{number // 1000:03}" / f"{number}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        crop = np.ascontiguousarray(photograph[y : y + SIDE, x : x + SIDE])
        path.write_bytes(imagecodecs.png_encode(crop, level=1))


def nightly(scratch, layout):
    firsts, images, out = {}, scratch / "images", scratch / "out.zarr"
    for count in (10_000, 100_000):
        write_crops(images, range(count))
        command = (images, "-o", out, "--layout", layout)
        firsts[count] = segment(*command)
        inodes = sum(1 + len(files) for _, _, files in os.walk(out))
        print(f"{count:,} images: {firsts[count]}; {inodes:,} inodes")
        print(f"  stages: {open_store(out).runs[-1]['seconds']}")
        print(f"  nothing new: {segment(*command)}")
        write_crops(images, range(count, count + NEW))
        cost, counts = segment(*command), open_store(out).runs[-1]["counts"]
        assert (counts["done"], counts["unchanged"]) == (NEW, count), counts
        print(f"  {NEW} new: {cost}", flush=True)
        shutil.rmtree(out)
    each = Cost(*((many - few) / 90_000 for few, many in zip(*firsts.values(), strict=True)))
    print(
        f"Each further image: workers {1e3 * (each.cpu - each.driver_cpu):.2f} ms CPU; "
        f"driver {1e3 * each.driver_cpu:.2f} ms CPU, {each.driver_bytes / 1e3:.1f} kB"
    )


def ome(scratch):
    """32 × 32 PNG files, an OME-Zarr group for each"""
    nightly(scratch, "ome")


def packed(scratch):
    """32 × 32 PNG files, packed"""
    nightly(scratch, "packed")


def thirty_thousand(scratch):
    """30,000 such files, packed, through the command and through Python"""
    write_crops(images := scratch / "images", range(30_000))
    print(f"Command: {segment(images, '-o', scratch / 'a.zarr', '--layout', 'packed')}")
    call = f"segment({str(images)!r}, {str(scratch / 'b.zarr')!r}, layout='packed')"
    print(f"Python: {process(sys.executable, '-c', f'from ebem_dist import segment; {call}')}")


def million(scratch):
    """A million such files, packed: a hundred thousand, each under ten names"""
    images, out = scratch / "images", scratch / "out.zarr"
    write_crops(images / "0", range(100_000))
    for copy in range(1, 10):
        shutil.copytree(images / "0", images / str(copy), copy_function=os.link)
    cost = segment(images, "-o", out, "--layout", "packed")
    print(f"{cost}; the driver's CPU is {cost.driver_cpu / 1e3:.3f} ms an image")
    print(f"  stages: {open_store(out).runs[-1]['seconds']}")
    print(f"  nothing new: {segment(images, '-o', out)}")


def per_task(_):
    """The driver's and scheduler's cost for a task that does nothing"""
    count = 4000
    with start(Resources(processes=True), Progress(), None) as engine:
        for tasks in (100, count):  # The first are to warm up.
            started = time.process_time()
            for _ in engine.map("nothing", list, ([n] for n in range(tasks)), int):
                continue
        print(f"{1e3 * (time.process_time() - started) / count:.2f} ms CPU a task")


def per_byte(scratch):
    """The cost of further 512 × 512 JPEG files, counted and labelled"""
    costs, counts, photograph = [], (100, 1100), data.astronaut()
    (images := scratch / "images").mkdir()
    for count in counts:
        for n in range(count):
            Image.fromarray(np.roll(photograph, n, axis=1)).save(images / f"{n}.jpg", quality=90)
        costs.append(segment(images, "-o", scratch / f"{count}.zarr", "--processes", "-k", 8).cpu)
    each, size = np.diff(costs)[0] / np.diff(counts)[0], (images / "0.jpg").stat().st_size
    print(
        f"{1e3 * each:.1f} ms CPU an image: {1e9 * each / photograph.nbytes:.1f} ns a decoded "
        f"byte, {1e9 * each / size:.0f} ns a byte of file"
    )


if __name__ == "__main__":
    run_parts(__doc__, ome, packed, thirty_thousand, million, per_task, per_byte)
