"""Work on a second thread. Arrow, NumPy and hashlib release the interpreter's lock, so the two overlap."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

T = TypeVar("T")


@contextmanager
def ahead(items: Iterator[T]) -> Iterator[Iterator[T]]:
    """The same items, none of them None, each made while the one before is used. No work outlasts the block."""
    with ThreadPoolExecutor(1) as pool:

        def overlapped() -> Iterator[T]:
            coming = pool.submit(next, items, None)
            while (item := coming.result()) is not None:
                coming = pool.submit(next, items, None)
                yield item

        yield overlapped()
