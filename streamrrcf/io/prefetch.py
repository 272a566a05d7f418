"""Overlap of parsing with scoring. Arrow and the kernels release the GIL."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor


def prefetch_items[T](items: Iterator[T]) -> Iterator[T]:
    """Yield the items, none of which is None, while a thread computes the next one."""
    with ThreadPoolExecutor(1) as executor:
        future = executor.submit(lambda: next(items, None))
        while (item := future.result()) is not None:
            future = executor.submit(lambda: next(items, None))
            yield item
