"""Compares the request with the hardware, over and over.

A request is replaced only between two passes, so no write is ever cut short.
"""

import asyncio
from collections.abc import Callable

from amdcore import logs
from amdcore.cell import Cell, changes, wait_for_event
from amdcore.errors import Failure
from amdcore.proto.holds_pb2 import PartitionRequest, PartitionStatus
from amdgpu_partitioner import publisher, requests, status
from amdgpu_partitioner.outcome import Outcome
from amdgpu_partitioner.parts import Parts
from amdgpu_partitioner.planning import Plan
from amdgpu_partitioner.profiles import Library, Profile
from amdgpu_partitioner.run import Run
from amdgpu_partitioner.status import FAILURE, IN_PROGRESS, Refusal
from amdgpu_partitioner.step import Step

log = logs.get(__name__)
_WORKING, _RESTING, _API_PATIENCE = 0.2, 30.0, 10.0


class Reconciler:
    def __init__(
        self, parts: Parts, library: Cell[Library], send: Callable[[publisher.Event], None]
    ) -> None:
        self._parts, self._library = parts, library
        self._record = parts.journal.record
        self._lock, self._nudges = asyncio.Lock(), Cell(0)
        self._started = parts.clock()
        self._run: Run | None = None
        self.outcome = Outcome(parts, send)

    async def run(self) -> None:
        parts = self._parts
        cells = (self._nudges, self._library, parts.follower.inventory)
        node = (parts.node.metadata,) if parts.node else ()
        with changes(*cells, parts.grants.state, parts.grants.live, *node) as changed:
            while True:
                async with self._lock:
                    pause = await self._pass()
                await wait_for_event(changed, pause)

    async def submit(self, request: PartitionRequest) -> None:
        """Takes a local request. Raises Failure."""
        if len(request.profile) > status.ID_LIMIT:
            raise Failure(f"a profile's name has at most {status.ID_LIMIT} characters")
        async with self._lock:
            if self._unheard:
                raise Failure("the API server has not said whether a label governs this node")
            if asked := self._asked():
                raise Failure(requests.governor(asked))
            self._parts.journal.observe(self._parts.follower.inventory.value)
            self._take(request)
            await self._parts.journal.commit()
        self._nudges.set(self._nudges.value + 1)

    async def forget_missing(self) -> list[str]:
        async with self._lock:
            inventory, roster = await self._parts.follower.refresh(), self._record.roster
            missing = [bdf for bdf in roster if not inventory.gpu(bdf)]
            roster[:] = [gpu.bdf for gpu in inventory.gpus]
            await self._parts.journal.commit()
        self._nudges.set(self._nudges.value + 1)
        return missing

    async def abandon(self) -> None:
        """For a partitioner that has no successor. Call it once `run` has ended."""
        if self._record.status.state == IN_PROGRESS:
            await self.outcome.end(FAILURE, status.FAILED, "the request was interrupted")
        self._record.ClearField("request")
        await self._parts.hold({}, None)
        await self._parts.units.restore()
        await self._parts.journal.commit()

    @property
    def _unheard(self) -> bool:
        return self._parts.node is not None and self._parts.node.metadata.value is None

    def _asked(self) -> PartitionRequest | None:
        if self._unheard:
            return self._record.request if self._record.governed else None
        metadata = (self._parts.node and self._parts.node.metadata.value) or {}
        labels, annotations = metadata.get("labels", {}), metadata.get("annotations", {})
        return requests.asked(labels, annotations, self._parts.settings)

    def _take(self, request: PartitionRequest) -> None:
        record = self._record
        record.request.CopyFrom(request)
        record.achieved, record.governed = "", request.source != status.LOCAL
        about = PartitionStatus(source=request.source, profile=request.profile, request=request.id)
        record.status.CopyFrom(about)
        self._open("checking the profile")
        log.info("new request", profile=request.profile, source=request.source, id=request.id)

    def _open(self, message: str) -> None:
        self._run = None
        self.outcome.open(message)

    async def _pass(self) -> float:
        """Returns how long to rest, if nothing changes."""
        parts, record = self._parts, self._record
        if self._unheard and parts.clock() - self._started < _API_PATIENCE:
            return _WORKING  # the stored request may be out of date
        parts.journal.observe(await parts.follower.refresh())
        if (asked := self._asked()) and not (record.governed and asked == record.request):
            self._take(asked)
        record.governed = asked is not None
        # Removing the label lets a run finish, but ends the watch for drift.
        standing = record.governed or record.request.source == status.LOCAL
        again = False
        if record.request.source and (standing or record.status.state == IN_PROGRESS):
            again = await self._reconcile()
        else:
            await parts.hold({}, None)
        await parts.journal.commit()
        if record.status.state == IN_PROGRESS:
            return 0 if again else _WORKING
        if record.stopped_units:
            await parts.units.restore()
            await parts.journal.commit()
        return _RESTING

    async def _reconcile(self) -> bool:
        parts, record = self._parts, self._record
        profile = requests.resolve(record.request, self._library.value)
        digest = profile.digest if isinstance(profile, Profile) else ""
        if digest != record.status.digest:
            record.status.digest = digest
            if digest not in ("", record.achieved):
                record.achieved = ""  # a return to the earlier content is a change, not drift
            self._open("checking the profile")
        plan = profile if isinstance(profile, Refusal) else await self._plan(profile)
        if isinstance(plan, Refusal) and not plan.passing:
            record.gave_up = ""
            await self.outcome.end(FAILURE, plan.reason, plan.message)
            return False
        known = plan if isinstance(plan, Plan) else None
        if record.status.state != IN_PROGRESS and not self.outcome.reopens(known):
            if known:
                parts.journal.rebooted = False
                await parts.hold({}, known)
            return False
        if record.status.state != IN_PROGRESS or not record.deadline:
            self._open("the GPUs differ from the profile")
        parts.journal.rebooted = False
        if isinstance(plan, Refusal):
            under_way = self._run or record.wrote or record.pending_memory
            if parts.leases.of_this_boot and not under_way:
                await parts.hold({}, None)  # those of the request before
            step = Step(f"waiting: {plan.message}")
        else:
            units = profile.units if isinstance(profile, Profile) else ()
            self._run = self._run or Run(parts, units, drift=record.achieved == digest)
            step = await self._run.step(plan)
        await self.outcome.judge(step, known)
        return step.again

    async def _plan(self, profile: Profile) -> Plan | Refusal:
        inventory, record = self._parts.follower.inventory.value, self._record
        plan = await self._parts.validator.plan(profile, inventory, record)
        if isinstance(plan, Plan) and plan.new_memory and record.achieved == profile.digest:
            message = (
                f"the memory mode has drifted from {plan.new_memory}, and correcting drift never "
                f"reloads the driver; ask again, with a new value of {status.REQUEST_ANNOTATION}"
            )
            return Refusal(status.FAILED, message)
        return plan
