"""What limits a job on many cores: its fixed part, the driver's share, and the time under the GIL.

It needs py-spy, and the right to trace a child. On more than two cores it also times all of them.
"""

import os
import shutil
import sys
from pathlib import Path

from collection import segment
from large_points import write
from measure import EBEM_COMMAND, process, run_parts
from photographs import BASELINE, crops

CORES, RATE = sorted(os.sched_getaffinity(0)), 100


def on(cores, function, *arguments):
    """Child processes keep to so many cores."""
    os.sched_setaffinity(0, CORES[:cores])
    try:
        return function(*arguments)
    finally:
        os.sched_setaffinity(0, CORES)


def under_gil(scratch, *arguments):
    """Seconds for which some thread of the command holds the GIL, and the whole time."""
    spy = [Path(sys.executable).with_name("py-spy"), "record", "--gil", "--subprocesses"]
    spy += ["--nonblocking", "-r", RATE, "-f", "raw", "-o", stacks := scratch / "stacks"]
    usage = process(*spy, "--", *EBEM_COMMAND, *arguments, "-o", scratch / "spied.zarr")
    samples = sum(int(line.rpartition(" ")[2]) for line in stacks.read_text().splitlines())
    return samples / RATE, usage.seconds


def compare(scratch, command, small, large, ratio):
    """`large` is `ratio` times as much as `small`. The fixed part is where their line meets zero."""

    def run(folder, *options):
        shutil.rmtree(out := scratch / "out.zarr", ignore_errors=True)
        os.sync()
        return segment(folder, "-o", out, *options, command=command)

    few, many = (min(on(2, run, one, "--processes") for _ in range(3)) for one in (small, large))
    fixed = (ratio * few.seconds - many.seconds) / (ratio - 1)
    driver = ratio * (many.driver_cpu - few.driver_cpu) / (ratio - 1)
    print(f"Two processes: {many}\n  fixed {fixed:.1f} s; the driver's further CPU {driver:.1f} s")
    held, seconds = on(2, under_gil, scratch, command, large, "--no-processes")
    print(f"Two threads: {seconds:.1f} s, of which {held:.1f} s under the GIL")
    sixteen = fixed + max((many.seconds - fixed) / 8, driver)
    print(f"By arithmetic, 16 processes: {sixteen:.1f} s, {many.seconds / sixteen:.1f}x")
    if len(CORES) > 2:
        two, all_cores = (on(count, run, large).seconds for count in (2, len(CORES)))
        print(f"{len(CORES)} cores, by default: {all_cores:.1f} s, {two / all_cores:.1f}x")


def photographs(scratch, data):
    """20,000 different photographs"""
    large = crops(data, scratch / "large", 20_000)
    (small := scratch / "small").mkdir()
    for path in sorted(large.iterdir())[:5000]:
        (small / path.name).hardlink_to(path)
    compare(scratch, "segment", small, large, 4)
    print(f"scikit-learn: {process(sys.executable, BASELINE, large, scratch / 'baseline.zarr')}")


def points(scratch, _):
    """200 million points in Parquet"""
    compare(scratch, "label", write(scratch / "small", 20), write(scratch / "large", 200), 10)


if __name__ == "__main__":
    run_parts(__doc__, photographs, points, data=True)
