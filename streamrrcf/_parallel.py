"""Batch scoring on several cores."""

import itertools
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from streamrrcf.core.validation import check_integer

MAX_JOBS = 1024


def run_in_chunks(process_chunk: Callable[[slice], object], n_rows: int, n_jobs: int) -> None:
    """Call `process_chunk` on slices that cover the rows, on `n_jobs` threads; -1 is all cores."""
    if n_jobs == -1:
        n_jobs = os.process_cpu_count() or 1
    n_jobs = min(check_integer("n_jobs", n_jobs, 1, MAX_JOBS), n_rows)
    if n_jobs <= 1:
        process_chunk(slice(0, n_rows))
        return
    edges = [n_rows * job // n_jobs for job in range(n_jobs + 1)]
    with ThreadPoolExecutor(n_jobs) as threads:
        list(threads.map(process_chunk, itertools.starmap(slice, itertools.pairwise(edges))))
