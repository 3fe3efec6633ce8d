"""Telling the user how far a run is: bars on a terminal, log lines elsewhere."""

import json
import logging
import math
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

log = logging.getLogger("ebem")
_LINE_EVERY = 10.0
_EVENT_EVERY = 0.5


class _Json(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {"time": record.created, "level": record.levelname, "message": record.getMessage()}
        figures = getattr(record, "figures", {}).items()
        finite = {k: v for k, v in figures if not isinstance(v, float) or math.isfinite(v)}
        return json.dumps(line | finite)


def log_to_stderr(level: int, as_json: bool) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Json() if as_json else logging.Formatter("%(message)s"))
    log.handlers, log.propagate = [handler], False
    log.setLevel(level)


class Progress:
    """Also keeps the time of each stage, and the figures that the dashboard shows."""

    def __init__(self, bars: bool = False) -> None:
        self.seconds: dict[str, float] = {}
        self.figures: dict[str, Any] = {"stage": "Working", "done": 0, "total": None, "note": ""}
        self.publish: Callable[[dict[str, Any]], None] = lambda _: None
        self._bars = bars
        self._draw: Callable[..., None] | None = None
        self._logged, self._published = time.monotonic(), 0.0

    @contextmanager
    def stage(self, name: str, total: int | None = None, unit: str = "") -> Iterator[None]:
        """The tasks submitted inside belong to a Dask span of this name."""
        from distributed import span

        started = self._logged = time.monotonic()
        self.figures.update(stage=name, done=0, total=total, unit=unit, note="")
        with ExitStack() as stack:
            stack.enter_context(span("ebem", name))
            if self._bars:
                self._draw = stack.enter_context(_bar(name))
            else:
                size = f" {total:,} {unit}" if total is not None else ""
                log.info("%s%s", name, size, extra={"figures": self.figures})
            self.update(urgent=True)
            yield
            self.update(urgent=True, done=total or 0)
        self._draw = None
        self.seconds[name] = round(self.seconds.get(name, 0) + time.monotonic() - started, 3)

    def update(self, urgent: bool = False, **figures: Any) -> None:
        self.figures.update(figures)
        now, shown = time.monotonic(), self.figures
        if urgent or now - self._published > _EVENT_EVERY:
            self._published = now
            self.publish(dict(shown))
        count = f"{shown['done']:,}/{shown['total']:,} {shown['unit']}" if shown["total"] else ""
        text = f"{count} {shown['note']}".strip()
        if self._draw is not None:
            self._draw(completed=shown["done"], total=shown["total"], text=text)
        elif now - self._logged > _LINE_EVERY:
            self._logged = now
            log.info("%s: %s", shown["stage"], text or "working", extra={"figures": shown})


@contextmanager
def _bar(name: str) -> Iterator[Callable[..., None]]:
    from rich import progress
    from rich.console import Console

    columns = (
        progress.TextColumn("{task.description:<20}"),
        progress.BarColumn(24),
        progress.TimeElapsedColumn(),
        progress.TextColumn("{task.fields[text]}", markup=False),
    )
    with progress.Progress(*columns, console=Console(stderr=True), refresh_per_second=5) as bars:
        task = bars.add_task(name, total=None, text="")
        yield lambda **changes: bars.update(task, **changes)
        bars.update(task, total=1, completed=1)
