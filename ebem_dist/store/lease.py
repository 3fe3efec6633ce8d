"""One writer to a store, with no lock for a person to remove after a crash.

A run holds the highest-numbered lease and rewrites it every few seconds. Numbers are taken by
exclusive creation, so of two runs that find the same lease dead, one wins.
"""

import os
import socket
import threading
import time
import uuid
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import psutil

from ebem_dist.store.folder import METADATA, Folder, StoreError

BEAT = 2.0
EXPIRY = 30.0
"""Seconds without a beat after which a run on another machine counts as dead."""


class Claim(NamedTuple):
    """A lease as a task carries it, so that a stalled run's workers write nothing more."""

    store: Folder
    number: int
    token: str

    def check(self) -> None:
        if self.store.read(METADATA) is None:  # Its labels would go to a disk that nobody reads.
            raise StoreError(
                f"A worker cannot see {self.store}. Choose an output on storage that all nodes share."
            )
        if _holder(self.store / "leases" / str(self.number)).get("token") != self.token:
            raise _taken_over(self.store)


def _taken_over(store: Folder) -> StoreError:
    return StoreError(
        f"Another run took over {store} while this one was stalled. "
        "Let that run finish, then run again."
    )


class Lease:
    def __init__(self, store: Folder) -> None:
        self._store, self._folder = store, store / "leases"
        pid, token = os.getpid(), uuid.uuid4().hex
        self._owner = {"host": _host(), "pid": pid, "born": _born(pid), "token": token}
        earlier = self._numbers()
        self.after_crash = bool(earlier)
        if earlier and self._is_alive(self._folder / str(earlier[-1])):
            raise self._busy()
        self._number = max(earlier, default=0) + 1
        self._own = self._folder / str(self._number)
        try:
            self._own.write_group(self._owner, exclusive=True)
        except FileExistsError:
            raise self._busy() from None
        if not self._is_held():  # Our listing was out of date.
            self._own.remove()
            raise self._busy()
        if self._folder.read(METADATA) is None:
            self._folder.write_group()
        for number in earlier:
            (self._folder / str(number)).remove()
        self._stop = threading.Event()
        self._heart = threading.Thread(target=self._beat, name="ebem-lease", daemon=True)
        self._heart.start()

    @property
    def claim(self) -> Claim:
        return Claim(self._store, self._number, str(self._owner["token"]))

    def check(self) -> None:
        if not self._is_held():
            raise _taken_over(self._store)

    def release(self) -> None:
        self._stop.set()
        self._heart.join()
        with suppress(StoreError):  # One that stays behind is found dead by the next run.
            if _holder(self._own).get("token") == self._owner["token"]:
                self._own.remove()

    def _is_held(self) -> bool:
        """Numbers are used again once all are released, so the number alone proves nothing."""
        token = (self._own.attributes() or {}).get("token")
        return token == self._owner["token"] and self._numbers()[-1:] == [self._number]

    def _beat(self) -> None:
        while not self._stop.wait(BEAT):
            with suppress(StoreError):  # The run's own next write reports it.
                self.check()
                self._own.write_group(self._owner | {"beat": time.time()})

    def _numbers(self) -> list[int]:
        """Of the leases that exist. A killed run, or an object store, can leave a bare folder."""
        names = (name for name in self._folder.children() if name.isdigit())
        return sorted(int(n) for n in names if (self._folder / n).read(METADATA) is not None)

    def _is_alive(self, lease: Folder) -> bool:
        """Watch for a beat, since the clocks of two machines need not agree."""
        first, deadline = _holder(lease), time.monotonic() + EXPIRY
        if first.get("host") == self._owner["host"]:
            return bool(_born(first["pid"]) == first["born"])
        if not first:
            deadline -= EXPIRY - 2 * BEAT  # Its run died while writing it, or is writing it now.
        while time.monotonic() < deadline:
            time.sleep(BEAT / 8)
            if (now := _holder(lease)) != first:
                return bool(now)
        return False

    def _busy(self) -> StoreError:
        return StoreError(
            f"{self._store} is being written by another run. Wait for it to end, "
            "or choose another output."
        )


def _holder(lease: Folder) -> dict[str, Any]:
    with suppress(StoreError):
        return lease.attributes() or {}
    return {}


def _host() -> str:
    """What sees the same processes. Machines, and containers on one, can share a host name."""
    with suppress(OSError):
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return f"{socket.gethostname()} {boot} {Path('/proc/self/ns/pid').readlink()}"
    return f"{socket.gethostname()} {uuid.getnode()}"


def _born(pid: int) -> int | None:
    """Ticks from the boot to the start of a process, which tell it from a namesake."""
    with suppress(psutil.NoSuchProcess):
        process = psutil.Process(pid)
        if process.status() != psutil.STATUS_ZOMBIE:
            return round((process.create_time() - psutil.boot_time()) * 100)  # type: ignore[no-any-return]
    return None
