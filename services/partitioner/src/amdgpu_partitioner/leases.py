"""The holds that this partitioner states, kept on its stream and in holds.json."""

import asyncio
import os
from collections.abc import Mapping, Sequence
from functools import partial

from amdcore import holds, logs, store, streams
from amdcore.cell import Cell
from amdcore.deadline import off_loop
from amdcore.host import Host
from amdcore.proto.holds_pb2 import Hold, Holds, Layout
from amdgpu_partitioner.settings import PartitionerSettings

log = logs.get(__name__)


class Leases:
    """Until the first `keep`, what was stored stands, so the holds implied by a reboot do too."""

    def __init__(self, host: Host, settings: PartitionerSettings) -> None:
        self._path, self._boot_id = streams.holds_file(host), host.boot_id()
        self._term, self._boot_hold = settings.partition_lease, settings.partition_boot_hold
        self._lock = asyncio.Lock()
        blank = Holds(boot_id=self._boot_id, boot_hold_seconds=self._boot_hold)
        self._stored = store.read_own(self._path, Holds) or blank
        self.stated = Cell(self._stored)

    @property
    def of_this_boot(self) -> bool:
        return self.stated.value.boot_id == self._boot_id

    @property
    def ids(self) -> dict[str, str]:
        """By BDF, of the holds that are not about to lapse."""
        soon = holds.now() + self._term / 4
        stated = self.stated.value.holds if self.of_this_boot else ()
        return {hold.bdf: hold.id for hold in stated if hold.expires > soon}

    async def keep(
        self, reasons: Mapping[str, str], layout: Sequence[Layout] | None = None
    ) -> None:
        """Holds exactly these GPUs. A layout of None leaves the stored one."""
        self._state(reasons, layout, renew=False)
        await self._store()

    async def run(self) -> None:
        while True:
            if self.of_this_boot:
                self._state({h.bdf: h.reason for h in self.stated.value.holds}, None, renew=True)
            await self._store()
            await asyncio.sleep(self._term / 3)

    def _state(
        self, reasons: Mapping[str, str], layout: Sequence[Layout] | None, *, renew: bool
    ) -> None:
        old, ids, expires = self.stated.value, self.ids, holds.now() + self._term
        ends = {} if renew else {hold.bdf: hold.expires for hold in old.holds if hold.bdf in ids}
        # A hold that may have lapsed gets a new id, so its old confirmation counts for nothing.
        stated = [
            Hold(
                id=ids.get(bdf) or os.urandom(8).hex(),
                bdf=bdf,
                reason=reason,
                expires=ends.get(bdf, expires),
            )
            for bdf, reason in sorted(reasons.items())
        ]
        self.stated.set(
            Holds(
                boot_id=self._boot_id,
                holds=stated,
                layout=old.layout if layout is None else layout,
                boot_hold_seconds=self._boot_hold,
            )
        )

    async def _store(self) -> None:
        async with self._lock:
            if (wanted := self.stated.value) == self._stored:
                return
            try:
                await off_loop(partial(store.write_message, self._path, wanted))
            except OSError as error:
                log.standing(str(self._path), f"cannot write {self._path}: {error.strerror}")
            else:
                log.standing(str(self._path), None)
                self._stored = wanted
