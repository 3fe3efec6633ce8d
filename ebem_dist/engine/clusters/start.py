"""From resources to a running engine: starting a cluster, or joining one."""

import math
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from importlib.metadata import PackageNotFoundError, version
from typing import Any

import dask
from distributed import Client, performance_report
from distributed.client import ClosedClientError
from distributed.comm.core import CommClosedError
from threadpoolctl import threadpool_limits

from ebem_dist import fs
from ebem_dist.engine.clusters import gpus
from ebem_dist.engine.clusters.config import configure
from ebem_dist.engine.clusters.local import embed
from ebem_dist.engine.monitor.plugin import watched
from ebem_dist.engine.monitor.progress import Progress, log
from ebem_dist.engine.resources import Resources
from ebem_dist.engine.tasks import Engine, Result
from ebem_dist.errors import EbemError, UsageError
from ebem_dist.fs import redact

_LARGE_GRAPHS = {
    # A graph names every input, and Dask would take that for data sent by mistake.
    "distributed.admin.large-graph-warning-threshold": "1TB",
    # Each connection would keep its last thousand messages, with their tasks, for debugging.
    "distributed.admin.low-level-log-length": 0,
}
_THREADS_THAT_SCALE = 4
"""Tasks hold the GIL for a tenth of their time or more, so further threads mostly wait for it."""
_LARGE_INPUT = 5e8
"""Bytes whose reading takes several times as long as the start of worker processes."""
_REPORT_TITLE = b"<title>Dask Performance Report</title>"


class LazyCluster(ExitStack):
    """A run's cluster. It starts when it is first needed, since many reruns have nothing to do."""

    def __init__(
        self, resources: Resources, progress: Progress, client: Client | None, may_spawn: bool
    ) -> None:
        """Processes import the main module again, so they are used unasked only with `may_spawn`."""
        super().__init__()
        self._resources, self._progress, self._client = resources, progress, client
        self._may_spawn = may_spawn
        self._engine: Engine | None = None
        if resources.performance_report:
            _refuse_to_overwrite(resources.performance_report)
        if gpus.needs_processes(resources.device):
            self.prefer_processes()

    @property
    def engine(self) -> Engine:
        if self._engine is None:
            self._engine = self.enter_context(start(self._resources, self._progress, self._client))
        return self._engine

    @property
    def most_task_memory(self) -> float:
        return math.inf if self._client else self._resources.most_task_memory

    def prefer_processes(self) -> None:
        if self._resources.processes is None:
            self._resources = replace(self._resources, processes=self._may_spawn)

    def suit_input_size(self, size: float) -> None:
        """Prefer processes for inputs of so many bytes, if there are more cores than threads can use."""
        resources = self._resources
        is_large = size >= _LARGE_INPUT and resources.embedded_workers > _THREADS_THAT_SCALE
        if is_large and not gpus.needs_threads(resources.device):
            self.prefer_processes()

    def spread(
        self, function: Callable[..., Result], items: Sequence[Any], *shared: Any
    ) -> list[Result]:
        """A `columns.Spread`. Work of its kind holds the GIL, so it asks for processes."""
        if self._engine is None:
            self.prefer_processes()
        return self.engine.spread(function, items, *shared)

    def make_room(self, task_memory: float) -> None:
        """Start again with fewer workers, if so many tasks of this size would not fit together."""
        before, self._resources = self._resources, replace(self._resources, task_memory=task_memory)
        is_local = self.most_task_memory < math.inf
        if is_local and self._resources.embedded_workers < before.embedded_workers:
            self.close()
            self._engine = None


def _refuse_to_overwrite(path: str) -> None:
    if (node := fs.look_up(path)) and (
        node.is_folder or (node.size and _REPORT_TITLE not in fs.read(path, 0, 4096))
    ):
        raise UsageError(
            f"{redact(path)} is not a performance report, so it was left alone. "
            "Give --performance-report another name."
        )


@contextmanager
def start(resources: Resources, progress: Progress, client: Client | None) -> Iterator[Engine]:
    """A `client` that the caller brings is used, and left open."""
    resources, remote = configure(resources)
    ours, threads = client is None and not resources.scheduler, 1
    with ExitStack() as stack:
        stack.enter_context(threadpool_limits(1))
        stack.enter_context(dask.config.set(_LARGE_GRAPHS))
        if client is None and resources.scheduler:
            client = stack.enter_context(_join(resources.scheduler))
        elif client is None and remote is not None:
            client = stack.enter_context(remote.start())
        elif client is None:
            client, threads = stack.enter_context(embed(resources)), resources.embedded_workers
        address = redact(getattr(client.scheduler, "address", "an unknown address"))
        stack.enter_context(_connected(client, address))
        stack.enter_context(watched(client, progress, ours))
        engine = Engine(
            client,
            progress,
            threads=threads,
            expected=remote.slots if remote else 1,
            worker_timeout=resources.worker_timeout,
        )
        engine.wait_for_worker()
        if client.cluster is None:
            _check_versions(client, address)
        if resources.performance_report:
            stack.enter_context(_reported(client, resources.performance_report))
        yield engine


def _join(address: str) -> Client:
    try:
        return Client(address, set_as_default=False)
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        raise EbemError(
            redact(f"Cannot join the scheduler at {address} ({error}). ")
            + "Check the address, that the scheduler is running, and its TLS settings."
        ) from None


def _check_versions(client: Client, address: str) -> None:
    wanted = version("ebem-dist")
    with suppress(PackageNotFoundError):
        found = client.run(version, "ebem-dist").values()
        if {client.run_on_scheduler(version, "ebem-dist"), *found} == {wanted}:
            return
    raise EbemError(
        f"The cluster at {address} lacks ebem-dist {wanted}. "
        "Install that version for its scheduler and every worker."
    )


@contextmanager
def _connected(client: Client, address: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        cut = isinstance(error, CancelledError | CommClosedError | ClosedClientError)
        if isinstance(error, EbemError) or (client.status == "running" and not cut):
            raise
        raise EbemError(
            f"The connection to the scheduler at {address} was lost. "
            "Check its log, and run again; finished work is kept."
        ) from None


@contextmanager
def _reported(client: Client, path: str) -> Iterator[None]:
    """Dask's performance report, of a run that ends well."""
    report = performance_report(path, mode="inline")
    with client.as_current():
        report.__enter__()
    yield
    try:
        with client.as_current():
            client.sync(report.__aexit__, None, None, None, code="")
    except OSError as error:
        log.warning("Cannot write %s: %s. Check the path.", redact(path), error.strerror)
