"""What a job would do, found from listings and headers alone."""

from dataclasses import replace
from tempfile import TemporaryDirectory

from dask.utils import format_bytes

from ebem_dist.engine.decoders import quiet_decoders
from ebem_dist.engine.shards import batched
from ebem_dist.jobs.changes import compare
from ebem_dist.jobs.job import Job
from ebem_dist.jobs.run import prepare_work, resources_of
from ebem_dist.jobs.settings import IMAGES
from ebem_dist.jobs.work import open_all
from ebem_dist.store.folder import Folder
from ebem_dist.store.records import Record
from ebem_dist.store.root import Root


@quiet_decoders()
def forecast(job: Job) -> list[str]:
    course, work, entries = prepare_work(job, Root.peek(Folder.at(job.output), job.kind))
    records = course.resumed.manifest.records if course.resumed else {}
    changes, fitted = compare(records, entries, work.fingerprint, course.settings), course.model()
    with TemporaryDirectory() as scratch:
        found = dict(open_all(changes.todo, replace(work, output=Folder.at(scratch)).opener()))
    causes = {name: one.cause for name, one in found.items() if isinstance(one, Record)}
    inputs = {name: one for name, one in found.items() if name not in causes}
    causes |= work.admit(None, inputs, fitted) if inputs else {}
    pieces = [p for name, one in inputs.items() if name not in causes for p in work.pieces(one)]
    shards = sum(1 for _ in batched(pieces, *work.batch_limits()))
    resources = resources_of(course.settings)
    separate = course.settings.per_image or course.settings.regions
    model = "the stored one" if fitted else "one for each image" if separate else "a new fit"
    lines = [
        f"Files: {len(entries):,} ({format_bytes(sum(entry.size for entry in entries))}), of which "
        f"{len(changes.todo):,} to do, {len(causes):,} unusable; {len(changes.gone):,} gone",
        *(f"  {name}: {cause}" for name, cause in list(causes.items())[:20]),
        *work.notes,
        f"{'Pixels' if job.kind == IMAGES else 'Rows'}: {sum(piece.size for piece in pieces):,}",
        f"Shards: {shards:,}",
        f"Model: {model}",
        f"Memory: {resources.describe()}",
        f"Output: {Folder.at(job.output)}",
    ]
    return [*lines, changes.alarm] if changes.alarm else lines
