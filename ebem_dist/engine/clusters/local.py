"""A cluster on this machine that only this run can submit work to."""

import logging
import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from multiprocessing import resource_tracker

import dask
from distributed import Client, Nanny, Scheduler, Security, SpecCluster, Worker, WorkerPlugin

from ebem_dist.engine.clusters import gpus
from ebem_dist.engine.resources import ALLOCATOR, PROCESS, Resources
from ebem_dist.engine.supervisor import collect_less
from ebem_dist.errors import EbemError

# What workers keep is planned, and a worker that paused over its limit would never go on.
_UNMANAGED = {
    f"distributed.worker.memory.{key}": False for key in ("target", "spill", "pause", "terminate")
}
# Or Dask would close a nanny whose worker crashes twice in 15 s, and nothing would replace it.
_PATIENT = {"distributed.deploy.lost-worker-timeout": "365d"}
_ALLOCATOR = {f"distributed.nanny.pre-spawn-environ.{k}": v for k, v in ALLOCATOR.items()}
_PROFILERS = ("distributed.worker.profile.enabled", "distributed.admin.system-monitor.gil.enabled")


class _CollectLess(WorkerPlugin):
    """Has a worker process collect garbage as seldom as the driver does."""

    def setup(self, worker: Worker) -> None:
        collect_less()


@contextmanager
def embed(resources: Resources) -> Iterator[Client]:
    profilers = dict.fromkeys(_PROFILERS, bool(resources.performance_report))
    with dask.config.set(_UNMANAGED | _PATIENT | _ALLOCATOR | profilers):
        try:
            with _sheltered() if resources.processes else nullcontext():
                try:
                    cluster = _cluster(resources)
                except RuntimeError:  # Dask replaces a worker that dies, unless it was starting.
                    cluster = _cluster(resources)
        except (RuntimeError, OSError) as error:
            raise EbemError(
                f"Cannot start the local cluster: {error}. Check --dashboard, "
                "and that TMPDIR names a writable folder."
            ) from None
        with cluster, Client(cluster, set_as_default=False) as client:
            yield client


@contextmanager
def _sheltered() -> Iterator[None]:
    """Threads that start inside, and the processes that they start, do not hear Ctrl-C.

    It goes to every process of a terminal, and each worker would print a traceback.
    """
    if os.name != "posix":
        yield
        return
    resource_tracker.ensure_running()  # Starting it later would undo the mask.
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _cluster(resources: Resources) -> SpecCluster:
    """Threads talk inside this process. Processes talk TLS on loopback, with one-off keys."""
    count, memory = resources.embedded_workers, resources.embedded_memory
    apart = resources.processes
    security = Security.temporary() if apart else Security(require_encryption=False)
    link = {"protocol": "tls://", "host": "127.0.0.1"} if apart else {"protocol": "inproc://"}
    common = link | {"security": security, "dashboard": False}
    worker = common | {
        "nthreads": 1 if apart else count,
        "memory_limit": max(int(memory - PROCESS) // count, 1) if apart else memory,
        "dashboard_address": "127.0.0.1:0",
        "silence_logs": logging.CRITICAL,
    }
    if apart:
        worker["plugins"] = [_CollectLess()]
    options = common | {"port": 0, "dashboard_address": resources.dashboard}
    each = gpus.worker_options(worker, count, resources.device) if apart else [worker]
    return SpecCluster(
        scheduler={"cls": Scheduler, "options": options},
        workers={
            i: {"cls": Nanny if apart else Worker, "options": own} for i, own in enumerate(each)
        },
        security=security,
        silence_logs=logging.CRITICAL,
    )
