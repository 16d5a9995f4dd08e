"""Keeps the verdicts on disk, twice, so that one damaged file forgets no latched fault.

While the state directory cannot be written, a copy under /run carries them across a restart.
"""

import asyncio
from contextlib import suppress
from functools import partial
from pathlib import Path

from amdcore import logs, store, streams
from amdcore.cell import Cell, changes, wait_for_event
from amdcore.deadline import off_loop
from amdcore.host import Host
from amdcore.proto.verdicts_pb2 import Verdicts

log = logs.get(__name__)
_RETRY = 2.0


class Archive:
    def __init__(self, host: Host) -> None:
        *self._paths, self._spare = streams.verdicts_copies(host)
        self._lock = asyncio.Lock()
        self.damage: list[str] = []
        self.trouble: Cell[str | None] = Cell(None)
        copies = [self._read(path) for path in (*self._paths, self._spare)]
        newest = max(filter(None, copies), key=lambda copy: copy.revision, default=Verdicts())
        in_step = all((copy or Verdicts()) == newest for copy in copies[:2])
        self._revision = newest.revision
        newest.ClearField("revision")
        self.restored = newest
        self._saved = newest if in_step else None

    def _read(self, path: Path) -> Verdicts | None:
        try:
            return store.read_message(path, Verdicts)
        except store.Damaged as damage:
            store.set_aside(path, damage)
            self.damage.append(f"{damage}; it was set aside")
            return None

    async def run(self, verdicts: Cell[Verdicts]) -> None:
        with changes(verdicts) as changed:
            while True:
                await self.save(verdicts)
                await wait_for_event(changed, _RETRY if self.trouble.value else None)

    async def save(self, verdicts: Cell[Verdicts]) -> None:
        """A failure is left in `trouble`."""
        async with self._lock:
            if (wanted := verdicts.value) == self._saved:
                return
            self._revision += 1
            stored = Verdicts(gpus=wanted.gpus, departed=wanted.departed, revision=self._revision)
            trouble = await off_loop(partial(self._write, stored))
            self._saved = None if trouble else wanted
            log.standing("save", trouble)
            self.trouble.set(trouble)

    def _write(self, stored: Verdicts) -> str | None:
        trouble = None
        for path in self._paths:
            try:
                store.write_message(path, stored)
            except OSError as error:
                trouble = trouble or f"cannot write {path}: {error.strerror}"
        with suppress(OSError):
            if trouble:
                store.write_message(self._spare, stored)
            else:
                self._spare.unlink()
        return trouble
