"""A folder in which only files that ebem wrote, and that nobody has changed, are replaced."""

import hashlib
import os
import threading
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ebem_dist.errors import EbemError, UsageError
from ebem_dist.fs import is_url, redact
from ebem_dist.store.folder import escape

LEDGER = ".ebem-written"
"""The digest of each file that was written, one to a line."""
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
    draft = target.parent / f".{uuid.uuid4().hex}.partial"
    try:
        with _reporting(target):
            target.parent.mkdir(parents=True, exist_ok=True)
            yield draft
            draft.replace(target)
    finally:
        with suppress(OSError):
            draft.unlink()


class Destination:
    def __init__(self, location: str | os.PathLike[str]) -> None:
        self.folder, self._lock = local_path(location), threading.Lock()
        self._ledger = self.folder / LEDGER
        with _reporting(self.folder):
            self.folder.mkdir(parents=True, exist_ok=True)
            self._known = set(self._ledger.read_bytes().split() if self._ledger.exists() else ())

    def path(self, name: str, suffix: str = "") -> Path:
        """Where a name goes, if that place is free or holds an earlier file of ours."""
        target = self.folder / ("/".join(map(_safe, name.split("/"))) + suffix)
        with _reporting(target):
            if not target.parent.resolve().is_relative_to(self.folder.resolve()):
                raise UsageError(f"{target.parent} leads out of {self.folder}. Remove the link.")
            if target.is_symlink() or (target.exists() and not self._wrote(target)):
                raise taken(target)
        return target

    @contextmanager
    def writing(self, target: Path) -> Iterator[Path]:
        """The ledger comes first, so that a run that is killed leaves no file unaccounted for."""
        with drafting(target) as draft:
            yield draft
            if (digest := _digest(draft)) not in self._known:
                with self._lock, self._ledger.open("ab") as file:
                    file.write(digest + b"\n")
                self._known.add(digest)

    def _wrote(self, path: Path) -> bool:
        return bool(self._known) and path.is_file() and _digest(path) in self._known


def _safe(part: str) -> str:
    """Names from URLs and archives can hold what a path must not."""
    odd = part in (".", "..") or "\0" in part or Path(part).name != part
    return escape(part) if odd or len(os.fsencode(part)) > _LONGEST else part or "~"


def _digest(path: Path) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32].encode()
