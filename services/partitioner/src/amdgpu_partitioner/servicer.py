"""The partitioner's socket: the holds for the other services, and the verbs of amdgpuctl."""

import asyncio
import os
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Any, TypeAlias

import grpc

from amdcore.cell import Cell
from amdcore.errors import Failure
from amdcore.proto import holds_pb2 as api
from amdcore.proto import holds_pb2_grpc
from amdgpu_partitioner import requests, status
from amdgpu_partitioner.parts import Parts
from amdgpu_partitioner.preview import preview
from amdgpu_partitioner.profiles import Library
from amdgpu_partitioner.reconciler import Reconciler

Context: TypeAlias = "grpc.aio.ServicerContext[Any, Any]"
_PLUGIN_PATIENCE = 2.0


class Servicer(holds_pb2_grpc.PartitionerServiceServicer):
    def __init__(self, parts: Parts, reconciler: Reconciler, library: Cell[Library]) -> None:
        self._parts, self._reconciler, self._library = parts, reconciler, library

    async def WatchHolds(
        self, request: object, context: object
    ) -> AsyncIterator[api.WatchHoldsResponse]:
        async for stated in self._parts.leases.stated.watch():
            yield api.WatchHoldsResponse(holds=stated)

    async def GetPartitionState(
        self, request: object, context: object
    ) -> api.GetPartitionStateResponse:
        found = self._library.value
        return api.GetPartitionStateResponse(
            status=self._parts.journal.status.value,
            profiles=found.content or b"",
            profiles_source=found.source,
            profiles_error=found.broken.message if found.broken else "",
        )

    async def PlanPartition(
        self, request: api.PlanPartitionRequest, context: object
    ) -> api.PlanPartitionResponse:
        parts, profile = self._parts, requests.resolve(request.request, self._library.value)
        if isinstance(profile, status.Refusal):
            return api.PlanPartitionResponse(refusal=profile.message)
        if parts.plugin().expected:
            with suppress(TimeoutError):  # either service may have only just started
                async with asyncio.timeout(_PLUGIN_PATIENCE):
                    await parts.grants.live.until(bool)
        inventory = await parts.follower.refresh()
        plan = await parts.validator.plan(profile, inventory, parts.journal.record)
        answer = preview(parts.host, plan, parts.plugin())
        answer.evicts = parts.settings.partition_evict and parts.node is not None
        return answer

    async def ApplyPartition(
        self, request: api.ApplyPartitionRequest, context: Context
    ) -> AsyncIterator[api.ApplyPartitionResponse]:
        asked = request.request
        asked.source, asked.id = status.LOCAL, os.urandom(8).hex()
        try:
            await self._reconciler.submit(asked)
        except Failure as failure:
            await context.abort(grpc.StatusCode.FAILED_PRECONDITION, str(failure))
        async for current in self._parts.journal.status.watch():
            if current is None or current.request != asked.id:
                await context.abort(grpc.StatusCode.ABORTED, "another request replaced this one")
            yield api.ApplyPartitionResponse(status=current)
            if current.state != status.IN_PROGRESS:
                return

    async def ForgetMissingGpus(
        self, request: object, context: object
    ) -> api.ForgetMissingGpusResponse:
        return api.ForgetMissingGpusResponse(bdfs=await self._reconciler.forget_missing())
