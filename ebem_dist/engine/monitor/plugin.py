"""A run's figures, kept on the scheduler for the dashboard and for Prometheus."""

from collections import deque
from collections.abc import Iterator
from functools import cache
from typing import Any

from distributed import Scheduler, SchedulerPlugin

from ebem_dist.engine.monitor import dashboard

TOPIC = "ebem"
FIT = ("k", "log_likelihood", "gaussianity")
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
        self.steps: deque[tuple[float, ...]] = deque(maxlen=2000)
        """The figures in `FIT`, after each step of the latest fit."""

    async def start(self, scheduler: Scheduler) -> None:
        dashboard.attach(scheduler, self._adds_dashboard)

    def log_event(self, topic: str, msg: Any) -> None:
        if topic != TOPIC:
            return
        self.figures = _collector().figures = msg
        if "k" not in msg:
            self.steps.clear()
        elif msg["stage"] == "Fitting" and msg["note"]:
            step = tuple(msg[name] for name in FIT)
            if not self.steps or self.steps[-1][:2] != step[:2]:
                self.steps.append(step)


class _Collector:
    def __init__(self) -> None:
        self.figures: dict[str, Any] = {}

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
