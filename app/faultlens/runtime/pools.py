"""Long work runs in processes of low priority, so that single rows keep flowing."""

import asyncio
import gc
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from typing import ParamSpec, TypeVar

from faultlens.errors import UnavailableError

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")
_ENVIRONMENT = {
    # The pool is the parallelism, and threads that spin on small matrices only slow it.
    "OPENBLAS_NUM_THREADS": "1",
    # glibc would hand a batch's memory back after each one, and faulting it in again is a third of the work.
    "MALLOC_MMAP_THRESHOLD_": str(6 * 2**20),
    "MALLOC_TRIM_THRESHOLD_": str(64 * 2**20),
}


def _start_worker() -> None:
    if hasattr(os, "nice"):
        os.nice(5)  # lower still, and a busy machine starves a fit
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, signal.SIG_IGN)  # it may reach the whole group; the server decides
    gc.set_threshold(200_000)  # a batch makes millions of objects, and no cycles

    def leave_with_parent() -> None:
        parent = multiprocessing.parent_process()
        assert parent is not None
        parent.join()
        os._exit(1)

    threading.Thread(target=leave_with_parent, daemon=True).start()


def new_executor() -> ProcessPoolExecutor:
    """Make an executor of one process, which starts with its first job and ends with this process at the latest."""
    for name, value in _ENVIRONMENT.items():
        os.environ.setdefault(name, value)
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _start_worker)


class Pool:
    """Each process has an executor of its own, so one that runs out of memory fails only its own request."""

    def __init__(self, size: int) -> None:
        self._slots = asyncio.Semaphore(size)  # first come, first served
        self._idle: list[ProcessPoolExecutor] = []  # the one used last is used next, as it has the models loaded

    async def run(
        self, job: Callable[_Arguments, _Result], *arguments: _Arguments.args, **named: _Arguments.kwargs
    ) -> _Result:
        async with self._slots:
            executor = self._idle.pop() if self._idle else new_executor()
            try:
                try:
                    future = executor.submit(job, *arguments, **named)
                except BrokenProcessPool:  # it died while idle
                    executor = new_executor()
                    future = executor.submit(job, *arguments, **named)
                return await asyncio.wrap_future(future)
            except (BrokenProcessPool, MemoryError):
                raise UnavailableError(
                    "The process doing this work stopped, most likely for lack of memory or on a damaged file. "
                    "Check the file, send fewer rows, or give the service more memory."
                ) from None
            finally:
                self._idle.append(executor)

    def close(self) -> None:
        while self._idle:
            self._idle.pop().shutdown(cancel_futures=True)
