"""A folder in which only files that ebem wrote, and that nobody has changed, are replaced."""

import hashlib
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ebem_dist.errors import EbemError, UsageError
from ebem_dist.fs import is_url, redact, replacing
from ebem_dist.sources.listing.ledger import LEDGER, Written, read_ledger
from ebem_dist.store.folder import escape

_LONGEST = 230
"""Bytes in a name, which leaves room for a suffix."""


def local_path(location: str | os.PathLike[str]) -> Path:
    text = os.fspath(location).removeprefix("file://")
    if is_url(text):
        raise UsageError(f"{redact(text)} is a URL. Write to a local path, and copy the result.")
    return Path(text).expanduser()


def taken(path: Path) -> UsageError:
    return UsageError(
        f"{path} is not a file as ebem wrote it, so it was left alone. "
        "Move it, or choose another output."
    )


@contextmanager
def _reporting(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cause = "a file is in the way" if isinstance(error, FileExistsError) else error.strerror
        raise EbemError(
            f"Cannot write {path}: {cause or error}. Check the path, the free space and your access."
        ) from None


@contextmanager
def drafting(target: Path) -> Iterator[Path]:
    """A path to write to, which takes the target's place once it is whole."""
    with _reporting(target), replacing(target) as draft:
        yield draft


class Destination:
    def __init__(self, location: str | os.PathLike[str], owner: str = "") -> None:
        """`owner` tells this export's files from those of other stores and formats."""
        self.folder, self._lock = local_path(location), threading.Lock()
        self._owner = owner and hashlib.sha256(os.fsencode(owner)).hexdigest()[:16]
        self._ledger, self._claimed = self.folder / LEDGER, set[Path]()
        with _reporting(self.folder):
            self.folder.mkdir(parents=True, exist_ok=True)
            lines = read_ledger(self._ledger.read_bytes() if self._ledger.exists() else b"")
        self._known, self._digests = set(lines), {line.digest for line in lines}

    def path(self, name: str, suffix: str = "") -> Path:
        """Where a name goes, if that place is free or holds an earlier file of ours."""
        target = self.folder / ("/".join(map(_safe, name.split("/"))) + suffix)
        with _reporting(target):
            if not target.parent.resolve().is_relative_to(self.folder.resolve()):
                raise UsageError(f"{target.parent} leads out of {self.folder}. Remove the link.")
            if target.is_symlink() or (target.exists() and not self._wrote(target)):
                raise taken(target)
        self._claimed.add(target)
        return target

    @contextmanager
    def writing(self, target: Path) -> Iterator[Path]:
        """The ledger comes first, so that a run that is killed leaves no file unaccounted for."""
        with drafting(target) as draft:
            yield draft
            line = Written(_digest(draft), target.relative_to(self.folder).as_posix(), self._owner)
            if line not in self._known:
                with self._lock, self._ledger.open("ab") as file:
                    file.write(line.line())
                    self._known.add(line)
                    self._digests.add(line.digest)

    def remove_stale(self) -> None:
        """Remove what this owner wrote before and has not written now, unless it has been changed."""
        shared = {line.path for line in self._known if line.owner != self._owner}
        for line in self._known:
            path = self.folder / line.path
            if line.owner != self._owner or path in self._claimed or path.is_symlink():
                continue
            with _reporting(path):
                is_inside = path.resolve().is_relative_to(self.folder.resolve())
                # Another store may since have exported the very same file.
                if (
                    is_inside
                    and path.is_file()
                    and _digest(path) == line.digest
                    and line.path not in shared
                ):
                    path.unlink()

    def _wrote(self, path: Path) -> bool:
        return bool(self._digests) and path.is_file() and _digest(path) in self._digests


def _safe(part: str) -> str:
    """Names from URLs and archives can hold what a path must not."""
    odd = part in (".", "..") or "\0" in part or Path(part).name != part
    return escape(part) if odd or len(os.fsencode(part)) > _LONGEST else part or "~"


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]
