"""Which worker process of a local cluster has which GPU."""

from importlib.util import find_spec
from typing import Any

from ebem_dist.engine.monitor.progress import log
from ebem_dist.mixture.devices import CPU_WORKER, visible_gpus

Options = dict[str, Any]


def needs_processes(device: str) -> bool:
    """A process uses one GPU, so threads would leave the others idle."""
    return device == "cuda" and len(visible_gpus()) > 1


def needs_threads(device: str) -> bool:
    """Whether a GPU may be used. Threads all reach it, and local worker processes might not."""
    return device != "cpu" and find_spec("triton") is not None and bool(visible_gpus())


def worker_options(one: Options, count: int, device: str) -> list[Options]:
    """The options of each nanny, in place of `count` that have the options `one` and a thread.

    Under "cuda" there is a worker for each GPU, and these share out the threads and the memory.
    Otherwise they fit on the CPU: each would load PyTorch, and take a gigabyte or so to do it.
    """
    gpus = visible_gpus()[:count] if device == "cuda" else []
    if not gpus:
        return [one | {"env": {CPU_WORKER: "1"}}] * count
    log.info("One worker for each GPU, %d in all", len(gpus))
    threads = (len(range(first, count, len(gpus))) for first in range(len(gpus)))
    return [
        one
        | {"nthreads": n, "memory_limit": n * one["memory_limit"]}
        | {"env": {"CUDA_VISIBLE_DEVICES": gpu}}
        for gpu, n in zip(gpus, threads, strict=True)
    ]
