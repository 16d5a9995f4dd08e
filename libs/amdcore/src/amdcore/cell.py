"""A value that tasks can wait on. A slow reader skips to the newest value; nothing queues up."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import contextmanager
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class Cell(Generic[T]):
    """For use on the event loop. Values are replaced, never changed in place."""

    def __init__(self, value: T) -> None:
        self._value = value
        self._listeners: list[Callable[[], object]] = []

    @property
    def value(self) -> T:
        return self._value

    def set(self, value: T) -> None:
        if value != self._value:
            self._value = value
            for listener in tuple(self._listeners):
                listener()

    def on_change(self, listener: Callable[[], object]) -> None:
        """Calls `listener` within every `set`, before any other task can see the new value."""
        self._listeners.append(listener)

    async def watch(self) -> AsyncIterator[T]:
        """The value now, then every later one."""
        with changes(self) as changed:
            while True:
                changed.clear()
                yield self._value
                await changed.wait()

    async def until(self, condition: Callable[[T], object]) -> T:
        with changes(self) as changed:
            while not condition(self._value):
                changed.clear()
                await changed.wait()
            return self._value


@contextmanager
def changes(*cells: Cell[Any]) -> Iterator[asyncio.Event]:
    """An event that is set whenever one of the cells changes."""
    event = asyncio.Event()
    for cell in cells:
        cell._listeners.append(event.set)
    try:
        yield event
    finally:
        for cell in cells:
            cell._listeners.remove(event.set)


async def wait_for_event(event: asyncio.Event, timeout: float | None) -> bool:
    """Waits until the event is set, and clears it. False when the time ran out."""
    try:
        async with asyncio.timeout(timeout):
            await event.wait()
    except TimeoutError:
        return False
    event.clear()
    return True
