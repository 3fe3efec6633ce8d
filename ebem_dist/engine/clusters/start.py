"""From resources to a running engine: starting a cluster, or joining one."""

from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager, suppress
from importlib.metadata import PackageNotFoundError, version

import dask
from distributed import Client, performance_report
from distributed.client import ClosedClientError
from distributed.comm.core import CommClosedError
from threadpoolctl import threadpool_limits

from ebem_dist.engine.clusters.config import configure
from ebem_dist.engine.clusters.local import embed
from ebem_dist.engine.monitor.plugin import watched
from ebem_dist.engine.monitor.progress import Progress, log
from ebem_dist.engine.resources import Resources
from ebem_dist.engine.tasks import Engine
from ebem_dist.errors import EbemError
from ebem_dist.fs import redact

# A graph holds 200 bytes for each input, and Dask would take that for data sent by mistake.
_LARGE_GRAPHS = {"distributed.admin.large-graph-warning-threshold": "1TB"}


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
