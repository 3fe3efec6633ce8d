"""What the commands print, and `ebem info`, which prints no more than that."""

import json
import sys

import click

SOME_FAILED = 3
"""The exit status when some inputs failed and the others are done."""


def say(text: str, err: bool = False) -> None:
    click.echo(text.encode(errors="backslashreplace"), err=err)


def summarise(store: str, as_json: bool = False) -> None:
    from ebem_dist.report.summary import describe, lines
    from ebem_dist.result import open_store

    facts = describe(open_store(store))
    click.echo(json.dumps(facts) if as_json else "\n".join(lines(facts, sys.stdout.isatty())))


@click.command()
@click.argument("store", type=click.Path(readable=False))
@click.option("--json", "as_json", is_flag=True, help="Everything, as one JSON object.")
def info(store: str, as_json: bool) -> None:
    """Summarise a store: its model, its labels and what failed."""
    summarise(store, as_json)
