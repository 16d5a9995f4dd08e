"""Asks AMD's exporter, where one runs, what it thinks of each GPU."""

import asyncio
from collections.abc import Iterable
from pathlib import Path

import grpc
from google.protobuf.empty_pb2 import Empty

from amdcore import exporter, logs, sockets
from amdcore.cell import Cell
from amdcore.model import Inventory
from amdcore.proto import metricssvc_pb2, metricssvc_pb2_grpc
from amdgpu_health.findings import Finding

log = logs.get(__name__)
_TIMEOUT = 5.0


def by_gpu(
    states: Iterable[metricssvc_pb2.GPUState], inventory: Inventory
) -> dict[str, Finding | None]:
    """One unhealthy partition makes its GPU so. A GPU that is not listed is unknown."""
    owners = {device.id: device.bdf for device in inventory.devices}
    owners |= {gpu.bdf: gpu.bdf for gpu in inventory.gpus}
    found: dict[str, Finding | None] = {}
    for state in states:
        address, health = state.Device.lower(), state.Health.lower()
        bdf = owners.get(address) or owners.get(f"{address[:-1]}0")
        if bdf and health == "unhealthy":
            found[bdf] = Finding("AMD's metrics exporter reports it unhealthy")
        elif bdf and health == "healthy":
            found.setdefault(bdf, None)
    return found


class SecondOpinion:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._ours: object = None  # the identity of a socket that proved to be metricssvc's
        self.states: Cell[tuple[metricssvc_pb2.GPUState, ...]] = Cell(())  # none while it is away

    async def run(self, interval: float) -> None:
        while True:
            was_there = bool(self.states.value)
            self.states.set(await self._ask())
            if was_there != bool(self.states.value):
                gone = "AMD's exporter is silent; its last verdicts stand"
                log.info(gone if was_there else "following AMD's exporter")
            await asyncio.sleep(interval)

    async def _ask(self) -> tuple[metricssvc_pb2.GPUState, ...]:
        identity = sockets.identity(self._path)
        if identity in (None, self._ours):
            return ()
        try:
            async with sockets.connect(self._path) as channel:
                stub = metricssvc_pb2_grpc.MetricsServiceStub(channel)
                call = stub.List(Empty(), timeout=_TIMEOUT)
                answer = await call
                trailers = await call.trailing_metadata()
        except (grpc.aio.AioRpcError, OSError) as error:
            log.debug("no answer from the exporter's socket", error=error)
            return ()
        if exporter.OWN_ANSWER in list(trailers):
            if sockets.identity(self._path) == identity:
                self._ours = identity
            return ()
        # A message that could not be parsed arrives as None.
        return tuple(sorted(answer.GPUState, key=lambda state: state.ID)) if answer else ()
