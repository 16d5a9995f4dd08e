"""One attempt at a request, a step at a time.

Each step starts from the hardware as it is now, so a run that begins after a crash, or in place of
another, needs no record of where the last one stood.
"""

from collections.abc import Sequence

from amdgpu_partitioner import planning
from amdgpu_partitioner.compute_change import ComputeChange
from amdgpu_partitioner.drain import Drain
from amdgpu_partitioner.memory_change import MemoryChange
from amdgpu_partitioner.parts import Parts
from amdgpu_partitioner.planning import Plan
from amdgpu_partitioner.step import Step, summary

_LABEL_PATIENCE = 10.0


class Run:
    def __init__(self, parts: Parts, units: Sequence[str], *, drift: bool) -> None:
        drain = Drain(parts, units, evicts=parts.settings.partition_evict and not drift)
        self._parts = parts
        self._memory, self._compute = MemoryChange(parts, drain), ComputeChange(parts, drain)
        self._since: dict[str, float] = {}

    async def step(self, plan: Plan) -> Step:
        broken = self._parts.journal.record.broken
        if plan.new_memory:
            return await self._memory.step(plan)
        if changes := [t for t in plan.managed if t.differs or t.gpu.bdf in broken]:
            return await self._compute.step(plan, changes)
        return await self._deliver(plan)

    async def _deliver(self, plan: Plan) -> Step:
        parts = self._parts
        lacks = {t.gpu.bdf: s for t in plan.managed if (s := planning.shortfall(t.gpu, t.compute))}
        await parts.hold({}, plan)
        if lacks:
            late = self._waited("kfd") > parts.settings.partition_readback
            return Step(summary(plan, lacks), lacks, failed=late)
        plugin = parts.plugin()
        if what := plugin.undelivered(plan, parts.leases.ids.values()):
            return Step(f"waiting for {what}")
        # Bounded, since the labels may be those of another labeller.
        labels = ((parts.node and parts.node.metadata.value) or {}).get("labels", {})
        if plugin.labels_lag(plan, labels) and self._waited("labels") < _LABEL_PATIENCE:
            return Step("waiting for the node's labels")
        return Step(done=True)

    def _waited(self, what: str) -> float:
        now = self._parts.clock()
        return now - self._since.setdefault(what, now)
