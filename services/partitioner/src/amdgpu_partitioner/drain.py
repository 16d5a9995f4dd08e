"""Clears GPUs for a change: withdraws them, sees their pods off, and stops the host's units."""

from collections.abc import Mapping, Sequence

from amdgpu_partitioner.eviction import Evictor
from amdgpu_partitioner.parts import Parts
from amdgpu_partitioner.planning import Plan
from amdgpu_partitioner.step import Step, summary

_ORDINARY = 10.0  # a shorter wait is never worth a warning


class Drain:
    def __init__(self, parts: Parts, units: Sequence[str], *, evicts: bool) -> None:
        self._parts, self._units, self._began = parts, units, parts.clock()
        api = parts.node.api if parts.node else None
        self._evictor = Evictor(api, parts.settings.partition_retry_interval) if evicts else None
        self._not_evicted = ""

    async def occupied(self, plan: Plan, reasons: Mapping[str, str]) -> dict[str, str]:
        """Holds the GPUs, and returns what each occupied one waits for."""
        parts = self._parts
        await parts.hold(reasons, plan)
        waits = {bdf: f"waiting for {what}" for bdf in reasons if (what := parts.obstacle(bdf))}
        plugin, ids = parts.plugin(), parts.leases.ids
        self._not_evicted = ""
        if self._evictor and plugin.state:
            # Only once the GPU is withdrawn, or the pod's successor could land on it.
            closed = {bdf for bdf in waits if ids.get(bdf) in plugin.state.confirmed_holds}
            doomed = [g for g in plugin.grants if any(share.bdf in closed for share in g.shares)]
            self._not_evicted = await self._evictor.evict(doomed, parts.clock())
        return waits

    async def stop_units(self) -> None:
        """As late as can be, so that a long wait for pods does not cost the host its services."""
        units, self._units = self._units, ()
        await self._parts.units.stop(units)

    def waiting(self, plan: Plan, waits: Mapping[str, str], *, refused: bool = False) -> Step:
        patience = max(self._parts.settings.partition_idle_wait, _ORDINARY)
        slow = self._parts.clock() - self._began >= patience
        message = "; ".join(filter(None, (summary(plan, waits), self._not_evicted)))
        return Step(message, waits, troubled=refused or slow or bool(self._not_evicted))
