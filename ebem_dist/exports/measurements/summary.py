"""--format summary: each class's size and values, for each input and over all inputs."""

from functools import partial
from pathlib import Path

from ebem_dist.analysis.summary import InputSummary, by_class, by_input
from ebem_dist.exports.measurements.frames import as_csv, write_csv
from ebem_dist.exports.run import Export, Incomplete


def write(job: Export) -> list[Path]:
    store = job.store
    tasks = [partial(InputSummary.of, store, name) for name in store.names]
    summaries = list(job.in_order(tasks, "inputs"))
    written = [write_csv(job.destination, "summary", [as_csv(by_input(summaries))])]
    if store.legend():  # With a model for each image, a number means something else in each.
        written.append(write_csv(job.destination, "totals", [as_csv(by_class(store, summaries))]))
    causes = {one.name: one.problem for one in summaries if one.problem}
    if causes:
        raise Incomplete(written, {n: f"it has counts only, as {why}" for n, why in causes.items()})
    return written
