"""The commands that show results."""

import click

from ebem_dist.cli.jobs import execute
from ebem_dist.cli.output import say
from ebem_dist.jobs.job import Job


@click.command()
@click.argument("store", type=click.Path(readable=False))
@click.option("-o", "--output", default="report.html", metavar="REPORT.html", help="[report.html]")
def report(store: str, output: str) -> None:
    """Write one self-contained HTML page about a store.

    It shows the labels, the model and its growth, the result at each K, the worst-explained
    inputs, the failures and the settings.

    \b
      ebem report out.zarr -o report.html
    """
    from ebem_dist.report.page import write_report

    say(f"Report: {write_report(store, output)}")


@click.command()
@click.option("-o", "--output", default="ebem-demo", metavar="DIR", help="[ebem-demo]")
def demo(output: str) -> None:
    """Segment three sample photographs, offline, and leave a picture and a report."""
    from ebem_dist.report.demo import Demo

    files = Demo(output)
    files.copy_samples()
    execute(Job.of("segment", files.images, files.store, {}), {})
    files.show()
    say(f"Picture: {files.picture}\nReport: {files.report}")
    say("Next, your own images: ebem segment FOLDER -o out.zarr && ebem report out.zarr")


COMMANDS = (report, demo)
