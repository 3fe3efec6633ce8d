"""The commands that inspect a store."""

import click

from ebem_dist.cli.output import summarise


@click.command()
@click.argument("store", type=click.Path(readable=False))
@click.option("--json", "as_json", is_flag=True, help="Everything, as one JSON object.")
def info(store: str, as_json: bool) -> None:
    """Summarise a store: its model, its labels and what failed."""
    summarise(store, as_json)
