"""The record that each run leaves in the store."""

import platform
import time
import uuid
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
_COUNTS = "listed unchanged too_young gone done failed empty pending drift"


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

    def write(self, root: Root, error: str | None, **facts: Any) -> dict[str, Any]:
        """`facts` are the run's "counts", "failures", "notes", "alarm" and "seconds", if it got so far."""
        settings = self.job.given
        record = self.provenance() | {
            "command": self.job.command,
            "settings": {k: redact(v) if isinstance(v, str) else v for k, v in settings.items()},
            "error": error and redact(error),
            "alarm": facts.get("alarm"),
            "notes": facts.get("notes", []),
            "counts": dict.fromkeys(_COUNTS.split(), 0) | facts.get("counts", {}),
            "failures": dict(islice(facts.get("failures", {}).items(), _FAILURES)),
            "seconds": facts.get("seconds", {}) | {"all": round(time.monotonic() - self._clock, 3)},
        }
        root.record_run(f"{self._started:%Y%m%dT%H%M%S%f}-{uuid.uuid4().hex[:6]}", record)
        return record
