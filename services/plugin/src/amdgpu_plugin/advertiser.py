"""Joins the inventory, verdicts, holds and grants into what the kubelet is told.

Every change is applied at once, with no await in between, so Allocate never acts on a mixture.
"""

import asyncio
from collections.abc import Callable

from amdcore import holds, logs, streams
from amdcore.cell import Cell, changes, wait_for_event
from amdcore.driver.follow import InventoryFollower
from amdcore.host import Host
from amdcore.model import Inventory
from amdgpu_plugin import catalog, withdrawal
from amdgpu_plugin.grants import Grant

log = logs.get(__name__)
_OWNER_PATIENCE = 1.0


class Advertiser:
    def __init__(
        self,
        host: Host,
        build: Callable[[Inventory], catalog.Catalog],
        follower: InventoryFollower,
        grants: Cell[tuple[Grant, ...]],
    ) -> None:
        self._build, self._follower, self._grants = build, follower, grants
        self._verdicts, self._stated_holds = streams.verdicts(host), streams.holds(host)
        self._boot_id, self._started = host.boot_id(), holds.now()
        self.holds = Cell(self._holds_in_force())
        self.catalog = Cell(catalog.Catalog(follower.inventory.value, {}))
        self.withdrawn: Cell[withdrawal.Withdrawn] = Cell({})
        self.unfit: Cell[dict[str, str]] = Cell({})  # held and unhealthy GPUs
        self.informed = asyncio.Event()  # the first device list waits for this
        follower.inventory.on_change(self.restock)
        for cell in (self.catalog, self.holds, self._verdicts.state):
            cell.on_change(self._withdraw)
        grants.on_change(self._grants_changed)
        self.restock()

    async def run(self) -> None:
        followers = (self._verdicts.run(), self._stated_holds.run(), self._follow_holds())
        await asyncio.gather(*followers, self._hear_from_owners())

    async def _hear_from_owners(self) -> None:
        owners = (self._verdicts, self._stated_holds)
        await asyncio.gather(*(owner.caught_up(_OWNER_PATIENCE) for owner in owners))
        self.informed.set()

    async def catch_up(self) -> None:
        if self._follower.outdated:
            await self._follower.refresh()

    def restock(self) -> None:
        new = self._build(self._follower.inventory.value)
        for warning in new.warnings:
            if warning not in self.catalog.value.warnings:
                log.warning(warning)
        self.catalog.set(new)

    def _grants_changed(self) -> None:
        """Within every Allocate. Only a grant under ids of another scheme withdraws anything."""
        for_grants = set(self.withdrawn.value.values()).difference(self.unfit.value.values())
        if for_grants or withdrawal.foreign_shares(self.catalog.value, self._grants.value):
            self._withdraw()

    def _withdraw(self) -> None:
        old = self.withdrawn.value
        verdicts = self._verdicts.state.value.verdicts
        self.unfit.set(withdrawal.unfit(self.catalog.value.inventory, verdicts, self.holds.value))
        new = withdrawal.withdrawn(self.catalog.value, self.unfit.value, self._grants.value)
        for reason in sorted({reason for key, reason in new.items() if old.get(key) != reason}):
            ids = ",".join(id for (_, id), why in new.items() if why == reason)
            log.warning("devices withdrawn", ids=ids, reason=reason)
        if restored := [id for resource, id in old if (resource, id) not in new]:
            log.info("devices no longer withdrawn", ids=",".join(restored))
        self.withdrawn.set(new)

    def _holds_in_force(self) -> tuple[holds.Hold, ...]:
        stated, inventory = self._stated_holds.state.value.holds, self._follower.inventory.value
        return holds.in_force(stated, inventory, self._boot_id, self._started, holds.now())

    async def _follow_holds(self) -> None:
        with changes(self._stated_holds.state, self._follower.inventory) as changed:
            while True:
                wanted = self._holds_in_force()
                held = {hold.bdf for hold in wanted}
                if ending := tuple(hold for hold in self.holds.value if hold.bdf not in held):
                    # The GPU has probably changed, and its old devices must not come back first.
                    self.holds.set(wanted + ending)
                    await self._follower.refresh(force=True)
                self.holds.set(wanted)
                remaining = [max(hold.expires - holds.now(), 0) for hold in wanted]
                await wait_for_event(changed, min(remaining, default=None))
