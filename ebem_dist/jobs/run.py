"""Running the fit, segment and label jobs: the checks, the store's lease and the cluster."""

import re
from contextlib import ExitStack, suppress
from dataclasses import replace
from typing import Any

from distributed import Client

from ebem_dist.engine.clusters.config import configure
from ebem_dist.engine.clusters.start import start
from ebem_dist.engine.decoders import quiet_decoders
from ebem_dist.engine.monitor.progress import Progress
from ebem_dist.engine.resources import Resources, memory_size
from ebem_dist.engine.tasks import Engine
from ebem_dist.errors import InputError, UsageError
from ebem_dist.fs import redact
from ebem_dist.jobs.driver import Driver
from ebem_dist.jobs.generations import Course, choose
from ebem_dist.jobs.job import Job
from ebem_dist.jobs.run_record import RunRecord, RunSummary
from ebem_dist.jobs.settings import IMAGES, Settings
from ebem_dist.jobs.work import Work
from ebem_dist.model.legend import check_groups
from ebem_dist.sources.listing.entry import Entry
from ebem_dist.store.folder import Folder, StoreError
from ebem_dist.store.root import Root


def prepare_work(job: Job, root: Root | None) -> tuple[Course, Work[Any], list[Entry]]:
    """Everything that can be settled without writing."""
    check_groups(job.settings.group)
    course = choose(root, job.settings, job.kind, job.labels)
    settings = course.settings
    if settings.per_image and any("=" in text for text in settings.group):
        raise UsageError("Named groups need one model for all images. Use --group auto or N.")
    if not job.labels and (settings.per_image or settings.regions):
        raise UsageError("ebem fit makes one model for all inputs. Use ebem segment for this.")
    if job.kind == IMAGES:
        from ebem_dist.jobs.images.collection import Images as Kind
    else:
        from ebem_dist.jobs.points.collection import Points as Kind  # type: ignore[assignment]
    work = Kind(settings, Folder.at(job.output))
    entries = work.entries(job.inputs)
    if not entries:
        what = "images" if job.kind == IMAGES else "point files"
        raise InputError(
            f"There are no {what} in {redact(', '.join(job.inputs))}. "
            "Check the path and any --include or --exclude patterns."
        )
    return course, work, entries


@quiet_decoders()
def run(
    job: Job,
    progress: Progress | None = None,
    client: Client | None = None,
    may_spawn: bool = False,
) -> dict[str, Any]:
    """Run a job, and return the record that it leaves in the store.

    Processes import the main module again, so they are used unasked only with `may_spawn`.
    """
    progress, folder = progress or Progress(), Folder.at(job.output)
    resources = resources_of(job.settings)
    record, before = RunRecord(job), Root.peek(folder, job.kind)
    try:
        prepared = prepare_work(job, before)
    except InputError as error:
        if before is not None:  # Or a store whose inputs are out of reach would look up to date.
            with suppress(StoreError):
                record.write(before, str(error), RunSummary(), {})
        raise
    with Root.writing(folder, job.kind) as root:
        course = choose(root, job.settings, job.kind, job.labels)
        if course.identity != prepared[0].identity:
            prepared = prepare_work(job, root)
        stack = ExitStack()

        def engine(apart: bool) -> Engine:
            chosen = apart and may_spawn if resources.processes is None else resources.processes
            return stack.enter_context(
                start(replace(resources, processes=chosen), progress, client)
            )

        driver = Driver(record, root, course, *prepared[1:], progress, engine)
        try:
            with stack:
                stack.callback(_clear_scratch, folder)
                driver.go()
        except BaseException as error:
            with suppress(StoreError):
                driver.record(str(error) or type(error).__name__)
            raise
        return driver.record(None)


def _clear_scratch(store: Folder) -> None:
    with suppress(StoreError):  # The next run tries again.
        (store / "scratch").remove()


def resources_of(settings: Settings) -> Resources:
    """Checked, and with what a local cluster file adds."""
    address = re.fullmatch(r"\S*:(\d{1,5})", settings.dashboard)
    if not address or int(address[1]) > 65535:
        raise UsageError(f"--dashboard is {settings.dashboard!r}. Give one like 127.0.0.1:8787.")
    flags = Resources(
        workers=settings.workers,
        processes=settings.processes,
        memory=memory_size(settings.memory, "--memory") if settings.memory else None,
        scheduler=settings.scheduler,
        cluster=settings.cluster,
        worker_timeout=settings.worker_timeout,
        dashboard=settings.dashboard,
        performance_report=settings.performance_report,
    )
    return configure(flags)[0]
