"""A run's figures, kept on the scheduler for the dashboard and for Prometheus."""

import asyncio
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

from distributed import Client, Scheduler, SchedulerPlugin
from tornado import web

from ebem_dist.engine.monitor.progress import Progress, log

TOPIC = "ebem"
REFRESH = 0.5
"""Seconds between redrawings of the page."""
_METRICS = {
    "k": ("components", "Components in the mixture"),
    "log_likelihood": ("log_likelihood", "Log-likelihood per point, in nats"),
    "gaussianity": ("gaussianity", "Weighted entropy gap of the components, in nats"),
    "inputs_done": ("inputs_done", "Images or point files that this run has finished"),
    "inputs_failed": ("inputs_failed", "Images or point files that failed in this run"),
    "inputs": ("inputs", "Images or point files that this run has to do"),
}


@contextmanager
def watched(client: Client, progress: Progress, ours: bool) -> Iterator[None]:
    """Send a run's figures, and then its end, to the scheduler. It is `ours` if we started it."""
    with suppress(ImportError):  # On a scheduler without the package, which is reported later.
        client.register_plugin(Monitor(adds_dashboard=ours))
        if link := _link(client, ours):
            log.info("Dashboard: %s", link)
    progress.publish, failure = lambda figures: client.log_event(TOPIC, figures), None
    try:
        yield
    except BaseException as error:
        failure = error
        raise
    finally:
        if client.status == "running":
            with suppress(OSError):  # A scheduler that has gone must not hide the run's own error.
                progress.end(failure)
        progress.publish = lambda _: None


def _link(client: Client, ours: bool) -> str | None:
    """The address of the EBEM page, if the scheduler has one."""
    server = getattr(getattr(client.cluster, "scheduler", None), "http_server", None)
    if server and ours:
        return f"http://{server.address}:{server.port}/{TOPIC}"
    if not ours and not client.run_on_scheduler(_has_dashboard):
        return None
    return str(client.dashboard_link).replace("/status", f"/{TOPIC}")


def _has_dashboard(dask_scheduler: Scheduler) -> bool:
    applications = dask_scheduler.http_application.applications
    return any("Bokeh" in type(other).__name__ for other in applications)


class Monitor(SchedulerPlugin):
    name, idempotent = TOPIC, True

    def __init__(self, adds_dashboard: bool) -> None:
        """Someone else's scheduler gets the page only if it has a dashboard already."""
        self._adds_dashboard = adds_dashboard
        self.figures: dict[str, Any] = {}
        self.steps: deque[dict[str, Any]] = deque(maxlen=2000)
        """The figures after each step of the latest fit."""
        self.viewers = 0

    async def start(self, scheduler: Scheduler) -> None:
        """Add our page to the dashboard, or both on the first request: imports take a second."""
        application = scheduler.http_application

        class FirstRequest(web.RequestHandler):
            def get(self) -> None:
                from distributed.dashboard.scheduler import connect

                if waiting in application.applications:
                    application.applications.remove(waiting)
                    connect(application, scheduler.http_server, scheduler)
                    add_page()
                self.redirect("/" + str(self.request.uri).lstrip("/\\"))

        def add_page() -> None:
            from ebem_dist.engine.monitor import page

            page.add(scheduler, TOPIC, REFRESH)

        waiting = web.Application([(r".*", FirstRequest)])
        if _has_dashboard(scheduler):
            add_page()
        elif self._adds_dashboard:
            application.add_application(waiting)

    async def before_close(self) -> None:
        """A cluster that closes with its run first lets open pages draw the end."""
        if self.viewers:
            await asyncio.sleep(2 * REFRESH)

    def log_event(self, topic: str, msg: Any) -> None:
        if topic != TOPIC:
            return
        self.figures = _collector().figures = msg
        if "k" not in msg:
            self.steps.clear()
        elif msg["stage"] == "Fitting":
            last = self.steps[-1] if self.steps else {}
            if any(last.get(name) != msg[name] for name in ("k", "log_likelihood")):
                self.steps.append({k: v for k, v in msg.items() if isinstance(v, int | float)})


class _Collector:
    figures: Mapping[str, Any] = {}

    def collect(self) -> Iterator[Any]:
        from prometheus_client.core import GaugeMetricFamily

        figures = self.figures
        for key, (name, meaning) in _METRICS.items():
            if figures.get(key) is not None:
                yield GaugeMetricFamily(f"ebem_{name}", meaning, figures[key])
        if figures:
            stage = GaugeMetricFamily("ebem_stage", "The stage under way", labels=["stage"])
            stage.add_metric([figures["stage"]], 1)
            yield stage


@cache
def _collector() -> _Collector:
    """Dask's /metrics serves the registry of the whole process, so one collector joins it."""
    from prometheus_client import REGISTRY

    REGISTRY.register(collector := _Collector())
    return collector
