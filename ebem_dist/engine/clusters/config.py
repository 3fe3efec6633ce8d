"""The files that `--cluster` takes."""

import difflib
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path
from typing import Any, Protocol

import yaml
from distributed import Client

from ebem_dist.engine.resources import Resources, memory_size
from ebem_dist.errors import UsageError
from ebem_dist.settings import SETTINGS
from ebem_dist.settings.running import Running

Options = dict[str, Any]


class Remote(Protocol):
    """A cluster on other machines, checked but not yet started."""

    @property
    def slots(self) -> int:
        """The tasks that it runs at once when every worker has arrived."""

    def start(self) -> AbstractContextManager[Client]: ...


def resources_of(running: Running) -> Resources:
    """From the settings, with what a local cluster file adds."""
    if running.memory:
        memory_size(running.memory, "--memory")
    return configure(Resources(**vars(running)))[0]


def configure(resources: Resources) -> tuple[Resources, Remote | None]:
    """Read and check the cluster file, if there is one. Flags override it."""
    if (path := resources.cluster) is None:
        return resources, None
    try:
        options = _read(path)
        kind = options.pop("type", options.get("kind"))
        if kind == "local":
            return _local(options, resources), None
        return resources, _remote(kind)(options, resources)
    except UsageError as error:
        raise UsageError(f"{path}: {error}") from None


def _read(path: str) -> Options:
    try:
        options = yaml.safe_load(Path(path).expanduser().read_bytes())
    except OSError as error:
        raise UsageError(f"Cannot read it: {error.strerror}. Check the path.") from None
    except yaml.YAMLError as error:
        # The library's own message quotes the line, which may hold a credential.
        mark = getattr(error, "problem_mark", None)
        where = f" at line {mark.line + 1}" if mark else ""
        raise UsageError(f"It is not one YAML document{where}. Correct it.") from None
    named = options.items() if isinstance(options, dict) else ()
    return {str(key).replace("-", "_"): value for key, value in named if value is not None}


def _remote(kind: object) -> Callable[[Options, Resources], Remote]:
    from ebem_dist.engine.clusters import batch, kubernetes

    kinds: dict[str, Callable[[Options, Resources], Remote]] = {
        "slurm": batch.Batch.slurm,
        "pbs": batch.Batch.pbs,
        "DaskCluster": kubernetes.Kubernetes.of,
    }
    if str(kind) not in kinds:
        raise UsageError(
            "It needs a line type: local, slurm or pbs, or else kind: DaskCluster. "
            "Start from a file in cluster_configs/."
        )
    return kinds[str(kind)]


def _local(options: Options, flags: Resources) -> Resources:
    refuse_unknown_keys(options, ("workers", "processes", "memory"))
    options = {name: SETTINGS[name].check(value, name) for name, value in options.items()}
    if "memory" in options:
        memory_size(options["memory"], "memory")
    unset = {name: value for name, value in options.items() if getattr(flags, name) is None}
    return replace(flags, cluster=None, **unset)


def refuse_unknown_keys(options: Options, known: Iterable[str]) -> None:
    for key in options.keys() - (known := sorted(known)):
        near = difflib.get_close_matches(key, known, 1)
        raise UsageError(f"There is no key {key!r}. Use {' or '.join(near or known)}.")


def whole_number(options: Options, key: str) -> int:
    if type(value := options.get(key)) is not int or value < 1:
        raise UsageError(f"{key} is {value or 'missing'}. Give a whole number, at least 1.")
    return value
