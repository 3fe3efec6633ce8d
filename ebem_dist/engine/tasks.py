"""Running tasks on Dask: a bounded map that survives crashes, and a tree reduction."""

from __future__ import annotations

import queue
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from importlib import import_module
from typing import Any, NoReturn, TypeVar

from dask.base import compute, persist
from dask.delayed import Delayed, delayed
from distributed import Client, Future, KilledWorker
from distributed.protocol.pickle import dumps, loads

from ebem_dist.engine.decoders import quiet_decoders
from ebem_dist.engine.monitor.progress import Progress
from ebem_dist.engine.resources import spare_memory
from ebem_dist.errors import EbemError

Item = TypeVar("Item")
Result = TypeVar("Result")

FAN_IN = 16
_POLL = 0.25


class Crash(EbemError):
    """A task brought down every worker that ran it."""


class _Opaque:
    """Keeps Dask from searching a long argument for tasks and futures."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __reduce__(self) -> tuple[type[_Sealed], tuple[bytes]]:
        return _Sealed, (dumps(self.value),)


@dataclass(frozen=True)
class _Sealed:
    """An argument on its way. As objects, the scheduler's copy would be ten times the size."""

    data: bytes


def _open(argument: Any) -> Any:
    if isinstance(argument, _Sealed):
        return loads(argument.data)
    return argument.value if isinstance(argument, _Opaque) else argument


def _call(*arguments: Any) -> Any:
    function, *rest = map(_open, arguments)
    with quiet_decoders():
        return function(*rest)


def _numbered(
    batch: Sequence[tuple[int, Any]], function: Callable[..., Any], *shared: Any
) -> list[tuple[int, Any]]:
    return [(number, function(item, *shared)) for number, item in batch]


def _merge(merge: Callable[[Sequence[Any]], Any], *parts: Any) -> Any:
    return merge(parts)


def _key(name: str) -> str:
    """Never the same twice: Dask would serve the old result for a file that has changed."""
    return f"{name}-{uuid.uuid4().hex}"


def _wrap(argument: Any) -> Any:
    return argument if isinstance(argument, Delayed | Future) else _Opaque(argument)


def task(name: str, function: Callable[..., Any], *arguments: Any) -> Delayed:
    """A lazy call. Arguments that are themselves lazy are resolved first."""
    call = delayed(_call, name=name, traverse=False)
    result: Delayed = call(_Opaque(function), *map(_wrap, arguments), dask_key_name=_key(name))
    return result


def merged(
    name: str, parts: Sequence[Delayed], merge: Callable[..., Any], most: int, fan_in: int = FAN_IN
) -> list[Delayed]:
    """Merge neighbours, in a tree whose shape depends on their number alone, to `most` parts."""
    while len(parts) > most:
        groups = (parts[start : start + fan_in] for start in range(0, len(parts), fan_in))
        parts = [task(f"merge-{name}", _merge, merge, *group) for group in groups]
    return list(parts)


