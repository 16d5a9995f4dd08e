"""Blocking reads under a deadline.

A read of a hung GPU cannot be interrupted. Each key (a GPU, usually) has at most one thread, so a
GPU that hangs for good costs one thread and delays one round, and never the other GPUs.
"""

import asyncio
import os
import threading
from collections import deque
from collections.abc import Callable, Mapping
from concurrent.futures import Future, wait
from contextlib import suppress
from functools import partial
from queue import SimpleQueue
from typing import Generic, TypeVar

T = TypeVar("T")
_HEAD_START = 0.02
# One thread stays for the next job, since starting one costs as much as a round of reads.
_spare: list[SimpleQueue[Callable[[], None]]] = []
os.register_at_fork(after_in_child=_spare.clear)


def _settle(future: Future[T], job: Callable[[], T]) -> None:
    try:
        future.set_result(job())
    except Exception as error:
        future.set_exception(error)


def _work(inbox: SimpleQueue[Callable[[], None]]) -> None:
    inbox.get()()
    while not _spare:
        _spare.append(inbox)
        inbox.get()()


def start(job: Callable[[], T]) -> Future[T]:
    """Runs a job on a thread that, unlike an executor's, cannot keep the process from exiting."""
    future: Future[T] = Future()
    future.set_running_or_notify_cancel()
    try:
        inbox = _spare.pop()
    except IndexError:
        inbox = SimpleQueue()
        threading.Thread(target=_work, args=(inbox,), daemon=True).start()
    inbox.put(partial(_settle, future, job))
    return future


async def off_loop(job: Callable[[], T]) -> T:
    return await asyncio.wrap_future(start(job))


class _Round(Generic[T]):
    """One thread does the jobs in turn, and others join in only when it is late.

    Quick reads take far longer on a thread each, since every system call hands over the GIL.
    """

    def __init__(self, jobs: Mapping[str, Callable[[], T]]) -> None:
        self.results: dict[str, Future[T]] = {key: Future() for key in jobs}
        self._waiting = deque((self.results[key], job) for key, job in jobs.items())
        self.first = start(self._drain)

    def hurry(self) -> list[Future[None]]:
        """Gives each waiting job a thread. Returns the round's threads."""
        return [self.first, *(start(self._drain) for _ in range(len(self._waiting)))]

    def _drain(self) -> None:
        with suppress(IndexError):
            while True:
                _settle(*self._waiting.popleft())


class Readers(Generic[T]):
    """For one caller at a time."""

    def __init__(self) -> None:
        self.late: dict[str, Future[T]] = {}

    def run(self, jobs: Mapping[str, Callable[[], T]], timeout: float) -> dict[str, T]:
        """The results that came in time. A key whose earlier job still hangs is left out."""
        current = self._begin(jobs)
        if wait([current.first], _HEAD_START).not_done:
            wait(current.hurry(), timeout)
        return self._end(current)

    async def run_async(self, jobs: Mapping[str, Callable[[], T]], timeout: float) -> dict[str, T]:
        """`run` for the event loop."""
        current = self._begin(jobs)
        try:
            async with asyncio.timeout(_HEAD_START):
                await asyncio.wrap_future(current.first)
        except TimeoutError:
            await asyncio.wait(map(asyncio.wrap_future, current.hurry()), timeout=timeout)
        return self._end(current)

    def _begin(self, jobs: Mapping[str, Callable[[], T]]) -> _Round[T]:
        self.late = {key: future for key, future in self.late.items() if not future.done()}
        return _Round({key: job for key, job in jobs.items() if key not in self.late})

    def _end(self, ended: _Round[T]) -> dict[str, T]:
        self.late |= {key: future for key, future in ended.results.items() if not future.done()}
        return {key: found.result() for key, found in ended.results.items() if key not in self.late}
