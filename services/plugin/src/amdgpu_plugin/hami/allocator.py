"""Allocate under HAMi's scheduler: its deadline, and what it leaves behind however it ends."""

import asyncio
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace

from amdcore import logs
from amdcore.errors import Failure
from amdgpu_plugin import slices
from amdgpu_plugin.access import Access
from amdgpu_plugin.advertiser import Advertiser
from amdgpu_plugin.allocator import Allocator, Refusal
from amdgpu_plugin.cdi import SpecFile
from amdgpu_plugin.enforcement.hook_files import HookFiles
from amdgpu_plugin.grants import Grant
from amdgpu_plugin.hami import booking, notation
from amdgpu_plugin.hami.admission import Admission
from amdgpu_plugin.hami.client import Client
from amdgpu_plugin.hami.registrar import Registrar
from amdgpu_plugin.ledger import Ledger
from amdgpu_plugin.settings import PluginSettings

log = logs.get(__name__)
_TIDY = 2.0  # seconds for marking a failure and for releasing the lock


class HamiAllocator(Allocator):
    def __init__(
        self,
        settings: PluginSettings,
        advertiser: Advertiser,
        ledger: Ledger,
        cdi: SpecFile,
        hook: HookFiles,
        registrar: Registrar,
    ) -> None:
        super().__init__(settings, advertiser, ledger, cdi, hook)
        self._registrar, self._node = registrar, registrar.node
        self._releases: set[asyncio.Task[None]] = set()

    def _survey(self) -> booking.Node:
        inventory, unfit = self._advertiser.catalog.value.inventory, self._advertiser.unfit.value
        return booking.Node(inventory, self._registrar.entries, unfit, self._ledger.grants.value)

    def _avoid(self, resource: str, available: Sequence[str]) -> Collection[str]:
        """All but one id of each unused device, for the sake of pods that HAMi did not place."""
        unused = {entry.device.id for entry in booking.untouched(self._survey(), resource)}
        one_each = {name: id for id in available if (name := slices.device_id(id)) in unused}
        return set(available).difference(one_each.values())

    async def _allocate(self, resource: str, containers: list[list[str]]) -> list[Access]:
        if len(containers) != 1:
            raise Refusal(f"expected one container, as the kubelet sends, not {len(containers)}")
        patience = self._settings.allocate_timeout
        async with self._ledger.admitting:
            client = Client(self._node, patience)
            call = Admission(
                client, self._ledger, self._survey, self._node.name, resource, containers[0]
            )
            try:
                # The client gives up first, with a better reason.
                async with asyncio.timeout(patience + _TIDY + 1):
                    return await self._admit(call, client)
            except (Failure, ValueError, TimeoutError) as error:
                if isinstance(error, booking.NoRoom):
                    # Or the scheduler, whose books are wrong, sends one pod after another there.
                    overbooked = self._registrar.overbooked
                    overbooked.set(overbooked.value.union(error.entry_ids))
                await self._give_up(call)
                reason = str(error) or f"no answer within {patience:g} s (--allocate-timeout)"
                if arrival := call.arrival:
                    reason = f"container {arrival.container} of {'/'.join(arrival.name)}: {reason}"
                raise Refusal(reason) from None

    async def _admit(self, call: Admission, client: Client) -> list[Access]:
        await self._advertiser.catch_up()
        await call.identify()
        booked = await call.decide()
        grant, then = call.grant(booked), self._survey()
        if arrival := call.scheduled:
            await client.annotate(arrival, call.progress(arrival, grant))
        # No await from here on: a hold arrives either before this check or after the grant.
        self._check_again(grant, then)
        answers = self._hand_over([grant])
        if arrival and arrival.last:
            # Not awaited: the answer does not depend on it, and all admissions wait for that.
            release = asyncio.create_task(Client(self._node, _TIDY).release(arrival.name))
            self._releases.add(release)
            release.add_done_callback(self._releases.discard)
        if arrival and booked.trimmed:
            message = f"container {grant.container} gets {'; '.join(booked.trimmed)}"
            self._registrar.tell_pod(grant, "AMDGPUSliceTrimmed", message)
        return answers

    def _check_again(self, grant: Grant, then: booking.Node) -> None:
        now = self._survey()
        for share in grant.shares:
            if reason := now.unfit.get(share.bdf):
                raise Refusal(f"device {share.device_id} is {reason}")
            old, new = share.device(then.inventory), share.device(now.inventory)
            # KFD's numbers shift whenever any GPU changes.
            if not old or not new or replace(old, kfd_node=new.kfd_node) != new:
                raise Refusal(f"device {share.device_id} changed during the allocation")

    async def _give_up(self, call: Admission) -> None:
        if call.arrival:
            self._ledger.forget([call.arrival.uid])  # the kubelet rejects the whole pod
        if not (arrival := call.scheduled):
            return
        client = Client(self._node, _TIDY)
        with suppress(TimeoutError):
            async with asyncio.timeout(_TIDY + 1):
                marked, _ = await asyncio.gather(
                    client.annotate(arrival, {notation.PHASE: "failed"}),
                    client.release(arrival.name),
                    return_exceptions=True,
                )
                if marked:
                    log.warning("cannot mark a pod's binding as failed", reason=marked)
