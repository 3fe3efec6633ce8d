"""The commands that run a job. Their flags are made on first use, so that `ebem --help` is quick."""

import logging
import sys
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any

import click

from ebem_dist.cli.output import DRIFT, SOME_FAILED, summarise

if TYPE_CHECKING:
    from ebem_dist.jobs.job import Job


class _Command(click.Command):
    @cached_property
    def _flags(self) -> list[click.Option]:
        from ebem_dist.cli.flags import options_for

        return options_for(str(self.name))

    def get_params(self, ctx: click.Context) -> list[click.Parameter]:
        *own, help_option = super().get_params(ctx)
        return [*own, *self._flags, help_option]

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        from ebem_dist.cli.flags import write_help

        write_help(ctx, formatter)


def _job(documented: Callable[[], None]) -> click.Command:
    @click.command(documented.__name__, cls=_Command, help=documented.__doc__)
    @click.argument("inputs", nargs=-1, required=True, type=click.Path(readable=False))
    @click.option("-o", "--output", required=True, metavar="OUT.zarr", help="The store.")
    def command(inputs: tuple[str, ...], output: str, **options: Any) -> None:
        from ebem_dist.cli.flags import typed
        from ebem_dist.jobs.job import Job

        inputs, given = typed(inputs, options)
        execute(Job.of(documented.__name__, inputs, output, given), options)

    return command


@_job
def segment() -> None:
    """Fit one model to a collection of images, and store a label map for each.

    INPUTS are files, folders, quoted globs, @list.txt or URLs. Run the same command again to
    finish an interrupted run, or to add new and changed files. Settings that are left out stay
    as the store has them.

    \b
      ebem segment photos/ -o out.zarr
      ebem segment photos/ -o out.zarr --per-image
      ebem segment slices/ -o rock.zarr --stack slices --group 4 --smooth
      ebem segment plants/ -o plants.zarr --train-masks masks/ --smooth
    """


@_job
def label() -> None:
    """Fit a model to a point set, and store a label for each row.

    INPUTS are tables (Parquet, CSV, Zarr, .npy, FCS, LAS, h5ad), or folders of them.

    \b
      ebem label points.csv -o out.zarr
      ebem label events/ -o out.zarr --columns x,y,z --memory 2GB --log-density
    """


@_job
def fit() -> None:
    """Fit a model to images or points, and store it alone.

    \b
      ebem fit sample/ -o model.zarr
      ebem segment everything/ -o out.zarr --model model.zarr
    """


@click.command(cls=_Command)
@click.argument("job_file", metavar="JOB.toml", type=click.Path())
@click.argument("inputs", nargs=-1, type=click.Path(readable=False))
@click.option("-o", "--output", metavar="OUT.zarr", help="The store, in place of the file's.")
def run(job_file: str, inputs: tuple[str, ...], output: str | None, **options: Any) -> None:
    """Run the job that a file describes. INPUTS and flags override the file.

    \b
      ebem run pipelines/photographs.toml holiday/ -o holiday.zarr
      ebem run nightly.toml --dry-run
    """
    from ebem_dist.cli.flags import typed
    from ebem_dist.jobs.job import Job

    inputs, given = typed(inputs, options)
    places = {"inputs": inputs, "output": output}
    overrides = given | {name: value for name, value in places.items() if value}
    execute(Job.load(job_file, overrides), options)


def execute(job: "Job", options: dict[str, Any]) -> None:
    from ebem_dist.engine.monitor.progress import Progress, log_to_stderr
    from ebem_dist.jobs.run import dry_run, run

    as_json, quiet = options.get("log_json", False), options.get("quiet", False)
    log_to_stderr(logging.WARNING if quiet else logging.INFO, as_json)
    if options.get("dry_run"):
        click.echo("\n".join(dry_run(job)))
        return
    record = run(job, Progress(sys.stderr.isatty() and not (as_json or quiet)), may_spawn=True)
    summarise(job.output, as_json)
    if record["counts"]["failed"] or record["alarm"]:
        sys.exit(SOME_FAILED)
    if record["counts"]["drift"] and job.settings.running.fail_on_drift:
        sys.exit(DRIFT)
