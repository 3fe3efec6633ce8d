"""The `ebem` command. Heavy modules are imported inside the commands, so that help is instant."""

import json
import logging
import signal
import sys
from collections.abc import Callable
from typing import Any, get_args

import click
from click.core import ParameterSource

from ebem_dist.engine.supervisor import supervise
from ebem_dist.errors import EbemError, UsageError
from ebem_dist.exports import FORMATS
from ebem_dist.jobs.job import Job
from ebem_dist.jobs.settings import FIELDS, IMAGES, NAMED_GROUP, POINTS, Words, choices, flag

Command = Callable[..., Any]
_SOME_FAILED = 3
_HEADINGS = {
    "model": "The model (changing these on a store needs --refit)",
    "labelling": "The labels (changing these relabels with the same model)",
    "execution": "The run (free to change)",
}


class _Command(click.Command):
    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        sections: dict[str, list[tuple[str, str]]] = {"Options": []}
        for parameter in self.get_params(ctx):
            if record := parameter.get_help_record(ctx):
                field = FIELDS.get(str(parameter.name))
                heading = _HEADINGS[field.metadata["kind"]] if field else "Options"
                sections.setdefault(heading, []).append(record)
        for heading, records in sections.items():
            with formatter.section(heading):
                formatter.write_dl(records)


def _option(name: str, negatable: bool) -> Callable[[Command], Command]:
    field, text = FIELDS[name], flag(name)
    facts: dict[str, Any] = {"help": field.metadata["help"], "metavar": field.metadata["metavar"]}
    if bool in (field.type, *get_args(field.type)):
        text += f"/--no-{text[2:]}" * (negatable or field.default is None)
        facts |= {"is_flag": True, "default": None}
    elif field.default not in (None, ()):
        facts["help"] += f"  [{field.default}]"
    if choices(name):
        facts["type"] = click.Choice(choices(name), case_sensitive=False)
    return click.option(text, name, multiple=field.type == Words, **facts)


def _settings(
    only: str | None, *, labels: bool = True, negatable: bool = False
) -> Callable[[Command], Command]:
    """The options of a job on this kind of input, or on either."""

    def decorate(command: Command) -> Command:
        for name, field in reversed(FIELDS.items()):
            suits = only is None or field.metadata["only"] in (None, only)
            if suits and (labels or field.metadata["kind"] != "labelling"):
                command = _option(name, negatable)(command)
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
            _execute(Job.of(documented.__name__, inputs, output, given), options)

        command = _settings(only, labels=labels)(command)
        command = click.option(
            "-o", "--output", required=True, metavar="OUT.zarr", help="The store."
        )(command)
        command = click.argument(
            "inputs", nargs=-1, required=True, type=click.Path(readable=False)
        )(command)
        return cli.command(documented.__name__, cls=_Command, help=documented.__doc__)(command)

    return decorate


def _given(inputs: Words, options: dict[str, Any]) -> tuple[Words, dict[str, Any]]:
    """The inputs, and the settings that were typed."""
    source = click.get_current_context().get_parameter_source
    typed = (name for name in options if source(name) == ParameterSource.COMMANDLINE)
    given = {name: options[name] for name in typed if name in FIELDS}
    if given.get("group"):  # as in --group pore=1 grain=2,3
        given["group"] += tuple(filter(NAMED_GROUP.fullmatch, inputs))
        inputs = tuple(text for text in inputs if text not in given["group"])
    return inputs, given


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(package_name="ebem-dist", prog_name="ebem")
def cli() -> None:
    """Gaussian mixtures that find their own number of components, for images and points.

    \b
      ebem demo                                try it on sample images
      ebem segment photos/ -o out.zarr         a label map for each image
      ebem label points.parquet -o out.zarr    a label for each row
      ebem report out.zarr -o report.html      look at the result
      ebem export out.zarr -o masks/           PNG, TIFF, CSV or Parquet files

    Exit status: 0 all done, 3 some inputs failed and are listed, 2 wrong usage, 1 failed.

    Completion: eval "$(_EBEM_COMPLETE=bash_source ebem)", or zsh_source or fish_source.
    """


