"""The jobs as Python functions. Their keywords are the settings in docs/settings.md."""

import sys
import warnings
from typing import Any

from ebem_dist.jobs.job import Inputs, Job, Location
from ebem_dist.result import Store, open_store


def segment(inputs: Inputs, output: Location, **settings: Any) -> Store:
    """Fit one model to a collection of images, and store a label map for each.

    Pass `client=` to use a Dask client of your own, and `progress=True` for progress bars.
    """
    return _run("segment", inputs, output, settings)


def label(inputs: Inputs, output: Location, **settings: Any) -> Store:
    """Fit a model to point files, and store a label for each row."""
    return _run("label", inputs, output, settings)


def fit(inputs: Inputs, output: Location, **settings: Any) -> Store:
    """Fit a model to images or point files, and store it alone."""
    return _run("fit", inputs, output, settings)


def _run(command: str, inputs: Inputs, output: Location, settings: dict[str, Any]) -> Store:
    from ebem_dist.engine.monitor.progress import Progress
    from ebem_dist.jobs.run import run

    client, progress = settings.pop("client", None), settings.pop("progress", None)
    bars = sys.stderr.isatty() if progress is None else progress
    record = run(Job.of(command, inputs, output, settings), Progress(bars), client)
    problems = [f"{name}: {cause}" for name, cause in list(record["failures"].items())[:3]]
    if problems:
        count = record["counts"]["failed"] + record["counts"]["empty"]
        warnings.warn(f"{count} inputs failed; see `failures`. {' '.join(problems)}", stacklevel=3)
    if record["alarm"]:
        warnings.warn(record["alarm"], stacklevel=3)
    return open_store(output)
