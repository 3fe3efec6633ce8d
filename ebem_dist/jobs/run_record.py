"""The record that each run leaves in the store."""

import platform
import time
import uuid
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from importlib.metadata import version
from itertools import islice
from typing import Any

from ebem_dist.fs import redact
from ebem_dist.jobs.job import Job
from ebem_dist.store.root import Root

_PACKAGES = ("ebem-dist", "dask", "numba", "numpy", "zarr")
_FAILURES = 1000
"""The most that a record lists. The manifest has them all."""
_COUNTS = (
    "listed",
    "unchanged",
    "too_young",
    "gone",
    "done",
    "failed",
    "empty",
    "pending",
    "drift",
)


@dataclass(frozen=True)
class RunSummary:
    counts: dict[str, int] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)
    notes: Sequence[str] = ()
    alarm: str | None = None


class RunRecord:
    def __init__(self, job: Job) -> None:
        self.job, self._started, self._clock = job, datetime.now(UTC), time.monotonic()

    def provenance(self) -> dict[str, Any]:
        versions = {name: version(name) for name in _PACKAGES}
        return {
            "inputs": [redact(text) for text in self.job.inputs],
            "versions": versions | {"python": platform.python_version()},
            "started": self._started.isoformat(timespec="seconds"),
        }

    def write(
        self, root: Root, error: str | None, outcome: RunSummary, seconds: dict[str, float]
    ) -> dict[str, Any]:
        settings = self.job.given
        record = self.provenance() | {
            "command": self.job.command,
            "settings": {k: redact(v) if isinstance(v, str) else v for k, v in settings.items()},
            "error": error and redact(error),
            "alarm": outcome.alarm,
            "notes": list(outcome.notes),
            "counts": dict.fromkeys(_COUNTS, 0) | outcome.counts,
            "failures": dict(islice(outcome.failures.items(), _FAILURES)),
            "seconds": seconds | {"all": round(time.monotonic() - self._clock, 3)},
        }
        root.record_run(f"{self._started:%Y%m%dT%H%M%S%f}-{uuid.uuid4().hex[:6]}", record)
        return record
