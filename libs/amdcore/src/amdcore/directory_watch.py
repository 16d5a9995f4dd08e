"""Wakes a task when entries of a directory come or go."""

import asyncio
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from amdcore.cell import wait_for_event

if TYPE_CHECKING:
    from asyncinotify import Inotify

# Importing asyncinotify runs ldconfig, which the plugin's first device list should not wait for.
_OPEN_AFTER = 0.04


class DirectoryWatch:
    """Use it as a context manager. Wake-ups may be spurious, so look at the files after each.

    Where inotify cannot serve (no such directory yet, or the user's instances are used up, as is
    common on busy nodes) it wakes every `poll` seconds instead.
    """

    def __init__(
        self, directory: Path, poll: float = 0.5, event: asyncio.Event | None = None
    ) -> None:
        self._directory, self._poll = directory, poll
        self.event = event or asyncio.Event()
        self._inotify: Inotify | None = None
        self._watching = False

    def __enter__(self) -> "DirectoryWatch":
        self._opening = asyncio.get_running_loop().call_later(_OPEN_AFTER, self._open)
        return self

    def __exit__(self, *_: object) -> None:
        self._opening.cancel()
        if self._inotify:
            asyncio.get_running_loop().remove_reader(self._inotify.fd)
            self._inotify.close()

    async def wait(self, timeout: float | None = None) -> None:
        if not self._watching:
            if self._arm():
                return  # files may have appeared before the watch did
            timeout = self._poll if timeout is None else min(timeout, self._poll)
        await wait_for_event(self.event, timeout)

    def _open(self) -> None:
        from asyncinotify import Inotify

        with suppress(OSError):
            self._inotify = Inotify(sync_timeout=0)
            asyncio.get_running_loop().add_reader(self._inotify.fd, self._drain)
        self._arm()
        self.event.set()

    def _arm(self) -> bool:
        if self._inotify:
            from asyncinotify import Mask

            entries = Mask.CREATE | Mask.DELETE | Mask.MOVE | Mask.CLOSE_WRITE
            with suppress(OSError):
                self._inotify.add_watch(
                    self._directory, entries | Mask.DELETE_SELF | Mask.MOVE_SELF
                )
                self._watching = True
        return self._watching

    def _drain(self) -> None:
        from asyncinotify import Mask

        while self._inotify and (event := self._inotify.sync_get()):
            if event.mask & (Mask.IGNORED | Mask.DELETE_SELF | Mask.MOVE_SELF):
                self._watching = False
        self.event.set()
