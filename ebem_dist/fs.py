"""The one file layer: local paths and fsspec URLs behind one small set of calls."""

import ctypes
import hashlib
import io
import os
import re
import shutil
import threading
import uuid
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from datetime import datetime
from email.utils import parsedate_to_datetime
from pathlib import Path
from stat import S_ISDIR, S_ISLNK, S_ISREG
from typing import Any, BinaryIO, NamedTuple, cast
from urllib.parse import parse_qsl

from ebem_dist.errors import EbemError, InputError

BROKEN_LINK = "broken link"
"""The version of a link that leads nowhere."""

# A password may hold a slash, but what begins with digits and a slash is a port.
_LOGIN = re.compile(r"(\w+://)([^\s/?]*@|[^\s/:@]+:(?!\d+/)[^\s@]*@)")
_AZURE = ("abfs://", "abfss://", "az://", "wasb://", "wasbs://")
_QUERY = re.compile(r"(https?://[^\s?]*)\?[^\s'\"]*|\?[^\s'\"]*=[^\s'\"]*")
_SIGNATURE = re.compile(
    r"x-(amz|goog)-.*|sig|s[eprstv]|spr|srt|sip|sk[a-z]+|.*(signature|token|expires|policy|key.*id|accessid|auth.*)",
    re.I,
)
"""The query parameters of signed URLs: those of S3, Google, Azure and CloudFront."""
# s3fs would otherwise read 50 MB ahead of every header and tile.
_REMOTE_BLOCK = 1 << 18
_thread = threading.local()


class Node(NamedTuple):
    """A file or folder, with links followed."""

    path: str
    is_folder: bool
    size: int
    modified: float
    version: str
    is_link: bool = False


def is_url(path: str) -> bool:
    return "://" in path


def redact(text: str) -> str:
    """Drop user names, passwords and query strings from every URL in the text."""
    if "://" not in text:
        return text

    def without_login(match: re.Match[str]) -> str:
        is_container = match[1] in _AZURE and ":" not in match[2]  # As in container@account.
        return match[0] if is_container else match[1]

    start = re.search(r"\w*://", text).start()  # type: ignore[union-attr]
    return text[:start] + _QUERY.sub(r"\1", _LOGIN.sub(without_login, text[start:]))


def query_digest(url: str) -> str:
    """What tells apart URLs that `redact` makes equal, and stays the same under a new signature."""
    pairs = parse_qsl(url.partition("?")[2], keep_blank_values=True) if is_url(url) else []
    kept = sorted(pair for pair in pairs if not _SIGNATURE.fullmatch(pair[0]))
    return hashlib.sha256(repr(kept).encode()).hexdigest()[:16] if kept else ""


def basename(path: str) -> str:
    return redact(path).rpartition("/")[2] if is_url(path) else path.rpartition("/")[2]


def absolute(path: str) -> str:
    """One spelling of a path, with forward slashes and none at its end. Links are kept."""
    path = path.removeprefix("file://")
    if is_url(path):
        return path.rstrip("/")
    return Path(os.path.normpath(Path(path).expanduser().absolute())).as_posix()


def resolve(path: str) -> str:
    """The absolute path with links followed."""
    return path if is_url(path) else os.path.realpath(path).replace(os.sep, "/")


class reporting:
    """Turn a failure to reach the path into an InputError that holds no credential.

    It is a class because that is entered in a third of the time of a generator.
    """

    def __init__(self, path: str) -> None:
        self._path = path

    def __enter__(self) -> None:
        return None

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if isinstance(error, Exception) and not isinstance(error, EbemError | MemoryError):
            # Not chained: a traceback would show the URL as the file system quoted it.
            raise InputError(redact(_explain(self._path, error))) from None


def _explain(path: str, error: Exception) -> str:
    if isinstance(error, FileNotFoundError) and Path(path).is_symlink():
        return f"{path} is a broken link to {Path(path).readlink()}; repair or remove the link"
    if isinstance(error, FileNotFoundError):
        return f"{path} does not exist; check the path, and that its disk is mounted"
    if isinstance(error, PermissionError):
        return f"permission to read {path} is denied; check its access rights or your credentials"
    return f"cannot read {path} ({error}); check the path and the storage that holds it"


