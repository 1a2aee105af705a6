"""Prefetching on a background thread."""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor


def map_prefetched[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], depth: int = 4
) -> Generator[Result]:
    """Like `map`, on a thread that computes up to `depth` results in advance."""
    pool, pending = ThreadPoolExecutor(1, "prefetch"), deque[Future[Result]]()
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > depth:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
