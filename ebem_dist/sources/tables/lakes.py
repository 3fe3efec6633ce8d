"""Folders of Parquet files that a log makes into one table. Only some of the files are current."""

import json
import re
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any
from urllib.parse import unquote

import pyarrow.parquet as pq

from ebem_dist import fs
from ebem_dist.errors import InputError
from ebem_dist.sources.listing.entry import Entry

_REMEDY = "write its current rows to plain Parquet, and give that"


def current(entries: Sequence[Entry], named: Sequence[str]) -> list[Entry]:
    """The entries, less the files that a Delta Lake table has dropped. Named files always stay."""
    asked, live_files = set(map(fs.absolute, named)), cache(_live_files)

    def is_current(path: str) -> bool:
        if path in asked or not path.endswith(".parquet"):
            return True
        for root in _possible_roots(path):
            if (live := live_files(root)) is not None:
                return path in live
        return True

    return [entry for entry in entries if is_current(entry.paths[0])]


def _possible_roots(path: str) -> list[str]:
    """A table keeps its files in folders such as year=2024, perhaps below one folder more."""
    folder = re.sub(r"(/[^/]+=[^/]*)*/[^/]+$", "", path)
    above = folder.rpartition("/")[0]
    return [folder] if above.endswith("/") or not above else [folder, above]


def _live_files(root: str) -> set[str] | None:
    """The current files of the Delta Lake table at `root`, or None if there is no table."""
    if _listed(f"{root}/.hoodie") or any(
        path.endswith(".metadata.json") for path in _listed(f"{root}/metadata")
    ):
        raise InputError(
            f"{fs.redact(root)} is a Hudi or Iceberg table, whose files may hold deleted rows; "
            f"{_REMEDY}"
        )
    if not (log := _listed(f"{root}/_delta_log")):
        return None
    live: dict[str, Any] = {}
    with fs.reporting(f"{root}/_delta_log"):
        for actions in _commits(root, log):
            # A commit may drop a file and add it again, in either order.
            for action in actions:
                live.pop(unquote((action.get("remove") or {}).get("path", "")), None)
            live |= {unquote(a["add"]["path"]): a["add"] for a in actions if a.get("add")}
    if any(added.get("deletionVector") or ":/" in path for path, added in live.items()):
        raise InputError(
            f"{fs.redact(root)} is a Delta Lake table with deletion vectors or files kept "
            f"elsewhere; {_REMEDY}"
        )
    return {f"{root}/{path}" for path in live}


def _commits(root: str, log: list[str]) -> Iterator[list[dict[str, Any]]]:
    """The actions of the latest checkpoint, and then those of each later commit."""
    commits = {int(m[1]): path for path in log if (m := re.search(r"/(\d{20})\.json$", path))}
    pattern = re.compile(r"/(\d{20})\.checkpoint(\.\d{10}\.\d{10})?\.parquet$")
    checkpoints = {path: int(m[1]) for path in log if (m := pattern.search(path))}
    base = max(checkpoints.values(), default=-1)
    for path in (path for path, version in checkpoints.items() if version == base):
        with fs.open_binary(path) as stream:
            yield pq.ParquetFile(stream).read(["add.path", "add.deletionVector"]).to_pylist()
    for version in range(base + 1, max(commits, default=base) + 1):
        if version not in commits:
            raise InputError(f"the log of {fs.redact(root)} lacks version {version}; {_REMEDY}")
        yield [json.loads(line) for line in fs.read(commits[version]).splitlines() if line.strip()]


def _listed(folder: str) -> list[str]:
    try:
        found = fs.is_folder(folder)
    except InputError:  # It may lie above the folders that the user is allowed to read.
        return []
    return [node.path for node in fs.children(folder)] if found else []
