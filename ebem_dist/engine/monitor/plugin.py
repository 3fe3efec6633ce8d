"""A run's figures, kept on the scheduler for the dashboard and for Prometheus."""

from collections import deque
from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any

from distributed import Scheduler, SchedulerPlugin
from tornado import web

TOPIC = "ebem"
_METRICS = {
    "k": ("components", "Components in the mixture"),
    "log_likelihood": ("log_likelihood", "Log-likelihood per point, in nats"),
    "gaussianity": ("gaussianity", "Weighted entropy gap of the components, in nats"),
    "inputs_done": ("inputs_done", "Images or point files that this run has finished"),
    "inputs_failed": ("inputs_failed", "Images or point files that failed in this run"),
    "inputs": ("inputs", "Images or point files that this run has to do"),
}


class Monitor(SchedulerPlugin):
    name, idempotent = TOPIC, True

    def __init__(self, adds_dashboard: bool) -> None:
        """Someone else's scheduler gets the page only if it has a dashboard already."""
        self._adds_dashboard = adds_dashboard
        self.figures: dict[str, Any] = {}
        self.steps: deque[dict[str, Any]] = deque(maxlen=2000)
        """The figures after each step of the latest fit."""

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

            page.add(scheduler, TOPIC)

        waiting = web.Application([(r".*", FirstRequest)])
        if any("Bokeh" in type(other).__name__ for other in application.applications):
            add_page()
        elif self._adds_dashboard:
            application.add_application(waiting)

    def log_event(self, topic: str, msg: Any) -> None:
        if topic != TOPIC:
            return
        self.figures = _collector().figures = msg
        if "k" not in msg:
            self.steps.clear()
        elif msg["stage"] == "Fitting" and msg["note"]:
            last = self.steps[-1] if self.steps else {}
            if any(last.get(name) != msg[name] for name in ("k", "log_likelihood")):
                self.steps.append(msg)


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
