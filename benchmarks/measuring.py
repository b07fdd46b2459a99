"""What the benchmarks share."""

import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path


def timed(work, *arguments):
    started = time.perf_counter()
    result = work(*arguments)
    return time.perf_counter() - started, result


def peak_gb(pid="self"):
    """getrusage would count the parent's at the time of the fork."""
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e9


def in_own_process(work, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(work, *arguments).result()
