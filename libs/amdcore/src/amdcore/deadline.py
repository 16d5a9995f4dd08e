"""Blocking reads under a deadline.

A read of a hung GPU cannot be interrupted. Each key (a GPU, usually) has at most one thread, so a
GPU that hangs for good costs one thread and delays one round, and never the other GPUs.
"""

import asyncio
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import Future, wait
from typing import Generic, TypeVar

T = TypeVar("T")


def start(job: Callable[[], T]) -> Future[T]:
    """Runs a job on a thread that, unlike an executor's, cannot keep the process from exiting."""
    future: Future[T] = Future()
    future.set_running_or_notify_cancel()

    def run() -> None:
        try:
            future.set_result(job())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


async def off_loop(job: Callable[[], T]) -> T:
    return await asyncio.wrap_future(start(job))


class Readers(Generic[T]):
    def __init__(self) -> None:
        self._late: dict[str, Future[T]] = {}

    def run(self, jobs: Mapping[str, Callable[[], T]], timeout: float) -> dict[str, T]:
        """The results that came in time. A key whose earlier job still hangs is left out."""
        self._late = {key: future for key, future in self._late.items() if not future.done()}
        started = {key: start(job) for key, job in jobs.items() if key not in self._late}
        done, _ = wait(started.values(), timeout)
        self._late |= {key: future for key, future in started.items() if future not in done}
        return {key: future.result() for key, future in started.items() if future in done}
