"""The DevicePlugin service of one resource: translation to and from the kubelet's messages."""

from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from typing import TYPE_CHECKING, Any

import grpc

from amdcore import logs, tracing
from amdcore.cell import Cell, changes
from amdcore.errors import Failure
from amdcore.proto import deviceplugin_pb2 as api
from amdcore.proto import deviceplugin_pb2_grpc
from amdgpu_plugin.advertiser import Advertiser

if TYPE_CHECKING:
    from amdgpu_plugin.access import Access
    from amdgpu_plugin.allocator import Allocator

log = logs.get(__name__)
Context = grpc.aio.ServicerContext[Any, Any]
Listed = tuple[tuple[str, bool, int | None], ...]  # id, healthy, NUMA node


class Servicer(deviceplugin_pb2_grpc.DevicePluginServicer):
    def __init__(
        self,
        resource: str,
        advertiser: Advertiser,
        allocator: Callable[[], "Allocator"],
        resend: Cell[int],
        prepare: Callable[[str, Sequence[str]], Awaitable[None]] | None,
    ) -> None:
        """With `prepare`, each container of the resource waits for it before it starts."""
        self.resource, self._prepare = resource, prepare
        self._advertiser, self._allocator, self._resend = advertiser, allocator, resend
        self.options = api.DevicePluginOptions(
            get_preferred_allocation_available=True, pre_start_required=prepare is not None
        )
        self.streams = Cell(0)
        self.sent: Cell[Listed | None] = Cell(None)  # None while nobody listens

    def listed(self) -> Listed:
        withdrawn = self._advertiser.withdrawn.value
        offers = self._advertiser.catalog.value.resources.get(self.resource, {})
        return tuple(
            (id, (self.resource, id) not in withdrawn, o.gpu.numa_node) for id, o in offers.items()
        )

    async def GetDevicePluginOptions(
        self, request: api.Empty, context: Context
    ) -> api.DevicePluginOptions:
        return self.options

    async def ListAndWatch(
        self, request: api.Empty, context: Context
    ) -> AsyncIterator[api.ListAndWatchResponse]:
        self.streams.set(self.streams.value + 1)
        try:
            last = None
            with changes(
                self._advertiser.catalog, self._advertiser.withdrawn, self._resend
            ) as changed:
                while True:
                    changed.clear()
                    if (current := (self.listed(), self._resend.value)) != last:
                        yield api.ListAndWatchResponse(
                            devices=[_device(*entry) for entry in current[0]]
                        )
                        last = current
                        self.sent.set(current[0])
                    await changed.wait()
        finally:
            self.streams.set(self.streams.value - 1)
            if not self.streams.value:
                self.sent.set(None)

    async def GetPreferredAllocation(
        self, request: api.PreferredAllocationRequest, context: Context
    ) -> api.PreferredAllocationResponse:
        response = api.PreferredAllocationResponse()
        for wish in request.container_requests:
            available, required = list(wish.available_deviceIDs), list(wish.must_include_deviceIDs)
            with tracing.span(
                "GetPreferredAllocation", resource=self.resource, size=wish.allocation_size
            ):
                try:
                    ids = self._allocator().prefer(
                        self.resource, available, required, wish.allocation_size
                    )
                except Exception:
                    # An error here would reject the pod; the kubelet tops up a short answer.
                    log.exception("cannot compute a preference", resource=self.resource)
                    ids = required
            response.container_responses.add(deviceIDs=ids)
        return response

    async def Allocate(
        self, request: api.AllocateRequest, context: Context
    ) -> api.AllocateResponse:
        containers = [list(container.devices_ids) for container in request.container_requests]
        try:
            with tracing.span(
                "Allocate", resource=self.resource, devices=sum(map(len, containers))
            ):
                granted = await self._allocator().allocate(self.resource, containers)
        except Failure as refusal:
            await context.abort(grpc.StatusCode.FAILED_PRECONDITION, str(refusal))
        return api.AllocateResponse(container_responses=map(_response, granted))

    async def PreStartContainer(
        self, request: api.PreStartContainerRequest, context: Context
    ) -> api.PreStartContainerResponse:
        try:
            if self._prepare:
                with tracing.span("PreStartContainer", resource=self.resource):
                    await self._prepare(self.resource, request.devices_ids)
        except Failure as failure:
            log.warning("a container cannot start", resource=self.resource, reason=failure)
            await context.abort(grpc.StatusCode.FAILED_PRECONDITION, str(failure))
        return api.PreStartContainerResponse()


def _device(id: str, healthy: bool, numa_node: int | None) -> api.Device:
    topology = None if numa_node is None else api.TopologyInfo(nodes=[api.NUMANode(ID=numa_node)])
    return api.Device(ID=id, health="Healthy" if healthy else "Unhealthy", topology=topology)


def _response(access: "Access") -> api.ContainerAllocateResponse:
    return api.ContainerAllocateResponse(
        devices=[
            api.DeviceSpec(container_path=p, host_path=p, permissions="rw")
            for p in access.device_nodes
        ],
        cdi_devices=[api.CDIDevice(name=name) for name in access.cdi_names],
        envs=access.env,
        mounts=[
            api.Mount(container_path=m.container_path, host_path=m.host_path, read_only=m.read_only)
            for m in access.mounts
        ],
    )
