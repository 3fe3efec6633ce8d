"""--format objects: a row for each object; and for each input and class, their count and size."""

from contextlib import closing
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import pandas as pd

from ebem_dist.analysis.objects import object_counts
from ebem_dist.exports.measurements.frames import as_csv, write_csv
from ebem_dist.exports.run import Export, Incomplete
from ebem_dist.jobs.objects import ImageObjects


def write(job: Export) -> list[Path]:
    store = job.store
    found = list(job.in_order([partial(store.objects_of, name) for name in store.names], "images"))
    # Inputs may differ in their axes and channels, and the table has the columns of them all.
    heads = dict.fromkeys(tuple(own.frame(own.parts[-1])) for own in found)
    columns = list(dict.fromkeys(chain(*sorted(heads, key=len, reverse=True))))

    def rows(own: ImageObjects, part: int) -> Any:
        return as_csv(own.frame(part).reindex(columns=columns), header=False)

    tasks = [partial(rows, own, part) for own in found for part in own.parts]
    with closing(job.in_order(tasks, "parts")) as pieces:
        head = as_csv(pd.DataFrame(columns=columns))
        written = [write_csv(job.destination, "objects", chain([head], pieces))]
    counts = job.in_order([partial(object_counts, own) for own in found], "images")
    written.append(write_csv(job.destination, "counts", [as_csv(pd.concat(counts))]))
    causes = {own.image.record.name: own.problem for own in found if own.problem}
    if causes:
        raise Incomplete(
            written, {n: f"it has no mean values, as {why}" for n, why in causes.items()}
        )
    return written
