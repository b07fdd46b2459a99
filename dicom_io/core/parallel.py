"""Threads for work that releases the GIL: codecs, OpenCV, NumPy, TensorFlow."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

# Each thread holds a block in memory, and TensorFlow spreads a block over any further cores.
THREADS = min(os.cpu_count() or 1, 4)


def in_parallel(work: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """An ordered `map` that runs only a little ahead of its reader, so memory stays bounded."""
    pool = ThreadPoolExecutor(THREADS)
    pending: deque[Future[Result]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(work, item))
            if len(pending) > 4 * THREADS:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
