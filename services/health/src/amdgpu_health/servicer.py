"""The health service's gRPC API: the stream of verdicts, and what an operator can ask for."""

import time
from collections.abc import AsyncIterator, Sequence
from typing import Any

import grpc

from amdcore import logs, wire
from amdcore.cell import changes
from amdcore.driver import ras
from amdcore.errors import BadInput
from amdcore.proto import verdicts_pb2 as api
from amdcore.proto import verdicts_pb2_grpc
from amdgpu_health import record, roster, rules
from amdgpu_health.archive import Archive
from amdgpu_health.monitor import Monitor
from amdgpu_health.record import Record

log = logs.get(__name__)
NOTE_LIMIT = 256
_INVALID = grpc.StatusCode.INVALID_ARGUMENT


class HealthServicer(verdicts_pb2_grpc.HealthServiceServicer):
    def __init__(self, monitor: Monitor, archive: Archive) -> None:
        self._monitor, self._archive = monitor, archive
        self._inventory = wire.encode(monitor.inventory.value)
        monitor.inventory.on_change(self._encode_inventory)

    def _encode_inventory(self) -> None:
        """Once per change, which keeps it off the path from a fault to the kubelet."""
        self._inventory = wire.encode(self._monitor.inventory.value)

    async def WatchVerdicts(
        self, request: object, context: object
    ) -> AsyncIterator[api.WatchVerdictsResponse]:
        monitor, archive = self._monitor, self._archive
        troubles = (archive.trouble, monitor.config.problem)
        with changes(monitor.verdicts, monitor.inventory, *troubles) as changed:
            while True:
                changed.clear()
                yield api.WatchVerdictsResponse(
                    verdicts=monitor.verdicts.value,
                    inventory=self._inventory,
                    problems=[*archive.damage, *(cell.value for cell in troubles if cell.value)],
                )
                await changed.wait()

    async def Acknowledge(
        self, request: api.AcknowledgeRequest, context: Any
    ) -> api.AcknowledgeResponse:
        monitor = self._monitor
        everything = [verdict.bdf for verdict in monitor.verdicts.value.gpus]
        bdfs = everything if request.all else await self._named(request.gpus, context)
        await monitor.poll(thorough=True, urgent=bdfs)

        def acknowledge(known: Record) -> Record:
            monitor.injected.pop(known.bdf, None)
            log.info("acknowledged", gpu=known.bdf, faults=",".join(sorted(known.faults)))
            cleared = record.acknowledged(known)
            gone = rules.MISSING in known.faults and not monitor.inventory.value.gpu(known.bdf)
            return roster.departure(cleared) if gone else cleared

        monitor.amend(bdfs, acknowledge)
        return api.AcknowledgeResponse(outcome=await self._outcome(bdfs))

    async def SetCordon(self, request: api.SetCordonRequest, context: Any) -> api.SetCordonResponse:
        bdfs = await self._named(request.gpus, context)
        if len(request.note) > NOTE_LIMIT:
            await context.abort(_INVALID, f"the note is longer than {NOTE_LIMIT} characters")
        note = request.note if request.cordoned else None
        self._monitor.amend(bdfs, lambda known: record.cordoned(known, note, time.time()))
        return api.SetCordonResponse(outcome=await self._outcome(bdfs))

    async def InjectErrors(
        self, request: api.InjectErrorsRequest, context: Any
    ) -> api.InjectErrorsResponse:
        (bdf,) = await self._named([request.bdf], context)
        if unknown := set(request.counts) - set(ras.BLOCKS):
            await context.abort(_INVALID, f"unknown RAS block {min(unknown)[:100]!r}")
        self._monitor.injected.setdefault(bdf, {}).update(request.counts)
        self._monitor.judge()
        return api.InjectErrorsResponse()

    async def _named(self, names: Sequence[str], context: Any) -> list[str]:
        if not names:
            await context.abort(_INVALID, "no GPU is named")
        monitor = self._monitor
        try:
            return [roster.named(n, monitor.records, monitor.inventory.value) for n in set(names)]
        except BadInput as error:
            await context.abort(_INVALID, str(error))
            raise

    async def _outcome(self, bdfs: Sequence[str]) -> api.Outcome:
        judged = [verdict for verdict in self._monitor.verdicts.value.gpus if verdict.bdf in bdfs]
        await self._archive.save(self._monitor.verdicts)
        return api.Outcome(
            gpus=judged,
            forgotten=sorted(set(bdfs) - {verdict.bdf for verdict in judged}),
            not_saved=self._archive.trouble.value or "",
        )
