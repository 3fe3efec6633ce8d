"""What the commands print, and how they end."""

import json
import sys

import click

SOME_FAILED = 3
"""The exit status when some inputs failed and the others are done."""
DRIFT = 4


def say(text: str, err: bool = False) -> None:
    click.echo(text.encode(errors="backslashreplace"), err=err)


def summarise(store: str, as_json: bool = False) -> None:
    from ebem_dist.report.summary import describe, lines
    from ebem_dist.result import open_store

    facts = describe(open_store(store))
    click.echo(json.dumps(facts) if as_json else "\n".join(lines(facts, sys.stdout.isatty())))
