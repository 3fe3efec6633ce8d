"""Telling the user how far a run is: bars on a terminal, log lines elsewhere."""

import json
import logging
import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

from ebem_dist.fs import redact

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


def duration(seconds: float) -> str:
    minutes = round(seconds / 60)
    if seconds < 100:
        return f"{seconds:.1f} s" if seconds < 10 else f"{seconds:.0f} s"
    return f"{minutes} min" if minutes < 100 else f"{minutes // 60} h {minutes % 60} min"


class Progress:
    """Also keeps the time of each stage, and the figures that the dashboard shows.

    A stage counts `done` of a `total` in some `unit`, from which come its `rate` a second and its
    `seconds_left`. One that has phases, as a fit does, changes its unit to start a new count.
    """

    def __init__(self, bars: bool = False, clock: Callable[[], float] = time.monotonic) -> None:
        self.seconds: dict[str, float] = {}
        self.figures: dict[str, Any] = {"stage": "Working", "done": 0, "total": None}
        self.figures |= {"unit": "", "note": ""}
        self.planned: Sequence[str] = ()
        """The stages that the run expects, so that the dashboard can show what is to come."""
        self.failures: dict[str, str] = {}
        """The cause for each of the inputs that the dashboard lists as failed."""
        self.publish: Callable[[dict[str, Any]], None] = lambda _: None
        self._bars, self._clock = bars, clock
        self._draw: Callable[..., None] | None = None
        self._stages: dict[str, dict[str, Any]] = {}
        self._logged = self._started = self._count_began = self._advanced = clock()
        self._published = -math.inf

    @contextmanager
    def stage(self, name: str, total: int | None = None, unit: str = "") -> Iterator[None]:
        """The tasks submitted inside belong to a Dask span of this name."""
        from distributed import span

        started = self._started = self._logged = self._count_began = self._clock()
        self.figures.update(stage=name, done=0, total=total, unit=unit, note="")
        self._stages[name] = {"finished": False}
        with ExitStack() as stack:
            stack.enter_context(span("ebem", name))
            if self._bars:
                self._draw = stack.enter_context(_bar(name))
                stack.callback(setattr, self, "_draw", None)
            else:
                noun = unit.removesuffix("s") if total == 1 else unit
                size = f" {total:,} {noun}" if total is not None else ""
                log.info("%s%s", name, size, extra={"figures": self.figures})
            self.update(urgent=True)
            yield
            self._stages[name]["finished"] = True
            self.update(urgent=True, done=total or 0, total=total, unit=unit)
        self.seconds[name] = round(self.seconds.get(name, 0) + self._clock() - started, 3)

    def update(self, urgent: bool = False, **figures: Any) -> None:
        now, shown = self._clock(), self.figures
        if figures.get("unit", shown["unit"]) != shown["unit"]:
            self._count_began = self._advanced = now
        elif figures.get("done", shown["done"]) != shown["done"]:
            self._advanced = now
        shown.update(figures)
        shown.update(self._pace(now))
        if (stage := self._stages.get(shown["stage"])) and (urgent or not stage["finished"]):
            stage.update(shown, seconds=now - self._started)
        if urgent or now - self._published > _EVENT_EVERY:
            self._published = now
            self._send()
        if self._draw is not None:
            self._draw(completed=shown["done"], total=shown["total"], text=self._words())
        elif now - self._logged > _LINE_EVERY:
            self._logged = now
            log.info("%s: %s", shown["stage"], self._words() or "working", extra={"figures": shown})

    def end(self, error: BaseException | None) -> None:
        """Tell the dashboard that the run is over, and how."""
        if isinstance(error, Exception):
            self._send(stage="Failed", error=redact(str(error)))
        else:
            self._send(stage="Stopped" if error else "Finished")

    def _pace(self, now: float) -> dict[str, float | None]:
        """From the time that the finished units took. Between units, the time left counts down."""
        done, total = self.figures["done"], self.figures["total"]
        spent = self._advanced - self._count_began
        if not (done and total and spent > 0):
            return {"rate": None, "seconds_left": None}
        left = spent * (total - done) / done - (now - self._advanced)
        return {"rate": done / spent, "seconds_left": left if left > 0 else None}

    def _words(self) -> str:
        shown = self.figures
        count = shown["total"] and f"{shown['done']:,}/{shown['total']:,} {shown['unit']}"
        left = shown["seconds_left"] and f"about {duration(shown['seconds_left'])} left"
        return ", ".join(filter(None, (count, shown["note"], left)))

    def _send(self, **changes: Any) -> None:
        stages = {name: dict(stage) for name, stage in self._stages.items()}
        to_come = [name for name in self.planned if name not in stages]
        lists = {"stages": stages, "to_come": to_come, "failures": self.failures}
        self.publish(self.figures | lists | changes)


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
