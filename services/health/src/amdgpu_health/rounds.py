"""Blocking reads that come round every second, under a deadline.

`amdcore.deadline.Readers` starts a thread per GPU, which at this rate costs several times more than
the reads do. Here one lasting thread does them in turn, and others start only when it is late.
"""

import asyncio
import threading
from collections import deque
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from queue import SimpleQueue

from amdcore import deadline

Job = Callable[[], None]
_Orders = SimpleQueue[tuple[Job, Future[None]] | None]


class Rounds:
    """For one caller at a time. A key that hangs costs one thread, and delays one round."""

    def __init__(self) -> None:
        self._busy: set[str] = set()
        self._orders: _Orders | None = None

    async def run(self, jobs: Mapping[str, Job], patience: float) -> None:
        waiting = deque((key, job) for key, job in jobs.items() if key not in self._busy)
        drain = partial(self._drain, waiting)
        if self._orders is None:
            self._orders = SimpleQueue()
            threading.Thread(target=_work, args=(self._orders,), daemon=True).start()
        ended: Future[None] = Future()
        ended.set_running_or_notify_cancel()
        self._orders.put((drain, ended))
        if not await _within([ended], patience):
            self._orders.put(None)  # it ends if it ever comes back
            self._orders = None
            await _within([deadline.start(drain) for _ in range(len(waiting))], patience)

    def _drain(self, waiting: deque[tuple[str, Job]]) -> None:
        while True:
            try:
                key, job = waiting.popleft()
            except IndexError:
                return
            self._busy.add(key)
            try:
                job()
            finally:
                self._busy.discard(key)


def _work(orders: _Orders) -> None:
    while order := orders.get():
        job, ended = order
        try:
            ended.set_result(job())
        except Exception as error:
            ended.set_exception(error)


async def _within(futures: list[Future[None]], seconds: float) -> bool:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            for future in futures:
                await asyncio.wrap_future(future)
        return True
    return False
