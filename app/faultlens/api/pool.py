"""Low-priority processes for long work, so that single rows keep flowing."""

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


def _start_worker() -> None:
    if hasattr(os, "nice"):
        os.nice(5)  # lower still, and a busy machine starves a fit
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, signal.SIG_IGN)  # it may reach the whole group; the server decides
    gc.set_threshold(200_000)  # a batch makes millions of objects, and no cycles
    # The pool is the parallelism, and threads that spin on small matrices only slow it.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

    def leave_with_parent() -> None:
        parent = multiprocessing.parent_process()
        assert parent is not None
        parent.join()
        os._exit(1)

    threading.Thread(target=leave_with_parent, daemon=True).start()


def new_executor() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _start_worker)


class Pool:
    """Each process has an executor of its own, so one that runs out of memory fails only its own request."""

    def __init__(self, size: int) -> None:
        self._idle: asyncio.LifoQueue[ProcessPoolExecutor] = asyncio.LifoQueue()
        for _ in range(size):
            self._idle.put_nowait(new_executor())

    async def run(
        self, job: Callable[_Arguments, _Result], *arguments: _Arguments.args, **named: _Arguments.kwargs
    ) -> _Result:
        executor = await self._idle.get()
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
            self._idle.put_nowait(executor)

    def close(self) -> None:
        while not self._idle.empty():
            self._idle.get_nowait().shutdown(cancel_futures=True)
