"""A request's state: how a run opens, what its steps make of it, and when an ended one reopens."""

from collections import Counter
from collections.abc import Callable, Mapping

from amdcore import logs
from amdgpu_partitioner import planning, publisher, status
from amdgpu_partitioner.parts import Parts
from amdgpu_partitioner.planning import Plan
from amdgpu_partitioner.status import FAILURE, IN_PROGRESS, SUCCESS
from amdgpu_partitioner.step import Step, summary

log = logs.get(__name__)


class Outcome:
    def __init__(self, parts: Parts, send: Callable[[publisher.Event], None]) -> None:
        self._parts, self._record, self._send = parts, parts.journal.record, send
        self.counts: Counter[str] = Counter()  # by reason

    def open(self, message: str) -> None:
        record = self._record
        record.deadline = self._parts.clock() + self._parts.settings.partition_timeout
        record.warned, record.wrote, record.gave_up = False, False, ""
        record.status.state, record.status.reason, record.status.message = IN_PROGRESS, "", message

    def reopens(self, plan: Plan | None) -> bool:
        """`plan` is None while the driver is not ready."""
        if self._record.status.state == SUCCESS:
            return bool(plan.changes) if plan else self._parts.journal.rebooted
        if self._record.gave_up != self._circumstances():
            return True
        if plan is None or plan.changes or self._record.broken:
            return False
        lacks = any(planning.shortfall(target.gpu, target.compute) for target in plan.managed)
        return not (lacks or self._parts.plugin().undelivered(plan, ()))

    async def judge(self, step: Step, plan: Plan | None) -> None:
        record, parts = self._record, self._parts
        if step.again:
            return
        if step.done and plan:
            record.achieved = record.status.digest
            reason = status.PARTITIONED if record.wrote else status.UNCHANGED
            await self.end(SUCCESS, reason, _layout(plan), plan)
        elif step.failed or parts.clock() >= record.deadline:
            late = f"gave up after {parts.settings.partition_timeout:g} s: " * (not step.failed)
            record.gave_up = self._circumstances()
            await self.end(FAILURE, status.FAILED, late + step.message, plan, step.by_gpu)
        else:
            if (message := step.message[: status.MESSAGE_LIMIT]) != record.status.message:
                record.status.message = message
                log.info(message, profile=record.status.profile)
            if step.troubled and not record.warned:
                record.warned, record.status.reason = True, status.RETRYING
                self._send(publisher.event(record.status, plan, step.by_gpu))

    async def end(
        self,
        state: str,
        reason: str,
        message: str,
        plan: Plan | None = None,
        by_gpu: Mapping[str, str] | None = None,
    ) -> None:
        await self._parts.hold({}, plan)
        shown, message = self._record.status, message[: status.MESSAGE_LIMIT]
        if (shown.state, shown.reason, shown.message) != (state, reason, message):
            shown.state, shown.reason, shown.message = state, reason, message
            self.counts[reason] += 1
            emit = log.info if state == SUCCESS else log.error
            emit(f"{state}: {message}", profile=shown.profile, reason=reason)
            self._send(publisher.event(shown, plan, by_gpu or {}))

    def _circumstances(self) -> str:
        """What must change before a request that has failed is worth another try."""
        gpus, record = self._parts.follower.inventory.value.gpus, self._record
        broken = (f"{gpu.bdf}={len(gpu.devices)}" for gpu in gpus if gpu.bdf in record.broken)
        return " ".join(("gpus", *(gpu.bdf for gpu in gpus), record.pending_memory, *broken))


def _layout(plan: Plan) -> str:
    stories = {
        t.gpu.bdf: f"skipped, as {t.skipped}" if t.skipped else t.wanted for t in plan.targets
    }
    return summary(plan, stories)
