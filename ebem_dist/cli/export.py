"""The command that writes results as ordinary files."""

import sys

import click

from ebem_dist.cli.output import SOME_FAILED, say
from ebem_dist.exports import FORMATS

_LINES = "\n".join(f"  {one.name:<10}{one.summary}" for one in FORMATS.values())
_HELP = f"""Write a store's results as ordinary files. Only earlier exports are ever replaced.

\b
{_LINES}

\b
  ebem export out.zarr -o masks/
  ebem export scenes.zarr -o maps/ --format tiff
"""


@click.command(help=_HELP)
@click.argument("store", type=click.Path(readable=False))
@click.option("-o", "--output", required=True, metavar="DIR", help="The folder for the files.")
@click.option(
    "--format",
    type=click.Choice(FORMATS, case_sensitive=False),
    help="By default png for images and csv for points.",
)
@click.option("--workers", type=click.IntRange(1), metavar="N", help="Files or parts at once.")
def export(store: str, output: str, format: str | None, workers: int | None) -> None:
    from ebem_dist.exports.run import Incomplete, export

    try:
        written = export(store, output, format, workers=workers, progress=sys.stderr.isatty())
    except Incomplete as error:
        if not error.written:
            raise
        say(f"Exported {len(error.written):,} to {output}, but {error}")
        sys.exit(SOME_FAILED)
    if format in (None, "png", "overlay", "mean") and (
        tiffs := sum(path.suffix == ".tif" for path in written)
    ):
        say(f"Written as TIFF, since PNG holds no volume or huge image: {tiffs:,}")
    say(f"Exported: {written[0] if len(written) == 1 else f'{len(written):,} files in {output}'}")
