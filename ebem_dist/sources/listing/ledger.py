"""The list that an export leaves in its folder, by which the listing knows exports from inputs."""

import json
import re
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

LEDGER = ".ebem-written"
_OLD_EXPORT = re.compile(r"\.(labels|overlay|mean)\.(png|tif)$|/(labels|table)\.(csv|parquet)$")
"""The names of exports, for a ledger that lists no paths."""


class Written(NamedTuple):
    """One line of the ledger. Those of release 0.1.0 hold only the digest."""

    digest: str
    path: str = ""
    """Below the ledger's folder."""
    owner: str = ""
    """Stands for the store and the format."""

    def line(self) -> bytes:
        return f"{self.digest} {json.dumps([self.path, self.owner])}\n".encode()


def read_ledger(data: bytes) -> list[Written]:
    found = []
    for line in data.decode(errors="replace").splitlines():
        digest, _, rest = line.partition(" ")
        with suppress(ValueError, TypeError):  # A line that a killed export left unfinished.
            found.append(Written(digest, *map(str, json.loads(rest or "[]"))))
    return found


@dataclass(frozen=True)
class Exports:
    """The files that the ledgers of a folder, and of those above it, account for."""

    _paths: frozenset[str] = frozenset()
    _old_folders: tuple[str, ...] = ()

    def including(self, folder: str, ledger: bytes) -> "Exports":
        lines = read_ledger(ledger)
        # Lines with no owner are the demo's sample photographs, which are inputs.
        paths = self._paths | {f"{folder}/{line.path}" for line in lines if line.owner}
        old = () if all(line.path for line in lines) else (f"{folder}/",)
        return Exports(paths, self._old_folders + old)

    def __bool__(self) -> bool:
        return bool(self._paths or self._old_folders)

    def __contains__(self, path: str) -> bool:
        is_old = path.startswith(self._old_folders) and _OLD_EXPORT.search(path)
        return path in self._paths or bool(is_old)
