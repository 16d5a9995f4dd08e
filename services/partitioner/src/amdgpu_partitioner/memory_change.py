"""Changes the memory mode: drains the whole host, asks the driver, and has it reloaded."""

from amdcore import tracing
from amdcore.driver import processes
from amdgpu_partitioner.drain import Drain
from amdgpu_partitioner.gate import Gate
from amdgpu_partitioner.hardware import Fault
from amdgpu_partitioner.parts import Parts
from amdgpu_partitioner.planning import Plan
from amdgpu_partitioner.step import LOCKED, Step


class MemoryChange:
    def __init__(self, parts: Parts, drain: Drain) -> None:
        self._parts, self._settings, self._drain = parts, parts.settings, drain
        self._gate: Gate | None = None
        self._written = self._reloaded = False

    @property
    def _reloads(self) -> bool:
        return bool(self._settings.partition_reload_command) and not self._reloaded

    async def step(self, plan: Plan) -> Step:
        parts, mode = self._parts, plan.new_memory
        if self._written and not parts.journal.record.pending_memory:  # a reload has lost it
            self._written, self._gate = False, None
        everyone = {t.gpu.bdf: f"changing the memory mode to {mode}" for t in plan.targets}
        if waits := await self._drain.occupied(plan, everyone):
            self._gate = None
            return self._drain.waiting(plan, waits)
        await self._drain.stop_units()
        pids, now = frozenset(processes.pids(parts.host)), parts.clock()
        gate = self._gate = self._gate or Gate(now)
        due = gate.is_due(now, bool(pids), pids, self._settings.partition_idle_wait)
        if due and (self._reloads or not self._written):
            with parts.hardware.lock() as lock:
                if lock is not None:
                    with tracing.span("partition.memory", mode=mode):
                        return await self._switch(plan, lock, gate, pids)
        holders = parts.plugin().processes(sorted(pids))
        if not (self._written or gate.refusal):
            story = f"waiting for {holders or LOCKED}"
            return Step(f"the change to {mode} is {story}", dict.fromkeys(everyone, story))
        story = gate.refusal or "run `modprobe -r amdgpu && modprobe amdgpu` on the host"
        story += f"; the driver is held by {holders}" * bool(pids)
        if self._written:
            story = f"Reload required: {mode} is pending; {story}"
        return Step(story, dict.fromkeys(everyone, f"not yet in {mode}"), troubled=True)

    async def _switch(self, plan: Plan, lock: int, gate: Gate, pids: frozenset[int]) -> Step:
        parts = self._parts
        if not gate.refusal:
            parts.journal.record.status.message = f"changing the memory mode to {plan.new_memory}"
        fault = None if self._written else await self._request(plan)
        if fault and not fault.passing:
            return Step(fault.message, failed=True)
        refusal = fault.message if fault else ""
        if self._written and self._reloads and self._drained(plan):
            refusal = await parts.hardware.reload(lock)
            self._reloaded = not refusal
            refusal = refusal or "the reload command succeeded, but the mode has not changed"
        pause = self._settings.partition_retry_interval
        self._gate = gate.refused(refusal, parts.clock(), pids, pause, pause)
        return Step(again=True)

    def _drained(self, plan: Plan) -> bool:
        return not any(self._parts.obstacle(target.gpu.bdf) for target in plan.targets)

    async def _request(self, plan: Plan) -> Fault | None:
        """The record comes first, since the driver neither shows the request nor takes it back."""
        journal, record = self._parts.journal, self._parts.journal.record
        certain = record.pending_memory
        record.pending_memory, record.wrote = plan.new_memory, True
        if not (await journal.commit() and self._drained(plan)):
            record.pending_memory = certain
            cause = journal.trouble or "the GPUs are no longer known to be free"
            return Fault(f"{plan.new_memory} is not requested: {cause}", passing=True)
        hives = {t.gpu.hive or t.gpu.bdf: t for t in plan.targets if t.needs_reload}
        for target in hives.values():
            if fault := await self._parts.hardware.request_memory(target):
                record.pending_memory = plan.new_memory if fault.broken else certain
                return Fault(f"{target.name}: {fault.message}", fault.passing)
            certain = plan.new_memory
        self._written = True
        return None
