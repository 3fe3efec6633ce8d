"""The commands that run a job. Their flags are made from the settings."""

import logging
import sys
from collections.abc import Callable
from typing import Any

import click
from click.core import ParameterSource

from ebem_dist.cli.output import DRIFT, SOME_FAILED, summarise
from ebem_dist.jobs.job import Job
from ebem_dist.settings import IMAGES, POINTS, SETTINGS, Effect, Setting, Words, flag
from ebem_dist.settings.labelling import NAMED_GROUP

Command = Callable[..., Any]
_HEADINGS = {
    Effect.MODEL: "The model (changing these on a store needs --refit)",
    Effect.LABELS: "The labels (changing these relabels with the same model)",
    Effect.MEASUREMENTS: "The measurements (changing these measures the same labels again)",
    Effect.RUN: "The run (free to change)",
}


class _Command(click.Command):
    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        sections: dict[str, list[tuple[str, str]]] = {"Options": []}
        sections |= {heading: [] for heading in _HEADINGS.values()}
        for parameter in self.get_params(ctx):
            if record := parameter.get_help_record(ctx):
                one = SETTINGS.get(str(parameter.name))
                sections[_HEADINGS[one.effect] if one else "Options"].append(record)
        for heading in filter(sections.get, sections):
            with formatter.section(heading):
                formatter.write_dl(sections[heading])


def _option(one: Setting, kind: str | None, negatable: bool) -> Callable[[Command], Command]:
    names = [flag(name) for name in (one.name, *one.aliases)]
    facts: dict[str, Any] = {"help": one.help, "metavar": one.metavar}
    if one.type is bool:
        facts |= {"is_flag": True, "default": None}
        if negatable or one.default is None or one.effect != Effect.RUN:
            names = [f"{name}/--no-{name[2:]}" for name in names]
    elif default := one.default_text(kind):
        facts["help"] += f"  [{default}]"
    if one.choices:
        facts["type"] = click.Choice(one.choices, case_sensitive=False)
    return click.option(*names, one.name, multiple=one.type == Words, **facts)


def _settings(
    only: str | None, *, labels: bool = True, negatable: bool = False
) -> Callable[[Command], Command]:
    """The options of a job on this kind of input, or on either."""

    def decorate(command: Command) -> Command:
        for one in reversed(SETTINGS.values()):
            suits = only is None or one.only in (None, only)
            if suits and (labels or one.effect in (Effect.MODEL, Effect.RUN)):
                command = _option(one, only, negatable)(command)
        for option in (
            click.option("--log-json", is_flag=True, help="Log one JSON object a line."),
            click.option("--quiet", "-q", is_flag=True, help="Show no progress."),
            click.option("--dry-run", is_flag=True, help="Print the plan, and write nothing."),
        ):
            command = option(command)
        return command

    return decorate


def _job(only: str | None, *, labels: bool = True) -> Callable[[Command], click.Command]:
    def decorate(documented: Command) -> click.Command:
        def command(inputs: Words, output: str, **options: Any) -> None:
            inputs, given = _given(inputs, options)
            execute(Job.of(documented.__name__, inputs, output, given), options)

        command = _settings(only, labels=labels)(command)
        command = click.option(
            "-o", "--output", required=True, metavar="OUT.zarr", help="The store."
        )(command)
        command = click.argument(
            "inputs", nargs=-1, required=True, type=click.Path(readable=False)
        )(command)
        return click.command(documented.__name__, cls=_Command, help=documented.__doc__)(command)

    return decorate


def _given(inputs: Words, options: dict[str, Any]) -> tuple[Words, dict[str, Any]]:
    """The inputs, and the settings that were typed."""
    source = click.get_current_context().get_parameter_source
    typed = (name for name in options if source(name) == ParameterSource.COMMANDLINE)
    given = {name: options[name] for name in typed if name in SETTINGS}
    if given.get("group"):  # as in --group pore=1 grain=2,3
        given["group"] += tuple(filter(NAMED_GROUP.fullmatch, inputs))
        inputs = tuple(text for text in inputs if text not in given["group"])
    return inputs, given


@_job(IMAGES)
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


@_job(POINTS)
def label() -> None:
    """Fit a model to a point set, and store a label for each row.

    INPUTS are Parquet, Zarr, .npy, CSV or other text files, or folders of them.

    \b
      ebem label points.csv -o out.zarr --group auto
      ebem label events/ -o out.zarr --columns x,y,z --memory 2GB --log-density
    """


@_job(None, labels=False)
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
@_settings(None, negatable=True)
def run(job_file: str, inputs: Words, output: str | None, **options: Any) -> None:
    """Run the job that a file describes. INPUTS and flags override the file.

    \b
      ebem run pipelines/photographs.toml holiday/ -o holiday.zarr
      ebem run nightly.toml --dry-run
    """
    inputs, given = _given(inputs, options)
    places = {"inputs": inputs, "output": output}
    overrides = given | {name: value for name, value in places.items() if value}
    execute(Job.load(job_file, overrides), options)


def execute(job: Job, options: dict[str, Any]) -> None:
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
