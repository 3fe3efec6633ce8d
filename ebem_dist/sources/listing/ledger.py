"""The list that an export leaves in its folder, by which the listing knows exports from inputs."""

import json
from contextlib import suppress
from typing import NamedTuple

LEDGER = ".ebem-written"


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
