"""The commands that show results."""

from contextlib import suppress
from typing import Any

import click

from ebem_dist.cli.jobs import execute
from ebem_dist.cli.output import say

_STORE = click.argument("store", type=click.Path(readable=False))
_TRUTH = click.option("--truth", metavar="PATH", help="Add scores, as in ebem evaluate.")
_COLUMN = click.option("--column", metavar="NAME", help="The column of true classes.")
_UNLABELLED = click.option(
    "--unlabelled", metavar="VALUE|none", help="The truth's value to leave out."
)


def _scored(location: str, truth: dict[str, Any]) -> tuple[Any, Any]:
    """The store, and its evaluation if the options name a truth."""
    from ebem_dist.analysis.evaluation import evaluate
    from ebem_dist.result import open_store

    store = open_store(location)
    return store, evaluate(store, **truth) if any(truth.values()) else None


@click.command()
@_STORE
@click.option("-o", "--output", default="report.html", metavar="REPORT.html", help="[report.html]")
@_TRUTH
@_COLUMN
@_UNLABELLED
def report(store: str, output: str, **truth: Any) -> None:
    """Write one self-contained HTML page about a store.

    It shows what marks each label, a table of the inputs with a viewer, the tree of classes, the
    model, the failures and the settings.

    \b
      ebem report out.zarr -o report.html
    """
    from ebem_dist.report.page import write_report

    opened, scores = _scored(store, truth)
    say(f"Report: {write_report(opened, output, scores)}")


@click.command()
@_STORE
@click.option("--port", type=click.IntRange(0, 65535), default=0, metavar="N", help="[any free]")
@_TRUTH
@_COLUMN
@_UNLABELLED
def view(store: str, port: int, **truth: Any) -> None:
    """Serve the report on this machine, with every input at full resolution.

    Open the link that it prints. For a store on another machine, forward the port with ssh -L.

    \b
      ebem view out.zarr
    """
    import asyncio

    from ebem_dist.report.server import serve

    def announce(link: str) -> None:
        say(f"Open {link}\nPress Ctrl-C to stop.")

    with suppress(KeyboardInterrupt):
        asyncio.run(serve(*_scored(store, truth), port, announce))


@click.command()
@click.option("-o", "--output", default="ebem-demo", metavar="DIR", help="[ebem-demo]")
def demo(output: str) -> None:
    """Segment a sample of stained tissue, offline, and leave a picture and a report."""
    from ebem_dist.jobs.job import Job
    from ebem_dist.report.demo import Demo

    files = Demo(output)
    files.copy_samples()
    execute(Job.of("segment", files.images, files.store, {}), {})
    files.show()
    say(f"Picture: {files.picture}\nReport: {files.report}")
    say("Next, your own images: ebem segment FOLDER -o out.zarr && ebem report out.zarr")


COMMANDS = (report, view, demo)
