"""One attempt at a request, a step at a time.

Each step starts from the hardware as it is now, so a run that begins after a crash, or in place of
another, needs no record of where the last one stood.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from amdcore import logs, tracing
from amdcore.driver import partition, processes
from amdgpu_partitioner import hardware, occupancy, planning
from amdgpu_partitioner.eviction import Evictor
from amdgpu_partitioner.gate import FIRST_PAUSE, Gate
from amdgpu_partitioner.parts import Parts
from amdgpu_partitioner.planning import Plan, Target

log = logs.get(__name__)
ANY_PROCESS = "this older driver lets any KFD process block every GPU"
_LABEL_PATIENCE = 10.0
_LOCKED = "another change of the driver to end"


@dataclass(frozen=True)
class Step:
    message: str = ""
    by_gpu: Mapping[str, str] = field(default_factory=dict)  # what keeps each GPU, by BDF
    troubled: bool = False  # a try was refused, or pods have outlasted the idle wait
    failed: bool = False
    done: bool = False
    again: bool = False  # something has changed, so the next step follows at once


def summary(plan: Plan, by_gpu: Mapping[str, str]) -> str:
    """GPUs with the same story share a sentence."""
    stories: dict[str, list[Target]] = {}
    for target in plan.targets:
        if story := by_gpu.get(target.gpu.bdf):
            stories.setdefault(story, []).append(target)
    return "; ".join(
        f"{some[0].name if len(some) == 1 else 'GPUs ' + ', '.join(str(t.index) for t in some)}: "
        + story
        for story, some in stories.items()
    )


class Run:
    def __init__(self, parts: Parts, units: Sequence[str], *, drift: bool) -> None:
        self._parts, self._settings, self._units = parts, parts.settings, units
        self._evicts = parts.settings.partition_evict and not drift
        self._evictor = Evictor(parts.node.api if parts.node else None)
        self._gates: dict[str, Gate] = {}
        self._since: dict[str, float] = {}
        self._drains_all = self._memory_written = self._reloaded = False

    async def step(self, plan: Plan) -> Step:
        broken = self._parts.journal.record.broken
        if plan.new_memory:
            return await self._change_memory(plan)
        if changes := [t for t in plan.managed if t.differs or t.gpu.bdf in broken]:
            return await self._change_compute(plan, changes)
        return await self._deliver(plan)

    def _waited(self, what: str) -> float:
        now = self._parts.clock()
        return now - self._since.setdefault(what, now)

    async def _drain(self, plan: Plan, reasons: Mapping[str, str]) -> tuple[dict[str, str], str]:
        """Holds the GPUs. Returns what each occupied one waits for, and any refused eviction."""
        parts = self._parts
        await parts.hold(reasons, plan)
        waits = {bdf: f"waiting for {what}" for bdf in reasons if (what := parts.obstacle(bdf))}
        plugin, ids = parts.plugin(), parts.leases.ids
        if not (self._evicts and plugin.state):
            return waits, ""
        # Only once the GPU is withdrawn, or the pod's successor could land on it.
        closed = {bdf for bdf in waits if ids.get(bdf) in plugin.state.confirmed_holds}
        doomed = [g for g in plugin.grants if any(share.bdf in closed for share in g.shares)]
        return waits, await self._evictor.evict(doomed, parts.clock())

    async def _stop_units(self) -> None:
        units, self._units = self._units, ()
        await self._parts.units.stop(units)

    def _waiting(self, plan: Plan, waits: Mapping[str, str], note: str, refused: bool) -> Step:
        slow = self._waited("pods") >= max(self._settings.partition_idle_wait, _LABEL_PATIENCE)
        message = "; ".join(filter(None, (summary(plan, waits), note)))
        return Step(message, waits, troubled=refused or slow or bool(note))

    async def _change_compute(self, plan: Plan, changes: Sequence[Target]) -> Step:
        parts = self._parts
        reasons = {t.gpu.bdf: ANY_PROCESS for t in plan.targets if self._drains_all}
        reasons |= {t.gpu.bdf: f"changing to {t.wanted}" for t in changes}
        waits, note = await self._drain(plan, reasons)
        free = [target for target in changes if target.gpu.bdf not in waits]
        if free:
            await self._stop_units()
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
        return self._waiting(plan, waits, note, any(g.refusal for g in self._gates.values()))

    def _story(self, target: Target, gate: Gate, own: Sequence[int], pids: frozenset[int]) -> str:
        parts, plugin = self._parts, self._parts.plugin()
        if not gate.refusal:
            return f"waiting for {plugin.processes(own) or _LOCKED}"
        if gate.refusal == hardware.RESETTING:
            return gate.refusal
        if own:
            return f"{gate.refusal}; held by {plugin.processes(own)}"
        if pids and partition.blocked_by_any_process(parts.host, target.gpu.bdf):
            self._drains_all = self._settings.partition_drain_all
            advice = "" if self._drains_all else " (--partition-drain-all drains the other GPUs)"
            return f"{ANY_PROCESS}; held by {plugin.processes(sorted(pids))}{advice}"
        return f"{gate.refusal}, and lists no process on it"

    async def _flip(self, plan: Plan, due: Sequence[Target], pids: frozenset[int]) -> Step | None:
        parts, record = self._parts, self._parts.journal.record
        with parts.hardware.lock() as lock, tracing.span("partition.compute", gpus=len(due)):
            if lock is None:
                return None
            record.wrote = True
            await parts.journal.commit()
            results = await parts.hardware.set_compute(due, lambda bdf: not parts.obstacle(bdf))
        failures, longest = {}, self._settings.partition_retry_interval
        for bdf, fault in results.items():
            if fault is None:
                record.broken[:] = [other for other in record.broken if other != bdf]
            elif fault.passing:
                gate = self._gates[bdf]
                now = parts.clock()
                self._gates[bdf] = gate.refused(fault.message, now, pids, FIRST_PAUSE, longest)
            else:
                if fault.broken and bdf not in record.broken:
                    record.broken.append(bdf)
                failures[bdf] = fault.message + "; it stays withdrawn" * (bdf in record.broken)
        if failures:
            return Step(summary(plan, failures), failures, failed=True)
        return Step(again=True)

    async def _change_memory(self, plan: Plan) -> Step:
        parts, mode = self._parts, plan.new_memory
        everyone = {t.gpu.bdf: f"changing the memory mode to {mode}" for t in plan.targets}
        waits, note = await self._drain(plan, everyone)
        if waits:
            self._gates.clear()
            return self._waiting(plan, waits, note, refused=False)
        await self._stop_units()
        pids, now = frozenset(processes.pids(parts.host)), parts.clock()
        gate = self._gates.setdefault("", Gate(now))
        reloads = self._settings.partition_reload_command and not self._reloaded
        due = gate.is_due(now, bool(pids), pids, self._settings.partition_idle_wait)
        if due and (reloads or not self._memory_written):
            with parts.hardware.lock() as lock, tracing.span("partition.memory", mode=mode):
                if lock is not None:
                    return await self._switch(plan, lock, pids)
        holders = parts.plugin().processes(sorted(pids))
        if not (self._memory_written or gate.refusal):
            story = f"waiting for {holders or _LOCKED}"
            return Step(f"the change to {mode} is {story}", dict.fromkeys(everyone, story))
        story = gate.refusal or "run `modprobe -r amdgpu && modprobe amdgpu` on the host"
        story += f"; the driver is held by {holders}" * bool(pids)
        if self._memory_written:
            story = f"Reload required: {mode} is pending; {story}"
        return Step(story, dict.fromkeys(everyone, f"not yet in {mode}"), troubled=True)

    async def _switch(self, plan: Plan, lock: int, pids: frozenset[int]) -> Step:
        parts = self._parts

        def still_drained() -> bool:
            return not any(parts.obstacle(target.gpu.bdf) for target in plan.targets)

        fault = None
        if not self._memory_written and still_drained():
            fault = await self._request_memory(plan)
        if fault and not fault.passing:
            return Step(fault.message, failed=True)
        refusal = fault.message if fault else ""
        if self._memory_written and self._settings.partition_reload_command and still_drained():
            refusal = await parts.hardware.reload(lock)
            self._reloaded = not refusal
            refusal = refusal or "the reload command succeeded, but the mode has not changed"
        pause = self._settings.partition_retry_interval
        self._gates[""] = self._gates[""].refused(refusal, parts.clock(), pids, pause, pause)
        return Step(again=True)

    async def _request_memory(self, plan: Plan) -> hardware.Fault | None:
        """The record comes first, since the driver neither shows the request nor takes it back."""
        journal, record = self._parts.journal, self._parts.journal.record
        certain = record.pending_memory
        record.pending_memory, record.wrote = plan.new_memory, True
        if not await journal.commit():
            record.pending_memory = certain
            return hardware.Fault(f"{plan.new_memory} is not requested: {journal.trouble}", True)
        for target in {t.gpu.hive or t.gpu.bdf: t for t in plan.targets if t.needs_reload}.values():
            if fault := await self._parts.hardware.request_memory(target):
                record.pending_memory = plan.new_memory if fault.broken else certain
                return hardware.Fault(f"{target.name}: {fault.message}", fault.passing)
            certain = plan.new_memory
        self._memory_written = True
        return None

    async def _deliver(self, plan: Plan) -> Step:
        parts = self._parts
        lacks = {t.gpu.bdf: s for t in plan.managed if (s := planning.shortfall(t.gpu, t.compute))}
        await parts.hold({}, plan)
        if lacks:
            late = self._waited("kfd") > self._settings.partition_readback
            return Step(summary(plan, lacks), lacks, failed=late)
        plugin = parts.plugin()
        if what := plugin.undelivered(plan, parts.leases.ids.values()):
            return Step(f"waiting for {what}")
        # Bounded, since the labels may be those of another labeller.
        labels = ((parts.node and parts.node.metadata.value) or {}).get("labels", {})
        if plugin.labels_lag(plan, labels) and self._waited("labels") < _LABEL_PATIENCE:
            return Step("waiting for the node's labels")
        return Step(done=True)
