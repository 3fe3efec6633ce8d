"""A job: a command, its inputs, its output and its settings."""

import os
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ebem_dist.errors import UsageError
from ebem_dist.jobs.settings import FIELDS, IMAGES, POINTS, Settings, refuse_unknown

Location = str | os.PathLike[str]
COMMANDS = {"segment": IMAGES, "label": POINTS, "fit": None}
"""The kind of input that each takes."""


@dataclass(frozen=True)
class Job:
    command: str
    inputs: tuple[str, ...]
    output: str
    settings: Settings
    kind: str

    @property
    def labels(self) -> bool:
        return self.command != "fit"

    @classmethod
    def of(
        cls,
        command: str,
        inputs: Location | Sequence[Location],
        output: Location,
        given: Mapping[str, Any],
    ) -> "Job":
        several = [inputs] if isinstance(inputs, str | os.PathLike) else inputs
        paths = tuple(os.fspath(one) for one in several)
        settings = Settings.of(given)
        kind = COMMANDS[command] or _kind(paths, os.fspath(output), settings)
        settings.check(kind)
        return cls(command, paths, os.fspath(output), settings, kind)

    @classmethod
    def load(cls, path: Location, overrides: Mapping[str, Any]) -> "Job":
        """Read a job file. Its paths are relative to the current folder, as flags' are."""
        try:
            given = tomllib.loads(Path(path).read_text("utf-8-sig"))
            given = {key.replace("-", "_"): value for key, value in given.items()}
            refuse_unknown(given, ["command", "inputs", "output", *FIELDS])
            given |= overrides
            command, inputs, output = (
                given.pop(key, None) for key in ("command", "inputs", "output")
            )
            if not isinstance(command, str) or command not in COMMANDS:
                raise UsageError(
                    f'It needs a line command = "...", with one of {", ".join(COMMANDS)}.'
                )
            inputs = inputs if isinstance(inputs, list | tuple) else [inputs]
            if not inputs or not all(isinstance(text, str) for text in (output, *inputs)):
                raise UsageError('It needs the lines inputs = ["FOLDER"] and output = "OUT.zarr".')
            return cls.of(command, inputs, output, given)
        except UsageError as error:
            raise UsageError(f"{path}: {error}") from None
        except OSError as error:
            raise UsageError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
        except ValueError as error:
            raise UsageError(f"{path} is not TOML in UTF-8: {error}. Correct it.") from None


def _kind(inputs: Sequence[str], output: str, settings: Settings) -> str:
    """Images or points: by the settings if they are for one kind, else by what there is."""
    from ebem_dist.sources.listing import IMAGE_SUFFIXES, POINT_SUFFIXES, find
    from ebem_dist.store.folder import Folder

    if implied := {FIELDS[name].metadata["only"] for name in settings.chosen()} - {None}:
        return str(min(implied))
    suffixes = {*IMAGE_SUFFIXES, *POINT_SUFFIXES}
    found = find(
        inputs, suffixes, include=settings.include, exclude=settings.exclude, skip=[output]
    )
    for entry in found:
        if entry.name.lower().endswith(".zarr"):
            attributes = Folder.at(entry.paths[0]).attributes() or {}
            if "ome" in attributes or Folder.at(entry.paths[0]).read(".zgroup"):
                return IMAGES
        elif entry.name.lower().endswith(IMAGE_SUFFIXES):
            return IMAGES
    return POINTS if found else IMAGES
