"""Waiting on a condition instead of sleeping."""

import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


def until(condition: Callable[[], T | None], what: str = "a condition", timeout: float = 60.0) -> T:
    """Returns the condition's first true value."""
    deadline, pause = time.monotonic() + timeout, 0.002
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout:g} s for {what}")
        time.sleep(pause)
        pause = min(pause * 1.5, 0.05)
    return value


def until_equal(read: Callable[[], T], wanted: T, timeout: float = 60.0) -> None:
    try:
        until(lambda: read() == wanted, timeout=timeout)
    except TimeoutError:
        raise TimeoutError(f"after {timeout:g} s it is {read()!r}, not {wanted!r}") from None
