"""Changes compute modes, each GPU as soon as it is free."""

from collections.abc import Sequence

from amdcore import tracing
from amdcore.driver import partition, processes
from amdgpu_partitioner import hardware, occupancy
from amdgpu_partitioner.drain import Drain
from amdgpu_partitioner.gate import FIRST_PAUSE, Gate
from amdgpu_partitioner.occupancy import ANY_PROCESS
from amdgpu_partitioner.parts import Parts
from amdgpu_partitioner.planning import Plan, Target
from amdgpu_partitioner.step import LOCKED, Step, summary


class ComputeChange:
    def __init__(self, parts: Parts, drain: Drain) -> None:
        self._parts, self._settings, self._drain = parts, parts.settings, drain
        self._gates: dict[str, Gate] = {}
        self._drains_all = False

    async def step(self, plan: Plan, changes: Sequence[Target]) -> Step:
        parts = self._parts
        reasons = {t.gpu.bdf: ANY_PROCESS for t in plan.targets if self._drains_all}
        reasons |= {t.gpu.bdf: f"changing to {t.wanted}" for t in changes}
        waits = await self._drain.occupied(plan, reasons)
        free = [target for target in changes if target.gpu.bdf not in waits]
        if free:
            await self._drain.stop_units()
        running, now = processes.read_processes(parts.host) if free else [], parts.clock()
        pids, due = frozenset(process.pid for process in running), []
        self._gates = {t.gpu.bdf: self._gates.get(t.gpu.bdf) or Gate(now) for t in free}
        for target in free:
            gate, own = self._gates[target.gpu.bdf], occupancy.holders(target.gpu, running)
            waits[target.gpu.bdf] = self._story(target, gate, own, pids)
            if gate.is_due(now, bool(own), pids, self._settings.partition_idle_wait):
                due.append(target)
        if due and (step := await self._flip(plan, due, pids)):
            return step
        refused = any(gate.refusal for gate in self._gates.values())
        return self._drain.waiting(plan, waits, refused=refused)

    def _story(self, target: Target, gate: Gate, own: Sequence[int], pids: frozenset[int]) -> str:
        plugin = self._parts.plugin()
        if not gate.refusal:
            return f"waiting for {plugin.processes(own) or LOCKED}"
        if gate.refusal == hardware.RESETTING:
            return gate.refusal
        if own:
            return f"{gate.refusal}; held by {plugin.processes(own)}"
        if pids and partition.blocked_by_any_process(self._parts.host, target.gpu.bdf):
            self._drains_all = self._settings.partition_drain_all
            advice = "" if self._drains_all else " (--partition-drain-all drains the other GPUs)"
            return f"{ANY_PROCESS}; held by {plugin.processes(sorted(pids))}{advice}"
        return f"{gate.refusal}, and lists no process on it"

    def _untried(self, target: Target) -> bool:
        return not self._gates[target.gpu.bdf].refusal

    async def _flip(self, plan: Plan, due: Sequence[Target], pids: frozenset[int]) -> Step | None:
        parts, record = self._parts, self._parts.journal.record
        with parts.hardware.lock() as lock:
            if lock is None:
                return None
            record.wrote = True
            # A retry leaves the message alone, so that it costs no write to the API server.
            if new := {t.gpu.bdf: f"changing to {t.wanted}" for t in due if self._untried(t)}:
                record.status.message = summary(plan, new)
            await parts.journal.commit()
            with tracing.span("partition.compute", gpus=len(due)):
                results = await parts.hardware.set_compute(due, lambda bdf: not parts.obstacle(bdf))
        failures, now, longest = {}, parts.clock(), self._settings.partition_retry_interval
        for bdf, fault in results.items():
            if fault is None:
                record.broken[:] = [other for other in record.broken if other != bdf]
            elif fault.passing:
                gate = self._gates[bdf]
                self._gates[bdf] = gate.refused(fault.message, now, pids, FIRST_PAUSE, longest)
            else:
                if fault.broken and bdf not in record.broken:
                    record.broken.append(bdf)
                failures[bdf] = fault.message + "; it stays withdrawn" * (bdf in record.broken)
        if failures:
            return Step(summary(plan, failures), failures, failed=True)
        return Step(again=True)
