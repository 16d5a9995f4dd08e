"""Puts one node's partitioner together, for the service or for a program that embeds it."""

import asyncio
import os
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager

import grpc

from amdcore import holds, service, sockets
from amdcore.cell import Cell
from amdcore.errors import Failure
from amdcore.host import Host
from amdcore.kube import Api
from amdcore.kube_node import KubeNode
from amdcore.proto import holds_pb2_grpc
from amdgpu_partitioner import library, publisher
from amdgpu_partitioner.parts import Parts
from amdgpu_partitioner.reconciler import Reconciler
from amdgpu_partitioner.servicer import Servicer
from amdgpu_partitioner.settings import PartitionerSettings


class Partitioner:
    def __init__(
        self,
        settings: PartitionerSettings,
        api: Api | None = None,
        clock: Callable[[], float] = holds.now,
    ) -> None:
        """`clock` times every wait of a request. Leases go by the real one."""
        node = KubeNode(api, settings.node_name, publisher.COMPONENT) if api else None
        self.parts = Parts(settings, node, clock)
        self.status = self.parts.journal.status
        self._path = library.location(self.parts.host, settings.profiles)
        self._library = Cell(library.load(self._path))
        self._publisher = node and publisher.Publisher(node, settings, self.status)
        send = self._publisher.send if self._publisher else lambda _: None
        self.reconciler = Reconciler(self.parts, self._library, send)
        self.servicer = Servicer(self.parts, self.reconciler, self._library)

    def add_to(self, server: grpc.aio.Server) -> None:
        holds_pb2_grpc.add_PartitionerServiceServicer_to_server(self.servicer, server)

    async def run(self) -> None:
        parts = self.parts
        async with asyncio.TaskGroup() as tasks:
            for part in (parts.follower, parts.grants, parts.leases, self.reconciler):
                tasks.create_task(part.run())
            if self._path:
                tasks.create_task(library.follow(self._path, self._library))
            if parts.node and self._publisher:
                tasks.create_task(parts.node.follow())
                tasks.create_task(self._publisher.run())


@asynccontextmanager
async def embedded(
    settings: PartitionerSettings, api: Api | None = None, clock: Callable[[], float] = holds.now
) -> AsyncIterator[Partitioner]:
    """Takes the service's place on the node: its lock and its socket. The caller awaits `run`."""
    host = Host(settings.host_root)
    async with AsyncExitStack() as stack:
        stack.callback(os.close, service.claim(host, "partitioner"))
        try:
            partitioner = Partitioner(settings, api, clock)
            listener = sockets.Listener(host.socket("partitioner"), partitioner.add_to)
            await listener.start()
        except OSError as error:
            raise Failure(f"cannot use {host.run_dir}: {error.strerror or error}") from None
        stack.push_async_callback(listener.stop, 0.2)  # time for the last holds to be sent
        yield partitioner
