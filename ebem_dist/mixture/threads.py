"""Spreading blocks of work over this process's cores."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


def available_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@cache
def _pool(_process: int) -> ThreadPoolExecutor:
    """One pool for each process: a forked child has none of its parent's threads."""
    return ThreadPoolExecutor(available_cores(), "ebem")


def spread(function: Callable[[Item], Result], items: Sequence[Item], threads: int) -> list[Result]:
    """`map` on up to `threads` threads, the calling one among them. Calls must not nest."""
    if min(threads, len(items)) < 2:
        return [function(item) for item in items]
    queue = iter(range(len(items)))
    results: dict[int, Result] = {}

    def work() -> None:
        for index in queue:
            results[index] = function(items[index])

    others = [_pool(os.getpid()).submit(work) for _ in range(min(threads, len(items)) - 1)]
    work()
    for other in others:
        if not other.cancel():
            other.result()
    return [results[index] for index in range(len(items))]
