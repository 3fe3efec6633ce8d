"""The cores and memory that this job was given, which may be less than the machine has."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from dask.system import CPU_COUNT
from distributed.system import MEMORY_LIMIT

_CORE_VARIABLES = ("SLURM_CPUS_PER_TASK", "SLURM_CPUS_ON_NODE", "NCPUS", "PBS_NUM_PPN", "NSLOTS")
MEMBERSHIP, CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def cores() -> int:
    quotas = (math.ceil(own[0] / own[1]) for own in _cgroup_limits("cpu.max"))
    return min([CPU_COUNT, *_numbers(*_CORE_VARIABLES), *quotas])


def memory() -> int:
    """In bytes."""
    granted = next(_numbers(*_CORE_VARIABLES), 1)
    mebibytes = [
        *_numbers("SLURM_MEM_PER_NODE"),
        *(granted * n for n in _numbers("SLURM_MEM_PER_CPU")),
    ]
    limits = (own[0] for own in _cgroup_limits("memory.max", "memory.limit_in_bytes"))
    return min([MEMORY_LIMIT, *(n << 20 for n in mebibytes), *limits])


def _numbers(*variables: str) -> Iterator[int]:
    """Slurm writes 0 for no limit."""
    texts = (os.environ.get(name, "") for name in variables)
    return (int(text) for text in texts if text.isdecimal() and int(text))


def _cgroup_limits(*names: str) -> Iterator[list[int]]:
    """Slurm and systemd put limits on the groups above ours, where Dask does not look."""
    for group in _cgroups():
        for name in names:
            with suppress(OSError, ValueError):  # No such file, or "max" for no limit.
                yield [int(word) for word in (group / name).read_text().split()]


def _cgroups() -> Iterator[Path]:
    with suppress(OSError):
        for line in MEMBERSHIP.read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            own = Path(path.lstrip("/"))
            yield from (CGROUPS / controllers / group for group in (own, *own.parents))
