"""The guides' commands are ones that the program takes. benchmarks/objects.py runs them on data."""

import re
import shlex
from pathlib import Path

import pytest

from ebem_dist.cli import cli

GUIDES = sorted((Path(__file__).parents[2] / "docs/guides").glob("[a-z]*.md"))


@pytest.mark.parametrize("page", GUIDES, ids=lambda page: page.name)
def test_each_task_takes_at_most_three_valid_commands(page):
    blocks = re.findall(r"```sh\n(.*?)```", page.read_text(), re.S)
    assert blocks
    for block in blocks:
        lines = block.splitlines()
        assert len(lines) <= 3
        for _, command, *arguments in map(shlex.split, lines):
            cli.commands[command].make_context(command, arguments)
