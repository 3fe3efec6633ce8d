"""Timing, memory and generated data for the benchmarks."""

import argparse
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil

EBEM_COMMAND = [sys.executable, "-m", "ebem_dist"]
HALVES = {"all": slice(None), "even": slice(0, None, 2), "odd": slice(1, None, 2)}
"""The values of --half, as slices of the images sorted by name."""


class Usage(NamedTuple):
    seconds: float
    gigabytes: float
    """The peak resident memory of the process and its children together."""
    output: str

    def __str__(self):
        return f"{self.seconds:.2f} s, {self.gigabytes:.2f} GB"


def process(*command, env=None):
    """Run a command to its end, which must be a success."""
    with tempfile.TemporaryFile("w+") as log:
        started, peak = time.perf_counter(), 0
        child = psutil.Popen(list(map(str, command)), stdout=log, stderr=log, env=env)
        while True:
            with suppress(psutil.NoSuchProcess):
                family = [child, *child.children(recursive=True)]
                peak = max(peak, sum(member.memory_info().rss for member in family))
            with suppress(subprocess.TimeoutExpired, psutil.TimeoutExpired):
                status = child.wait(0.2)
                break
        seconds = time.perf_counter() - started
        log.seek(0)
        output = log.read()
    if status:
        sys.exit(f"{command} ended with status {status}:\n{output}")
    return Usage(seconds, peak / 1e9, output)


def ebem(*arguments, env=None):
    return process(*EBEM_COMMAND, *arguments, env=env)


def timed(function, *arguments):
    started = time.perf_counter()
    result = function(*arguments)
    return time.perf_counter() - started, result


def best(function, *arguments, repeats=3):
    """The least time of several calls."""
    return min(timed(function, *arguments)[0] for _ in range(repeats))


def gaussians(seed, d, k, spread):
    """Weights, means and Cholesky factors of k components, with means `spread` σ from the origin."""
    rng = np.random.default_rng(seed)
    roots = rng.normal(size=(k, d, 4 * d)) / np.sqrt(4 * d)
    factors = np.linalg.cholesky(roots @ roots.transpose(0, 2, 1))
    return rng.dirichlet(np.full(k, 20)), rng.normal(size=(k, d)) * spread, factors


def draw(mixture, n, seed=0):
    """Shuffled float32 points, and each one's component."""
    weights, means, factors = mixture
    rng = np.random.default_rng(seed)
    truth = rng.choice(len(weights), n, p=weights)
    x = rng.standard_normal((n, means.shape[1]), np.float32)
    for k, (mean, factor) in enumerate(zip(means, factors, strict=True)):
        x[truth == k] = x[truth == k] @ factor.T.astype(np.float32) + mean
    return x, truth


def arguments(doc, parts, data=False):
    """Parse the command line: a data folder if one is needed, and the parts to run."""
    parser = argparse.ArgumentParser(description=doc, formatter_class=argparse.RawTextHelpFormatter)
    if data:
        parser.add_argument("data", type=Path, help="the folder of public data sets")
    parser.add_argument("--only", nargs="+", choices=list(parts), default=list(parts))
    return parser.parse_args()


def run_parts(doc, *parts, data=False):
    """Call each chosen part with a scratch folder, and the data folder if there is one."""
    named = {part.__name__: part for part in parts}
    options = arguments(doc, named, data)
    for name in options.only:
        print(f"\n## {named[name].__doc__}", flush=True)
        with tempfile.TemporaryDirectory() as scratch:
            named[name](Path(scratch), *([options.data] if data else []))
