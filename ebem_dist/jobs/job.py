"""A job: a command, its inputs, its output and its settings."""

import os
import re
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ebem_dist.errors import UsageError
from ebem_dist.settings import IMAGES, POINTS, SETTINGS, Settings, checked, refuse_unknown

Location = str | os.PathLike[str]
Inputs = Location | Sequence[Location]
COMMANDS = {"segment": IMAGES, "label": POINTS, "fit": None}
"""The kind of input that each takes."""
_PLACES = ("command", "inputs", "output")
_BACKSLASHES = r"Put a path with backslashes in single quotes, as in 'C:\data'."


@dataclass(frozen=True)
class Job:
    command: str
    inputs: tuple[str, ...]
    output: str
    given: dict[str, Any]
    """The settings that the user gave, checked."""
    kind: str

    @property
    def settings(self) -> Settings:
        """Those given, and the defaults of the others."""
        return Settings.of(self.kind, self.given)

    @property
    def labels(self) -> bool:
        return self.command != "fit"

    @classmethod
    def of(cls, command: str, inputs: Inputs, output: Location, given: Mapping[str, Any]) -> "Job":
        several = [inputs] if isinstance(inputs, str | os.PathLike) else inputs
        paths = tuple(os.fspath(one) for one in several)
        given = checked(given)
        kind = COMMANDS[command] or _kind(paths, os.fspath(output), given)
        return cls(command, paths, os.fspath(output), given, kind)

    @classmethod
    def load(cls, path: Location, overrides: Mapping[str, Any]) -> "Job":
        """Read a job file. Its paths are relative to the current folder, as flags' are."""
        try:
            given = _read(path)
            if overrides.get("smooth") is False:
                given.pop("strength", None)
            given |= overrides
            command, inputs, output = (given.pop(key, None) for key in _PLACES)
            if str(command).lower() not in COMMANDS:
                fault = "There is no command" if command is None else f"The command is {command!r}"
                lines = " or ".join(f'command = "{name}"' for name in COMMANDS)
                raise UsageError(f"{fault}. Give {lines}.")
            inputs = inputs if isinstance(inputs, list | tuple) else [inputs]
            if not inputs or not all(text and isinstance(text, str) for text in (output, *inputs)):
                raise UsageError('It needs the lines inputs = ["FOLDER"] and output = "OUT.zarr".')
            return cls.of(command.lower(), inputs, output, given)
        except UsageError as error:
            raise UsageError(f"{path}: {error}") from None
        except OSError as error:
            raise UsageError(f"Cannot read {path}: {error.strerror}. Check the path.") from None


def _read(path: Location) -> dict[str, Any]:
    """The file's keys, which may have hyphens as flags do, and their values."""
    try:
        table = tomllib.loads(text := Path(path).read_text("utf-8-sig"))
    except UnicodeDecodeError:
        raise UsageError("It is not UTF-8. Save it in that encoding.") from None
    except tomllib.TOMLDecodeError as error:
        place = re.search(r"line (\d+)", str(error))
        line = text.split("\n")[int(place[1]) - 1] if place else ""
        remedy = _BACKSLASHES if "\\" in line else 'Lines have the form key = "text" or key = 3.'
        raise UsageError(f"{error}{f' in {line[:80]!a}' * bool(line)}. {remedy}") from None
    given: dict[str, Any] = {}
    for key, value in table.items():
        if (name := key.replace("-", "_")) in given:
            raise UsageError(f"It sets {name} twice. Keep one.")
        items = value if isinstance(value, list) else [value]
        if name != "separator" and any(re.search("[\b-\r]", str(item)) for item in items):
            raise UsageError(f"{key} is {value!r}, with a control character. {_BACKSLASHES}")
        given[name] = value
    refuse_unknown(given, [*_PLACES, *SETTINGS])
    return given


def _kind(inputs: Sequence[str], output: str, given: dict[str, Any]) -> str:
    """Images or points: by the settings if they are for one kind, else by what there is."""
    from ebem_dist.sources.images.finding import find_images, is_image
    from ebem_dist.sources.images.header import ReadOptions
    from ebem_dist.sources.images.registry import SUFFIXES
    from ebem_dist.sources.listing.search import find
    from ebem_dist.sources.tables.registry import POINT_SUFFIXES

    if implied := {SETTINGS[name].only for name, value in given.items() if value} - {None}:
        return min(map(str, implied))
    filters: dict[str, Any] = {name: given.get(name, ()) for name in ("include", "exclude")} | {
        "skip": [output]
    }
    # A file that is named outright is listed whatever its suffix.
    tables_only = tuple(set(POINT_SUFFIXES) - set(SUFFIXES))
    found = find_images(inputs, ReadOptions(), **filters)
    if any(is_image(entry) for entry in found if not entry.name.lower().endswith(tables_only)):
        return IMAGES
    return POINTS if find(inputs, POINT_SUFFIXES, **filters) else IMAGES
