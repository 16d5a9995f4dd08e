"""Keeps an inventory current. sysfs sends no events for KFD, so generation_id is polled."""

import asyncio
import itertools
import time

from amdcore import logs
from amdcore.cell import Cell
from amdcore.deadline import off_loop
from amdcore.driver import kfd
from amdcore.driver.scan import Scanner
from amdcore.host import Host
from amdcore.model import Inventory

log = logs.get(__name__)
_POLL, _POLLS_PER_FINGERPRINT = 0.5, 4
_SETTLE, _SETTLE_PATIENCE = 0.05, 1.5
_WHILE_REBUILDING = ("not-in-kfd", "missing-partitions", "kfd-unreadable", "unsettled", "duplicate")
# Some changes move no fingerprint: a read that works again, a new firmware file.
_RESCAN, _RESCAN_WHEN_UNREADABLE = 300.0, 2.0
_PASSING = ("unreadable", "unsettled", "kfd-unreadable", "kfd-refused", "no-drm-device")


class InventoryFollower:
    """Scans once when it is made, so `inventory` is never a placeholder."""

    def __init__(self, host: Host) -> None:
        self._scanner = Scanner(host)
        self._lock = asyncio.Lock()
        self._host = host
        self._generation, self._seen = kfd.generation_id(host), self._scanner.fingerprint()
        self._scanned = time.monotonic()
        self.inventory = Cell(self._scanner.scan())
        _report(Inventory(), self.inventory.value)

    @property
    def outdated(self) -> bool:
        """Reads one file, so it suits a hot path."""
        return kfd.generation_id(self._host) != self._generation

    async def refresh(self, *, force: bool = False) -> Inventory:
        """For callers that must not act on an inventory from before a change."""
        async with self._lock:
            generation, fingerprint = kfd.generation_id(self._host), self._scanner.fingerprint()
            if force or (generation, fingerprint) != (self._generation, self._seen):
                inventory = await self._settled()
                self._generation, self._seen = generation, fingerprint
                self._scanned = time.monotonic()
                _report(self.inventory.value, inventory)
                self.inventory.set(inventory)
            return self.inventory.value

    async def _settled(self) -> Inventory:
        """A change counts once two scans agree, and a loss only once it has lasted.

        KFD rebuilds every node's directory before it raises generation_id, so a scan can find
        that GPUs which nobody touched are gone.
        """
        published, patience = self.inventory.value, time.monotonic() + _SETTLE_PATIENCE
        previous, inventory = published, await off_loop(self._scanner.scan)
        while inventory.devices != previous.devices or _half_built(published, inventory):
            if time.monotonic() > patience and previous is not published:
                break
            await asyncio.sleep(_SETTLE)
            previous, inventory = inventory, await off_loop(self._scanner.scan)
        return inventory

    async def run(self) -> None:
        for turn in itertools.count():
            await asyncio.sleep(_POLL)
            passing = any(problem.code in _PASSING for problem in self.inventory.value.problems)
            period = _RESCAN_WHEN_UNREADABLE if passing else _RESCAN
            due = time.monotonic() - self._scanned > period
            if due or self.outdated or turn % _POLLS_PER_FINGERPRINT == 0:
                await self.refresh(force=due)


def _half_built(old: Inventory, new: Inventory) -> bool:
    known = {(problem.code, problem.bdf) for problem in old.problems}
    if any(p.code in _WHILE_REBUILDING and (p.code, p.bdf) not in known for p in new.problems):
        return True
    pairs = ((old.gpu(gpu.bdf), gpu) for gpu in new.gpus)
    return any(
        was and was.style == now.style and len(now.devices) < len(was.devices) for was, now in pairs
    )


def _report(old: Inventory, new: Inventory) -> None:
    if new.devices != old.devices:
        log.info("found GPUs", gpus=len(new.gpus), devices=len(new.devices))
    for problem in new.problems:
        if problem not in old.problems:
            emit = log.info if problem.code == "no-gpu" else log.warning
            emit(problem.message, remedy=problem.remedy)
