"""Keeps track of which container holds what.

The kubelet never says that a pod has ended, and names one only after Allocate has returned. So a
grant starts here, without a name, and the kubelet's own account then takes it over.
"""

import asyncio
import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial

from amdcore import logs, sockets, store, streams
from amdcore.cell import Cell, wait_for_event
from amdcore.deadline import off_loop
from amdcore.errors import Failure
from amdcore.holds import Hold
from amdcore.host import Host
from amdcore.model import Inventory
from amdcore.proto import grants_pb2
from amdgpu_plugin import attribution, grants
from amdgpu_plugin.grants import Grant
from amdgpu_plugin.kubelet import records
from amdgpu_plugin.reconcile import covered, reconcile
from amdgpu_plugin.settings import PluginSettings

log = logs.get(__name__)
_EMPTY, _IDLE, _EAGER = 6.0, 2.0, 0.2  # between questions to the kubelet
_RESEND = 30.0


@dataclass(frozen=True)
class Certainty:
    complete: bool = False
    confirmed_holds: tuple[str, ...] = ()


class Ledger:
    def __init__(self, host: Host, settings: PluginSettings, inventory: Cell[Inventory]) -> None:
        self._host, self._settings, self._inventory = host, settings, inventory
        self.lister = records.Lister(host.path(settings.pod_resources_dir))
        self._wake = asyncio.Event()
        self._nudged: tuple[object, float] = (None, 0.0)
        stored = self._load()
        checkpoint = self._checkpoint()
        # The checkpoint knows what another plugin granted; our file, what it has yet to record.
        known = reconcile((), checkpoint or (), stored, inventory.value)
        self._known = [g for g in stored if g.container] if checkpoint is None else known
        self._pending = {_key(g): (g, time.monotonic()) for g in stored if not g.container}
        self._ended: set[str] = set()  # UIDs of pods that the checkpoint still names
        self._refreshing = asyncio.Lock()
        self.admitting = asyncio.Lock()  # held by an Allocate that awaits between check and grant
        self.grants: Cell[tuple[Grant, ...]] = Cell(())
        self.certainty = Cell(Certainty())
        self.resend = Cell(0)  # raised to have the device lists sent again
        self._publish()

    def record(self, grant: Grant) -> None:
        self._pending[_key(grant)] = (grant, time.monotonic())
        self._publish()
        # Not at once: the kubelet has nothing to tell until it has our answer.
        asyncio.get_running_loop().call_later(_EAGER / 4, self._wake.set)

    def forget(self, uids: Collection[str]) -> None:
        """Of pods that are known to have ended, ahead of the kubelet's word."""
        self._ended.update(uids)
        self._publish()

    def recorded(self) -> list[Grant] | None:
        """The grants in the kubelet's checkpoint at this moment. None when it cannot be read."""
        if (checkpoint := self._checkpoint()) is None:
            return None
        return reconcile((), checkpoint, self.grants.value, self._inventory.value)

    def _publish(self) -> None:
        found = (*self._known, *(grant for grant, _ in self._pending.values()))
        self.grants.set(tuple(grant for grant in found if grant.pod_uid not in self._ended))

    async def run(self, holds: Cell[tuple[Hold, ...]]) -> None:
        holds.on_change(self._wake.set)
        while True:
            if hold_ids := tuple(hold.id for hold in holds.value if hold.id):
                async with self.admitting:
                    pass  # every Allocate that began before these holds has now ended
            _, complete = await self.refresh()
            self.certainty.set(Certainty(complete, hold_ids))
            pause = _IDLE if self.grants.value or not complete else _EMPTY  # no pod can end
            await wait_for_event(self._wake, _EAGER if hold_ids or self._pending else pause)

    async def refresh(self) -> tuple[records.Listing | None, bool]:
        """Asks the kubelet. Returns its answer, and whether the grants are now complete."""
        async with self._refreshing:
            asked = time.monotonic()
            try:
                listing = await self.lister.list_pods()
            except Failure as failure:
                if self._inventory.value.gpus:
                    log.standing("list", f"cannot tell which pods hold GPUs: {failure}")
                if self._kubelet_runs() and (checkpoint := self._checkpoint()) is not None:
                    # Or a grant would never end where only the plugin directory is mounted.
                    self._take_over(records.Listing((), frozenset()), checkpoint, asked)
                return None, False
            log.standing("list", None)
            checkpoint = self._checkpoint()
            self._take_over(listing, checkpoint or (), asked)
            return listing, checkpoint is not None

    def _take_over(
        self, listing: records.Listing, checkpoint: Sequence[records.Assignment], asked: float
    ) -> None:
        known = reconcile(listing.assignments, checkpoint, self.grants.value, self._inventory.value)
        # An entry that only the checkpoint has may be an ended pod's, and so vouches for nothing.
        running = {(found.namespace, found.pod) for found in listing.assignments if found.ids}
        listed = [grant for grant in known if (grant.namespace, grant.pod) in running]
        self._pending = {
            key: (grant, since)
            for key, (grant, since) in self._pending.items()
            if since > asked - self._settings.grant_grace
            if since > asked or not covered(grant, known, listed)
        }
        self._ended &= {g.pod_uid for g in (*known, *(g for g, _ in self._pending.values()))}
        before = {(grant.pod, grant.container, grant.ids) for grant in self._known}
        for grant in known:
            if grant.pod and (grant.pod, grant.container, grant.ids) not in before:
                ids, devices = ",".join(grant.ids), ",".join(s.device_id for s in grant.shares)
                log.info("granted", to=grant.holder, container=grant.container, ids=ids, on=devices)
        self._known = attribution.with_pids(self._host, known)
        self._publish()
        self._refresh_checkpoint(listing, [g for g in known if (g.namespace, g.pod) not in running])

    def _refresh_checkpoint(self, listing: records.Listing, unlisted: list[Grant]) -> None:
        """Tells ended pods from those whose only GPUs are an init container's.

        List has made the kubelet forget ended pods, and a device list makes it write that down.
        """
        state, now = (listing.pods, unlisted), time.monotonic()
        if unlisted and (state != self._nudged[0] or now - self._nudged[1] > _RESEND):
            self._nudged = (state, now)
            self.resend.set(self.resend.value + 1)
            asyncio.get_running_loop().call_later(_EAGER / 2, self._wake.set)

    def _kubelet_runs(self) -> bool:
        return sockets.is_served(self._host.path(self._settings.device_plugin_dir) / "kubelet.sock")

    def _checkpoint(self) -> tuple[records.Assignment, ...] | None:
        return records.read_checkpoint(self._host.path(self._settings.device_plugin_dir))

    def _load(self) -> tuple[Grant, ...]:
        stored = store.read_own(streams.grants_file(self._host), grants_pb2.Grants)
        return grants.decode(stored) if stored else ()

    async def persist(self) -> None:
        """Off Allocate's path: the kubelet's checkpoint covers a grant that a crash keeps out."""
        path, written = streams.grants_file(self._host), None
        while True:
            await asyncio.sleep(_EAGER)
            wanted = grants.encode(replace(grant, pids=()) for grant in self.grants.value)
            seen = self.grants.value
            try:
                if wanted != written:
                    await off_loop(partial(store.write_message, path, wanted))
            except OSError as error:
                log.standing("store", f"cannot write {path}: {error.strerror}")
                await asyncio.sleep(_IDLE)
            else:
                log.standing("store", None)
                written = wanted
                await self.grants.until(seen.__ne__)


def _key(grant: Grant) -> object:
    return grant.resource, grant.ids, grant.pod_uid, grant.container
