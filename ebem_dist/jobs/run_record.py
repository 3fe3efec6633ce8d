"""The record that each run leaves in the store: once as it begins, and again as it ends."""

import platform
import time
import uuid
from datetime import UTC, datetime
from importlib.metadata import version
from typing import Any

from ebem_dist.fs import redact
from ebem_dist.jobs.job import Job
from ebem_dist.store.root import Root

_PACKAGES = ("ebem-dist", "dask", "numba", "numpy", "zarr")
_COUNTS = "listed unchanged too_young gone done failed empty skipped pending drift"
UNFINISHED = "it has not finished: it is still going, or it was killed"


class RunRecord:
    def __init__(self, job: Job) -> None:
        self._job, started, self._clock = job, datetime.now(UTC), time.monotonic()
        self._name = f"{started:%Y%m%dT%H%M%S%f}-{uuid.uuid4().hex[:6]}"
        versions = {name: version(name) for name in _PACKAGES}
        self.provenance = {
            "inputs": [redact(text) for text in job.inputs],
            "versions": versions | {"python": platform.python_version()},
            "started": started.isoformat(timespec="seconds"),
        }

    def write(self, root: Root, error: str | None, **facts: Any) -> dict[str, Any]:
        """`facts` are whatever the run knows so far. docs/store.md lists them."""
        given = self._job.given.items()
        blank: dict[str, Any] = {
            "action": None,
            "generation": None,
            "alarm": None,
            "notes": [],
            "totals": [],
        }
        record: dict[str, Any] = self.provenance | blank | {"failures": {}, "drifting": {}} | facts
        record |= {
            "command": self._job.command,
            "settings": {k: redact(v) if isinstance(v, str) else v for k, v in given},
            "error": error and redact(error),
            "counts": dict.fromkeys(_COUNTS.split(), 0) | facts.get("counts", {}),
            "seconds": facts.get("seconds", {}) | {"all": round(time.monotonic() - self._clock, 3)},
        }
        root.record_run(self._name, record)
        return record

    def withdraw(self, root: Root) -> None:
        """For a run that was refused, and so has left the store as it was."""
        root.commit(runs=[name for name in root.run_names() if name != self._name])
        root.remove([f"runs/{self._name}"])
