"""Where a run's tasks go, and how much they may use."""

import math
from contextlib import suppress
from dataclasses import dataclass

from dask.utils import format_bytes, parse_bytes
from distributed import Client

from ebem_dist.engine import resource_limits
from ebem_dist.errors import UsageError
from ebem_dist.settings.running import Running

ALLOCATOR = {"MALLOC_TRIM_THRESHOLD_": 1 << 27, "MALLOC_MMAP_THRESHOLD_": 1 << 25}
"""For worker processes. Under Dask's 64 kB, page faults take a third of a run's time."""
PROCESS = 350e6
"""Bytes that a process needs before it does any work."""
TASK = 300e6
"""Bytes that one running task may need."""


@dataclass(frozen=True)
class Resources(Running):
    """The settings of a run, and what follows from them for a cluster on this machine."""

    device: str = "auto"
    task_memory: float = TASK
    """Bytes that the largest task needs."""

    @property
    def embedded_memory(self) -> int:
        """Bytes for all the processes together."""
        return memory_size(self.memory, "--memory") if self.memory else resource_limits.memory()

    @property
    def embedded_workers(self) -> int:
        """As many as were asked for or as there are cores, if the memory allows."""
        room = (self.embedded_memory - PROCESS) / self._worker_memory
        if self.workers and not self.memory:
            return self.workers
        return max(1, min(self.workers or resource_limits.cores(), int(room)))

    @property
    def most_task_memory(self) -> float:
        """What a task can have if it runs alone. Another machine's memory is not known."""
        if self.scheduler or self.cluster:
            return math.inf
        return max(TASK, self.embedded_memory - PROCESS * (1 + bool(self.processes)))

    def describe(self) -> str:
        if self.scheduler or self.cluster:
            return f"up to {format_bytes(int(TASK))} for each thread of the cluster's workers"
        count, limit = self.embedded_workers, format_bytes(self.embedded_memory)
        need = format_bytes(int(PROCESS + count * self._worker_memory))
        return f"up to {need} for {count} workers; data are kept within {limit}"

    @property
    def _worker_memory(self) -> float:
        return max(TASK, self.task_memory) + PROCESS * bool(self.processes)


def memory_size(value: object, shown: str) -> int:
    """Bytes from a size as a user gives it. `shown` is the user's word for it."""
    with suppress(ValueError):
        if (size := parse_bytes(str(value))) >= 500e6:
            return size
    raise UsageError(f"{shown} is {value!r}. Give 500MB or more, as in 2GB.")


def spare_memory(client: Client | None) -> float:
    """Bytes of data that the workers now present can keep beside their running tasks."""
    if client is None:
        return resource_limits.memory() / 4
    workers = client.scheduler_info(n_workers=-1)["workers"].values()
    share = resource_limits.memory() / max(len(workers), 1)
    spare = ((w["memory_limit"] or share) - PROCESS - TASK * w["nthreads"] for w in workers)
    return float(sum(0.6 * max(own, 0) for own in spare))