@_job(IMAGES)
def segment() -> None:
    """Fit one model to a collection of images, and store a label map for each.

    INPUTS are files, folders, quoted globs, @list.txt or URLs. Run the same command again to
    finish an interrupted run, or to add new and changed files.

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


@cli.command(cls=_Command)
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
    _execute(Job.load(job_file, overrides), options)


@cli.command()
@click.argument("store", type=click.Path(readable=False))
@click.option("--json", "as_json", is_flag=True, help="Everything, as one JSON object.")
def info(store: str, as_json: bool) -> None:
    """Summarise a store: its model, its labels and what failed."""
    _summarise(store, as_json)


@cli.command()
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

    _say(f"Report: {write_report(store, output)}")


@cli.command()
@click.argument("store", type=click.Path(readable=False))
@click.option("-o", "--output", required=True, metavar="DIR", help="The folder for the files.")
@click.option(
    "--format",
    type=click.Choice(FORMATS, case_sensitive=False),
    help="By default png for images and csv for points.",
)
@click.option("--workers", type=click.IntRange(1), metavar="N", help="Files or parts at once.")
def export(store: str, output: str, format: str | None, workers: int | None) -> None:
    """Write a store's results as ordinary files. Only earlier exports are ever replaced.

    \b
      png       indexed images whose values are the label numbers
      tiff      the same, with the input's georeferencing or pixel size
      overlay   the labels' colours over the original
      mean      each label in its mean colour
      csv       each image's pixels, fraction and area by label; for points, each row's label
      parquet   the same table

    \b
      ebem export out.zarr -o masks/
      ebem export scenes.zarr -o maps/ --format tiff
    """
    from ebem_dist.exports.run import Incomplete, export

    try:
        written = export(store, output, format, workers=workers, progress=sys.stderr.isatty())
    except Incomplete as error:
        if not error.written:
            raise
        _say(f"Exported {len(error.written):,} to {output}, but {error}")
        sys.exit(_SOME_FAILED)
    if format != "tiff" and (tiffs := sum(path.suffix == ".tif" for path in written)):
        _say(f"Written as TIFF, since PNG holds no volume or huge image: {tiffs:,}")
    _say(f"Exported: {written[0] if len(written) == 1 else f'{len(written):,} files in {output}'}")


@cli.command()
@click.option("-o", "--output", default="ebem-demo", metavar="DIR", help="[ebem-demo]")
def demo(output: str) -> None:
    """Segment three sample photographs, offline, and leave a picture and a report."""
    from ebem_dist.report.demo import Demo

    files = Demo(output)
    files.copy_samples()
    _execute(Job.of("segment", files.images, files.store, {}), {})
    files.show()
    _say(f"Picture: {files.picture}\nReport: {files.report}")
    _say("Next, your own images: ebem segment FOLDER -o out.zarr && ebem report out.zarr")


def _say(text: str, err: bool = False) -> None:
    click.echo(text.encode(errors="backslashreplace"), err=err)


def _summarise(store: str, as_json: bool = False) -> None:
    from ebem_dist.report.summary import describe, lines
    from ebem_dist.result import open_store

    facts = describe(open_store(store))
    click.echo(json.dumps(facts) if as_json else "\n".join(lines(facts, sys.stdout.isatty())))


def _execute(job: Job, options: dict[str, Any]) -> None:
    from ebem_dist.engine.monitor.progress import Progress, log_to_stderr
    from ebem_dist.jobs.run import run

    as_json, quiet = options.get("log_json", False), options.get("quiet", False)
    log_to_stderr(logging.WARNING if quiet else logging.INFO, as_json)
    if options.get("dry_run"):
        from ebem_dist.jobs.forecast import forecast

        click.echo("\n".join(forecast(job)))
        return
    record = run(job, Progress(sys.stderr.isatty() and not (as_json or quiet)), may_spawn=True)
    _summarise(job.output, as_json)
    if record["counts"]["failed"] or record["alarm"]:
        sys.exit(_SOME_FAILED)


class _Terminated(KeyboardInterrupt):
    """Ends a run as Ctrl-C does."""


def _terminate(*_: object) -> None:
    raise _Terminated("stopped by SIGTERM")


def _complain(text: str) -> None:
    """Through the log once a job has set it up, so that --log-json holds for the last line too."""
    if (log := logging.getLogger("ebem")).handlers:
        log.error("%s", text)
    else:
        _say(text, err=True)


def main() -> None:
    signal.signal(signal.SIGTERM, _terminate)
    try:
        if {"segment", "label", "fit", "run"} & {*sys.argv[1:2]}:
            supervise()
        sys.exit(cli.main(prog_name="ebem", standalone_mode=False))
    except click.ClickException as error:
        error.show()
        sys.exit(error.exit_code)
    except EbemError as error:
        _complain(f"Error: {error}")
        sys.exit(2 if isinstance(error, UsageError) else 1)
    except (click.Abort, KeyboardInterrupt) as error:
        _complain("Stopped. Finished work is kept; run the same command to go on.")
        terminated = isinstance(error.__cause__ or error, _Terminated)
        sys.exit(128 + (signal.SIGTERM if terminated else signal.SIGINT))
