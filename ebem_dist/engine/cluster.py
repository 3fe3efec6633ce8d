"""Starting a cluster that only this run can submit work to, or joining one."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

import dask
from dask.system import CPU_COUNT
from dask.utils import format_bytes
from distributed import Client, Nanny, Scheduler, Security, SpecCluster, Worker
from distributed.system import MEMORY_LIMIT
from threadpoolctl import threadpool_limits

from ebem_dist.engine import dashboard
from ebem_dist.engine.progress import Progress, log
from ebem_dist.engine.tasks import Engine
from ebem_dist.errors import EbemError

_PROCESS = 350e6
"""Bytes that a process needs before it does any work."""
_TASK = 300e6
"""Bytes that one running task may need."""

_EMBEDDED = {
    # What workers keep is planned, and a worker that paused over its limit would never go on.
    "distributed.worker.memory.target": False,
    "distributed.worker.memory.spill": False,
    "distributed.worker.memory.pause": False,
    "distributed.worker.memory.terminate": False,
    "distributed.worker.profile.enabled": False,
    "distributed.admin.system-monitor.gil.enabled": False,
}


@dataclass(frozen=True)
class Resources:
    """Where to run, and on how much."""

    workers: int | None = None
    processes: bool = False
    memory: int | None = None
    """Bytes for all the processes of an embedded cluster together."""
    scheduler: str | None = None
    cluster: str | None = None
    worker_timeout: float = 600.0
    dashboard: str = "127.0.0.1:0"
    performance_report: str | None = None

    @property
    def embedded_workers(self) -> int:
        """As many as were asked for, or as the job's cores and memory allow."""
        room = ((self.memory or MEMORY_LIMIT) - _PROCESS) / (_TASK + _PROCESS * self.processes)
        return self.workers or max(1, min(CPU_COUNT, int(room)))

    def describe(self) -> str:
        if self.scheduler or self.cluster:
            return f"up to {format_bytes(int(_TASK))} for each thread of the cluster's workers"
        count = self.embedded_workers
        need = _PROCESS + count * (_TASK + _PROCESS * self.processes)
        limit = format_bytes(self.memory or MEMORY_LIMIT)
        return f"up to {format_bytes(int(need))} for {count} workers; data are kept within {limit}"


def spare_memory(client: Client | None) -> float:
    """Bytes of data that the cluster's workers can keep beside their running tasks."""
    if client is None:
        return float(MEMORY_LIMIT / 4)
    workers = client.scheduler_info(n_workers=-1)["workers"].values()
    limits = ((w["memory_limit"] or MEMORY_LIMIT / len(workers), w["nthreads"]) for w in workers)
    return float(sum(max(0.6 * (limit - _PROCESS - _TASK * n), 0) for limit, n in limits))


@contextmanager
def start(resources: Resources, progress: Progress, client: Client | None) -> Iterator[Engine]:
    """A `client` that the caller brings is used, and left open."""
    with ExitStack() as stack:
        stack.enter_context(threadpool_limits(1))
        if client is not None or resources.scheduler:
            client, threads = client or stack.enter_context(_join(str(resources.scheduler))), 1
            log.info("Dashboard: %s", client.dashboard_link)
        else:
            client, threads = _embed(resources, stack), resources.embedded_workers
        progress.publish = lambda figures: client.log_event("ebem", figures)
        memory, timeout = spare_memory(client), resources.worker_timeout
        yield Engine(client, progress, threads=threads, memory=memory, worker_timeout=timeout)


def _join(address: str) -> Client:
    try:
        return Client(address, set_as_default=False)
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        raise EbemError(
            f"Cannot join the scheduler at {address}: {error}. Check the address, that the "
            "scheduler is running, and its TLS settings."
        ) from None


def _embed(resources: Resources, stack: ExitStack) -> Client:
    """Threads talk inside this process. Processes talk TLS on loopback, with one-off keys."""
    stack.enter_context(dask.config.set(_EMBEDDED))
    count, memory = resources.embedded_workers, resources.memory or MEMORY_LIMIT
    apart = resources.processes
    security = Security.temporary() if apart else Security(require_encryption=False)
    link = {"protocol": "tls://", "host": "127.0.0.1"} if apart else {"protocol": "inproc://"}
    common = link | {"security": security, "dashboard": False}
    worker = common | {
        "nthreads": 1 if apart else count,
        "memory_limit": max(int(memory - _PROCESS) // count, 1) if apart else memory,
        "dashboard_address": "127.0.0.1:0",
        "silence_logs": logging.CRITICAL,
    }
    options = common | {"port": 0, "dashboard_address": resources.dashboard}
    spec = {"cls": Nanny if apart else Worker, "options": worker}
    cluster = SpecCluster(
        scheduler={"cls": Scheduler, "options": options},
        workers=dict.fromkeys(range(count if apart else 1), spec),
        security=security,
        silence_logs=logging.CRITICAL,
    )
    stack.enter_context(cluster)
    log.info("Dashboard: %s", cluster.sync(dashboard.attach, cluster.scheduler))
    client: Client = stack.enter_context(Client(cluster, set_as_default=False))
    return client
