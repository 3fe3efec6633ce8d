"""The `ebem` command. Heavy modules are imported inside the commands, so that help is instant."""

import logging
import signal
import sys

import click

from ebem_dist.cli import analysis, export, jobs, report, stores
from ebem_dist.cli.output import say
from ebem_dist.engine.supervisor import collect_less, supervise
from ebem_dist.errors import EbemError, UsageError


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(package_name="ebem-dist", prog_name="ebem")
def cli() -> None:
    """Gaussian mixtures that find their own number of components, for images and points.

    \b
      ebem demo                                try it on sample images
      ebem segment photos/ -o out.zarr         a label map for each image
      ebem label points.parquet -o out.zarr    a label for each row
      ebem report out.zarr -o report.html      look at the result
      ebem view out.zarr                       the same, with every image at full size
      ebem evaluate out.zarr --truth masks/    scores against a truth
      ebem export out.zarr -o masks/           PNG, TIFF, CSV or Parquet files

    Exit status: 0 all done, 3 some inputs failed and are listed, 2 wrong usage, 1 failed,
    4 drift (with --fail-on-drift).

    Completion: eval "$(_EBEM_COMPLETE=bash_source ebem)", or zsh_source or fish_source.
    """


for command in (
    jobs.segment,
    jobs.label,
    jobs.fit,
    jobs.run,
    stores.info,
    stores.verify,
    stores.classes,
    analysis.evaluate,
    export.export,
    *report.COMMANDS,
):
    cli.add_command(command)


class _Terminated(KeyboardInterrupt):
    """Ends a run as Ctrl-C does."""


def _terminate(*_: object) -> None:
    raise _Terminated("stopped by SIGTERM")


def _complain(text: str) -> None:
    """Through the log once a job has set it up, so that --log-json holds for the last line too."""
    if (log := logging.getLogger("ebem")).handlers:
        log.error("%s", text)
    else:
        say(text, err=True)


def main() -> None:
    signal.signal(signal.SIGTERM, _terminate)
    collect_less()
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