class Engine:
    """Without a client, graphs run on Dask's default scheduler and `map` runs in this thread."""

    def __init__(
        self,
        client: Client | None,
        progress: Progress | None = None,
        *,
        threads: int = 1,
        memory: float | None = None,
        expected: int = 1,
        worker_timeout: float = 600.0,
    ) -> None:
        """`threads` may be used on the driver; `expected` slots may still be in a queue."""
        self._client, self.progress = client, progress or Progress()
        self.threads, self._memory, self._expected = threads, memory, expected
        self._worker_timeout, self._unstaffed_since = worker_timeout, time.monotonic()
        self.to_import: list[str] = []
        """Modules that the driver will need. It imports them while it waits for the next graph."""

    @property
    def client(self) -> Client:
        assert self._client is not None
        return self._client

    @property
    def slots(self) -> int:
        """How many tasks can run at once, when every worker has arrived."""
        return max(self._expected, sum(self._client.nthreads().values()) if self._client else 1)

    @property
    def memory(self) -> float:
        """The bytes that workers may keep: as given, or what those now present can spare."""
        return spare_memory(self._client) if self._memory is None else self._memory

    def wait_for_worker(self) -> None:
        if not self.client.nthreads():
            with self.progress.stage("Waiting for workers"):
                while not self._watch():
                    time.sleep(_POLL)

    def keep(self, lazy: Sequence[Delayed]) -> list[Delayed]:
        """Hold results in worker memory. Those lost with a worker are computed again."""
        return list(persist(*lazy, scheduler=self._client, optimize_graph=False))

    def gather(self, lazy: Sequence[Delayed], advance: bool = False) -> list[Any]:
        """Compute. With `advance`, each result is an equal part of the current stage."""
        if self._client is None:
            return list(compute(*lazy, optimize_graph=False))
        futures = self.client.compute(list(lazy), optimize_graph=False)
        finished: queue.SimpleQueue[Future[Any]] = queue.SimpleQueue()
        for future in futures:
            future.add_done_callback(finished.put)
        try:
            while self.to_import:
                import_module(self.to_import.pop())
            for done in range(1, len(futures) + 1):
                if (future := self._next(finished)).status == "error":
                    future.result()
                if advance:
                    self.progress.update(done=self.progress.figures["total"] * done // len(futures))
            return list(self.client.gather(futures))
        except KilledWorker as error:
            raise Crash(
                f"The task {error.task} stopped every worker that ran it. "
                "Give the workers more memory, and run again."
            ) from None

    def map(
        self,
        name: str,
        function: Callable[..., list[Result]],
        batches: Iterable[Sequence[Item]],
        crashed: Callable[[Item], Result],
        *shared: Any,
    ) -> Iterator[list[Result]]:
        """Yield `function(batch, *shared)` for each batch as it finishes.

        A crash takes healthy tasks with it, so batches that were hit run again with nothing
        beside them, and in halves, until `crashed` can stand for the one item to blame.
        """
        if self._client is None:
            yield from (function(batch, *shared) for batch in batches)
            return
        held = [self.client.submit(_open, _Opaque(value), key=_key("share")) for value in shared]
        finished: queue.SimpleQueue[Future[Any]] = queue.SimpleQueue()
        running: dict[Future[Any], Sequence[Item]] = {}
        suspects: list[Sequence[Item]] = []
        waiting, window, alone = iter(batches), 0, False

        def submit(batch: Sequence[Item]) -> None:
            arguments = (_Opaque(function), _Opaque(batch), *held)
            future = self.client.submit(_call, *arguments, key=_key(name))
            running[future] = batch
            future.add_done_callback(finished.put)

        try:
            while True:
                if len(running) <= window // 2:
                    window = 2 + 4 * self.slots + len(running)
                while not alone and len(running) < window and (batch := next(waiting, None)):
                    submit(batch)
                if not running and not suspects:
                    return
                if not running:
                    alone = True
                    submit(suspects.pop())
                future = self._next(finished)
                batch = running.pop(future)
                try:
                    yield future.result()
                except KilledWorker:
                    if alone and len(batch) == 1:
                        yield [crashed(batch[0])]
                    else:
                        half = len(batch) // 2
                        suspects += filter(len, (batch[half:], batch[:half]))
        finally:
            for future in running:  # Or a client that outlives a failed run would go on writing.
                future.release()

    def spread(
        self, function: Callable[..., Result], items: Sequence[Any], *shared: Any
    ) -> list[Result]:
        """`function(item, *shared)` for each item, in order, for work on the list of inputs."""

        def crashed(_: object) -> NoReturn:
            raise Crash(
                "Listing the inputs stopped every worker that tried it. "
                "Give the workers more memory, and run again."
            )

        batches = ([numbered] for numbered in enumerate(items))
        done = dict(
            one for [one] in self.map("list", _numbered, batches, crashed, function, *shared)
        )
        return [done[number] for number in range(len(items))]

    def _next(self, finished: queue.SimpleQueue[Future[Any]]) -> Future[Any]:
        while True:
            try:
                future = finished.get(timeout=_POLL)
            except queue.Empty:
                self._watch()
            else:
                self._unstaffed_since = time.monotonic()
                return future

    def _watch(self) -> bool:
        """Whether there is a worker. Raises when there has been none for too long."""
        if staffed := bool(self.client.nthreads()):
            self._unstaffed_since = time.monotonic()
        elif time.monotonic() - self._unstaffed_since > self._worker_timeout:
            raise EbemError(
                f"The cluster has had no worker for {self._worker_timeout:g} s. Check the batch "
                "queue and the workers' logs, or raise --worker-timeout; then run again."
            )
        self.progress.update()
        return staffed
