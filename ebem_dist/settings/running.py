"""Which inputs a run takes, what it does to the store, and where its tasks go."""

from dataclasses import dataclass
from typing import Any, ClassVar

from ebem_dist.settings.declare import Effect, Words, setting


@dataclass(frozen=True)
class Running:
    DEFAULTS: ClassVar[dict[str, Any]] = {"effect": Effect.RUN}

    include: Words = setting((), "Take only inputs that match.", "PATTERN")
    exclude: Words = setting((), "Pass over inputs that match.", "PATTERN")
    refit: bool = setting(False, "Fit a new model in place of the store's.")
    update: bool = setting(
        False, "Continue the store's model on new and drifting inputs; labels keep their meaning."
    )
    reset: Words = setting(
        (), "Return a setting that the store has to its default.", "NAME", commas=True
    )
    prune: bool = setting(False, "Delete superseded results, and those of inputs that are gone.")
    fail_on_drift: bool = setting(False, "End with status 4 if an input of this run drifts.")
    allow_missing: bool = setting(False, "Accept that many inputs are gone at once.")
    min_age: float = setting(
        0.0, "Leave files changed this recently for the next run.", "SECONDS", ge=0
    )
    workers: int | None = setting(None, "Tasks at once; by default one for each core.", "N", ge=1)
    processes: bool | None = setting(None, "Workers as processes; by default for large jobs.")
    memory: str | None = setting(None, "For all local processes together, as in 2GB.", "SIZE")
    cluster: str | None = setting(None, "Start the cluster that this file describes.", "CONFIG")
    scheduler: str | None = setting(None, "Join a running Dask scheduler.", "ADDRESS")
    worker_timeout: float = setting(600.0, "Fail after this long with no worker.", "SECONDS", gt=0)
    dashboard: str = setting(
        "127.0.0.1:0",
        "Where the dashboard listens.",
        "HOST:PORT",
        pattern=(
            r"^\S*:\d{1,5}$",
            "one like 127.0.0.1:8787",
        ),
    )
    performance_report: str | None = setting(None, "Write Dask's report here.", "FILE.html")
