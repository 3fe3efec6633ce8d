"""A job's flags, made from the settings."""

from typing import Any

import click
from click.core import ParameterSource

from ebem_dist.jobs.job import COMMANDS
from ebem_dist.settings import SETTINGS, Effect, Setting, Words, flag
from ebem_dist.settings.labelling import NAMED_GROUP

_HEADINGS = {
    Effect.MODEL: "The model (changing these on a store needs --refit)",
    Effect.LABELS: "The labels (changing these relabels with the same model)",
    Effect.MEASUREMENTS: "The measurements (changing these measures the same labels again)",
    Effect.RUN: "The run (free to change)",
}


def options_for(command: str) -> list[click.Option]:
    """Those of the command's kind of input. `run` has all, and `fit` none for labels."""
    kind = COMMANDS.get(command)
    effects = (Effect.MODEL, Effect.RUN) if command == "fit" else tuple(Effect)
    return [
        click.Option(["--dry-run"], is_flag=True, help="Print the plan, and write nothing."),
        click.Option(["--quiet", "-q"], is_flag=True, help="Show no progress."),
        click.Option(["--log-json"], is_flag=True, help="Log one JSON object a line."),
        *(
            _option(one, kind, negatable=command == "run")
            for one in SETTINGS.values()
            if (kind is None or one.only in (None, kind)) and one.effect in effects
        ),
    ]


def _option(one: Setting, kind: str | None, negatable: bool) -> click.Option:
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
    return click.Option([*names, one.name], multiple=one.type == Words, **facts)


def write_help(context: click.Context, formatter: click.HelpFormatter) -> None:
    """The command's options, under a heading for each effect that they have on a store."""
    sections: dict[str, list[tuple[str, str]]] = {"Options": []}
    sections |= {heading: [] for heading in _HEADINGS.values()}
    for parameter in context.command.get_params(context):
        if record := parameter.get_help_record(context):
            one = SETTINGS.get(str(parameter.name))
            sections[_HEADINGS[one.effect] if one else "Options"].append(record)
    for heading in filter(sections.get, sections):
        with formatter.section(heading):
            formatter.write_dl(sections[heading])


def typed(inputs: Words, options: dict[str, Any]) -> tuple[Words, dict[str, Any]]:
    """The inputs, and the settings that the user typed."""
    source = click.get_current_context().get_parameter_source
    names = (name for name in options if source(name) == ParameterSource.COMMANDLINE)
    given = {name: options[name] for name in names if name in SETTINGS}
    if given.get("group"):  # as in --group pore=1 grain=2,3
        given["group"] += tuple(filter(NAMED_GROUP.fullmatch, inputs))
        inputs = tuple(text for text in inputs if text not in given["group"])
    return inputs, given