@contextmanager
def reading_once(paths: Iterable[str]) -> Iterator[None]:
    """Within this, the thread fetches each of these small files once, however often it opens it."""
    _thread.held = dict.fromkeys(paths)
    try:
        yield
    finally:
        _thread.held = {}


def open_binary(path: str) -> BinaryIO:
    """Open a seekable binary file. The caller closes it."""
    if path in getattr(_thread, "held", ()):
        return io.BytesIO(read_bytes(path))
    with reporting(path):
        if not is_url(path):
            _refuse_pipe(path)
            return open(path, "rb")
        system, inner = _remote(path)
        file = system.open(inner, "rb", block_size=_REMOTE_BLOCK)
        needs_ranges = path.startswith(("http:", "https:")) and (file.size or 0) > _REMOTE_BLOCK
        if needs_ranges and len(data := system.cat_file(inner, 0, 1)) > 1:
            file.close()  # A plain web server answers a request for a range with the whole file.
            return io.BytesIO(data)
        return cast(BinaryIO, file)


def _refuse_pipe(path: str) -> None:
    """Opening one would wait for ever."""
    mode = os.stat(path).st_mode
    if not (S_ISREG(mode) or S_ISDIR(mode)):
        raise InputError(f"{path} is a pipe, socket or device; save its contents to a file")


def read_bytes(path: str) -> bytes:
    held: dict[str, bytes | None] = getattr(_thread, "held", {})
    if (data := held.get(path)) is None:
        with reporting(path):
            if not is_url(path):
                _refuse_pipe(path)
            data = read(path)
        if path in held:
            held[path] = data
    return data


def read(path: str, start: int | None = None, stop: int | None = None) -> bytes:
    """Like `write`, `names_in` and `remove`, this leaves the wording of errors to its caller.

    A negative `start` counts from the end of the file.
    """
    if is_url(path):
        system, inner = _remote(path)
        if start is None:
            return bytes(system.cat_file(inner))
        data = bytes(system.cat_file(inner, start, stop))
        wanted = len(data) if start >= 0 and stop is None else (stop or 0) - start
        # A plain web server answers a request for a range with the whole file.
        return data[start:stop] if len(data) > wanted else data
    with open(path, "rb") as file:
        file.seek(start or 0, os.SEEK_END if start and start < 0 else os.SEEK_SET)
        return file.read(-1 if stop is None else stop - (start or 0))


def write(path: str, data: bytes, *, exclusive: bool = False) -> None:
    """Replace a file in one step. With `exclusive`, raise FileExistsError if there is one."""
    if not is_url(path):
        with replacing(Path(path), exclusive=exclusive) as draft:
            draft.write_bytes(data)
        return
    system, inner = _remote(path)
    if not system.async_impl:  # SFTP and its like have real folders, and no atomic upload.
        folder = inner.rpartition("/")[0]
        system.makedirs(folder, exist_ok=True)
        if exclusive and system.exists(inner):
            raise FileExistsError(inner)
        system.pipe_file(partial := f"{folder}/.{uuid.uuid4().hex}.partial", data)
        system.mv(partial, inner)
        return
    try:
        system.pipe_file(inner, data, mode="create" if exclusive else "overwrite")
    except OSError:
        # s3fs recognises the refusal only in the words of Amazon's own servers.
        if exclusive and system.exists(inner):
            raise FileExistsError(inner) from None
        raise


def flush(folder: str) -> None:
    """Wait until all that was written to a local folder's disk would outlive a power cut.

    One call for the whole file system is many times faster than one for each small file.
    """
    if is_url(folder) or os.name != "posix":
        return
    if not hasattr(library := ctypes.CDLL(None, use_errno=True), "syncfs"):
        os.sync()
        return
    handle = os.open(folder, os.O_RDONLY)
    try:
        if library.syncfs(handle):
            raise OSError(number := ctypes.get_errno(), os.strerror(number))
    finally:
        os.close(handle)


