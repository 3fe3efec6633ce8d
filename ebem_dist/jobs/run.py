"""A job from start to end: its plan, the store's lease and the cluster; or the plan alone."""

import os
from contextlib import ExitStack, suppress
from dataclasses import replace
from tempfile import TemporaryDirectory
from typing import Any

from dask.utils import format_bytes
from distributed import Client

from ebem_dist.columns import Spread
from ebem_dist.engine.clusters.config import resources_of
from ebem_dist.engine.clusters.start import LazyCluster
from ebem_dist.engine.decoders import quiet_decoders
from ebem_dist.engine.monitor.progress import Progress
from ebem_dist.engine.shards import batched
from ebem_dist.engine.tasks import Engine
from ebem_dist.errors import InputError
from ebem_dist.jobs.job import Job
from ebem_dist.jobs.opening import open_inputs
from ebem_dist.jobs.plan import Action, RunPlan, plan_run
from ebem_dist.jobs.run_record import RunRecord
from ebem_dist.jobs.runner import Runner
from ebem_dist.settings import IMAGES
from ebem_dist.store.folder import Folder, StoreError
from ebem_dist.store.root import Root
from ebem_dist.store.verification import find_damage, mend

_MODELS = {
    Action.FIT: "the given one",
    Action.ADD: "the stored one",
    Action.RELABEL: "the stored one, for new labels of all inputs",
    Action.UPDATE: "the stored one, continued on the inputs to do",
}
_CHECK_SECONDS = 0.5
"""How long each run looks for damaged results."""


@quiet_decoders()
def run(
    job: Job, progress: Progress, client: Client | None = None, may_spawn: bool = False
) -> dict[str, Any]:
    """Run a job, and return the record that it leaves in the store.

    Processes import the main module again, so they are used unasked only with `may_spawn`.
    """
    if may_spawn and job.kind == IMAGES:
        # Arrow then handles only the manifest, for which its own allocator would keep 70 MB.
        os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    folder = Folder.at(job.output)
    resources, scratch = resources_of(job.settings.running), folder / "scratch"
    resources = replace(resources, device=job.settings.fitting.device)
    record, plan = RunRecord(job), None
    with LazyCluster(resources, progress, client, may_spawn) as cluster:
        # A store is made only once the plan is known to be sound.
        if Root.peek(folder, job.kind) is None:
            plan = plan_run(job, None, scratch, cluster.spread)
        with Root.writing(folder, job.kind) as root, ExitStack() as stack:
            stack.callback(scratch.remove)
            stack.push(cluster)  # No worker may outlive the lease.
            if plan is None or root.state["generations"]:
                plan = _plan_on(root, job, record, scratch, cluster.spread)
            return Runner(plan, root, record, progress, cluster).run()


def _plan_on(root: Root, job: Job, record: RunRecord, scratch: Folder, spread: Spread) -> RunPlan:
    """The plan for an existing store, after a short check for damage."""
    mend(root, damage := find_damage(root, _CHECK_SECONDS))
    try:
        plan = plan_run(job, root, scratch, spread)
    except InputError as error:  # Or a store whose inputs are out of reach would look up to date.
        with suppress(StoreError):
            record.write(root, str(error))
        raise
    if damage.files:
        plan.kind.notes.append(
            f"The store had {len(damage.files):,} damaged files: {damage.files[0]}"
        )
    return plan


@quiet_decoders()
def dry_run(job: Job) -> list[str]:
    """The plan in words, from listings and headers alone."""
    output, resources = Folder.at(job.output), resources_of(job.settings.running)
    with TemporaryDirectory() as scratch:
        plan = plan_run(job, Root.peek(output, job.kind), Folder.at(scratch))
        opened = open_inputs(
            plan.kind, list(plan.changes.todo), plan.model, Engine(None), resources.most_task_memory
        )
    kind, changes, entries, failed = plan.kind, plan.changes, plan.changes.listed, opened.failed
    pieces = [piece for one in opened.inputs.values() for piece in kind.pieces(one)]
    need = max(map(kind.task_memory, opened.inputs.values()), default=0)
    model = "a new fit" if kind.shares_model else "one for each image"
    return [
        f"Files: {len(entries):,} ({format_bytes(sum(entry.size for entry in entries))}), of which "
        f"{len(changes.todo):,} to do, {len(failed):,} unusable; {len(changes.gone):,} gone",
        *(f"  {record.name}: {record.cause}" for record in failed[:20]),
        *kind.notes,
        f"{'Pixels' if job.kind == IMAGES else 'Rows'}: {sum(piece.size for piece in pieces):,}",
        f"Shards: {sum(1 for _ in batched(pieces, *kind.batch_limits())):,}",
        f"Model: {_MODELS.get(plan.action, model) if plan.model else model}",
        f"Memory: {replace(resources, task_memory=need).describe()}",
        f"Output: {output}",
        *filter(None, [changes.alarm]),
    ]
