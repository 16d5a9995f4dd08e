"""metricssvc.MetricsService, with the exporter's answers and errors."""

from collections.abc import Callable
from typing import Any

import grpc

from amdcore import exporter, sockets
from amdcore.cell import Cell
from amdcore.host import Host
from amdcore.proto import metricssvc_pb2 as api
from amdcore.proto import metricssvc_pb2_grpc, verdicts_pb2, verdicts_pb2_grpc
from amdgpu_metricssvc.view import View

NAME = "metricssvc.MetricsService"
_UNKNOWN = grpc.StatusCode.UNKNOWN
_ID_LIMIT = 1024
_TIMEOUT = 10.0


class MetricsServicer(metricssvc_pb2_grpc.MetricsServiceServicer):
    def __init__(self, host: Host, view: Cell[View], debug: Callable[[], bool]) -> None:
        self._host, self._view, self._debug = host, view, debug

    def add_to(self, server: grpc.aio.Server) -> None:
        metricssvc_pb2_grpc.add_MetricsServiceServicer_to_server(self, server)

    async def List(self, request: object, context: Any) -> api.GPUStateResponse:
        context.set_trailing_metadata((exporter.OWN_ANSWER,))
        states = self._view.value.states
        if not states.GPUState:
            await context.abort(_UNKNOWN, "health status not available")
        return states

    async def GetGPUState(self, request: api.GPUGetRequest, context: Any) -> api.GPUStateResponse:
        if len(request.ID) > _ID_LIMIT:
            await context.abort(grpc.StatusCode.INVALID_ARGUMENT, f"more than {_ID_LIMIT} ids")
        known = {state.ID: state for state in (await self.List(request, context)).GPUState}
        return api.GPUStateResponse(GPUState=[known[id] for id in request.ID if id in known])

    async def SetError(self, request: api.GPUErrorRequest, context: Any) -> api.GPUErrorResponse:
        if not self._debug():
            await context.abort(_UNKNOWN, "invalid function error")
        if len(request.Fields) != len(request.Counts):
            await context.abort(_UNKNOWN, "Fields and Counts differ in length")
        pairs = zip(map(exporter.ecc_block, request.Fields), request.Counts, strict=True)
        counts = {block: count for block, count in pairs if block}
        # Like the exporter, it echoes an id or a field that means nothing.
        bdf = next((e.bdf for e in self._view.value.entries if e.id == request.ID), None)
        if bdf and counts:
            try:
                async with sockets.connect(self._host.socket("health")) as channel:
                    await verdicts_pb2_grpc.HealthServiceStub(channel).InjectErrors(
                        verdicts_pb2.InjectErrorsRequest(bdf=bdf, counts=counts), timeout=_TIMEOUT
                    )
            except (grpc.aio.AioRpcError, OSError):
                await context.abort(grpc.StatusCode.UNAVAILABLE, "amdgpu-health does not answer")
        return api.GPUErrorResponse(ID=request.ID, Fields=request.Fields)
