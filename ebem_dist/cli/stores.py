"""The commands that inspect a store, or change what its classes are called."""

import sys

import click

from ebem_dist.cli.output import SOME_FAILED, say, summarise

_LISTED = 20


@click.command()
@click.argument("store", type=click.Path(readable=False))
@click.option("--json", "as_json", is_flag=True, help="Everything, as one JSON object.")
def info(store: str, as_json: bool) -> None:
    """Summarise a store: its model, its labels and what failed."""
    summarise(store, as_json)


@click.command()
@click.argument("store", type=click.Path(readable=False))
def verify(store: str) -> None:
    """Check every chunk of a store against its checksum. The exit status is 3 if any is damaged.

    Where the store can be written, what has a second copy is restored, and damaged results are
    marked, so that running the job again mends them.
    """
    from ebem_dist.api import verify

    damage = verify(store)
    for line in damage.files[:_LISTED]:
        say(line)
    say(f"Checked {damage.checked:,} results: {len(damage.files):,} damaged files.")
    if damage.files:
        say(
            "Run the job again to mend them."
            if not damage.lost
            else "Restore the store from a copy, or run the job again with --refit."
        )
        sys.exit(SOME_FAILED)


@click.command()
@click.argument("store", type=click.Path(readable=False))
@click.option("--name", "names", multiple=True, metavar="N=NAME", help="Call label N this.")
@click.option(
    "--join", "joins", multiple=True, metavar="N,M", help="Read these labels as the first."
)
@click.option("--reset", is_flag=True, help="First undo all earlier names and joins.")
def classes(store: str, names: tuple[str, ...], joins: tuple[str, ...], reset: bool) -> None:
    """Name and join a store's classes, without labelling again.

    \b
      ebem classes out.zarr --name 1=pore --name 2=grain --join 2,3
    """
    from ebem_dist.api import edit_classes

    try:
        named = {int(number): name for number, name in (text.split("=", 1) for text in names)}
        joined = [list(map(int, text.split(","))) for text in joins]
    except ValueError:
        raise click.UsageError("Give names as --name 1=pore, and joins as --join 2,3.") from None
    if names or joins or reset:
        edit_classes(store, names=named, joins=joined, reset=reset)
    summarise(store)