@contextmanager
def replacing(target: Path, *, exclusive: bool = False) -> Iterator[Path]:
    """The one atomic write: a path to fill, which takes the target's place once it is whole."""
    draft = target.with_name(f".{uuid.uuid4().hex}.partial")
    if not target.parent.is_dir():
        target.parent.mkdir(parents=True, exist_ok=True)
    try:
        yield draft
        if exclusive:
            _claim(draft, target)
        else:
            draft.replace(target)
    except BaseException:
        with suppress(OSError):
            draft.unlink()
        raise


def _claim(draft: Path, target: Path) -> None:
    """Move a file to where there is none. A link, unlike a rename, never replaces one."""
    try:
        os.link(draft, target)
    except FileExistsError:
        raise
    except OSError:  # A file system without links.
        target.touch(exist_ok=False)
        draft.replace(target)
    draft.unlink(missing_ok=True)


def names_in(folder: str) -> list[str]:
    """Raises NotADirectoryError if the path is a file."""
    if not is_url(folder):
        return sorted(os.listdir(folder))
    names = sorted(basename(node.path) for node in _remote_children(folder))
    if not names and (node := look_up(folder)) and not node.is_folder:
        raise NotADirectoryError(folder)
    return names


def remove(folder: str) -> None:
    if not is_url(folder):
        shutil.rmtree(folder)
        return
    # File by file: `rm` reads brackets as a pattern, and s3fs's hides a refusal.
    system, inner = _remote(folder)
    found = system.find(inner, withdirs=not system.async_impl, detail=True)
    folders = sorted((name for name in found if found[name]["type"] == "directory"), reverse=True)
    with ThreadPoolExecutor(16 if system.async_impl else 1) as pool:
        list(pool.map(system.rm_file, found.keys() - folders))
    for name in () if system.async_impl else folders:
        system.rmdir(name)


def look_up(path: str) -> Node | None:
    """What is at the path now, or None. A broken link counts as an empty file."""
    with reporting(path):
        try:
            if not is_url(path):
                return _local_node(path)
            system, inner = _remote(path)
            return _remote_node(path, system.info(inner))
        except (FileNotFoundError, NotADirectoryError):
            return None


def is_folder(path: str) -> bool:
    node = look_up(path)
    return node is not None and node.is_folder


def children(folder: str, names: Iterable[str] | None = None) -> list[Node]:
    """Everything directly inside a folder, in order of name; or of a local one, just these names."""
    with reporting(folder):
        if is_url(folder):
            return sorted(_remote_children(folder))
        start, found = f"{folder.rstrip('/')}/", []
        for name in names_in(folder) if names is None else names:
            try:
                found.append(_local_node(start + name))
            except FileNotFoundError:
                continue  # Removed or renamed since the folder was read.
        return found


def _local_node(path: str) -> Node:
    status = os.lstat(path)
    if is_link := S_ISLNK(status.st_mode):
        try:
            status = os.stat(path)
        except OSError:
            return Node(path, False, 0, 0.0, BROKEN_LINK, True)
    version = f"{status.st_size}-{status.st_mtime_ns}"
    return Node(path, S_ISDIR(status.st_mode), status.st_size, status.st_mtime, version, is_link)


def _remote(url: str) -> tuple[Any, str]:
    import fsspec

    # A cached listing would hide changes from a long-lived worker.
    return cast(tuple[Any, str], fsspec.url_to_fs(url, use_listings_cache=False))


def _remote_children(folder: str) -> Iterator[Node]:
    system, inner = _remote(folder)
    for info in system.ls(inner, detail=True):
        name = info["name"].rstrip("/")
        if name != inner.rstrip("/"):  # Object stores list a folder's own marker.
            yield _remote_node(f"{folder}/{name.rpartition('/')[2]}", info)


def _remote_node(url: str, info: dict[str, Any]) -> Node:
    """Each file system has its own names for the time and the content tag."""
    keys = ("LastModified", "last_modified", "Last-Modified", "mtime", "created")
    time = next((info[key] for key in keys if info.get(key)), 0.0)
    if isinstance(time, str) and time.endswith("GMT"):
        time = parsedate_to_datetime(time)
    modified = time.timestamp() if isinstance(time, datetime) else float(time)
    size = info.get("size") or 0
    tag = str(info.get("ETag") or info.get("etag") or modified).strip('"')
    return Node(url, info["type"] == "directory", size, modified, f"{size}-{tag}")
