"""Pods, and how the kubelet's device manager admits one."""

import random
import uuid
from collections.abc import Mapping
from dataclasses import dataclass, field

import grpc

from amdcore.errors import Failure
from amdcore.proto import deviceplugin_pb2 as api
from amdsim.kubelet.connection import Connection

_DEADLINE = 60.0  # the real kubelet has none, and would stall for good


class Rejected(Failure):
    """What Kubernetes reports as UnexpectedAdmissionError."""


@dataclass
class Container:
    name: str
    requests: Mapping[str, int]
    kind: str = "app"  # or init, or sidecar
    # Set it to choose ids in place of the kubelet; admission fills in the rest.
    ids: dict[str, list[str]] = field(default_factory=dict)
    responses: dict[str, api.ContainerAllocateResponse] = field(default_factory=dict)

    @property
    def device_nodes(self) -> list[str]:
        return [spec.host_path for response in self.responses.values() for spec in response.devices]

    @property
    def env(self) -> dict[str, str]:
        return {k: v for response in self.responses.values() for k, v in response.envs.items()}


@dataclass
class Pod:
    name: str
    containers: list[Container]  # init containers and sidecars first
    namespace: str = "default"
    uid: str = field(default_factory=lambda: str(uuid.uuid4()))
    listed: bool = True  # by PodResources

    @property
    def main(self) -> Container:
        return self.containers[-1]

    def holds(self, resource: str) -> set[str]:
        return {id for container in self.containers for id in container.ids.get(resource, ())}


class Admission:
    """Of one pod. An init container's devices are used again by the containers after it."""

    def __init__(self, shuffler: random.Random) -> None:
        self._shuffler = shuffler
        self._reusable: dict[str, set[str]] = {}

    def allocate(
        self, container: Container, resource: str, plugin: Connection, taken: set[str]
    ) -> None:
        reusable = self._reusable.setdefault(resource, set())
        try:
            ids = container.ids.get(resource) or self._choose(
                plugin, resource, container.requests[resource], reusable, taken
            )
            request = api.ContainerAllocateRequest(devices_ids=self._shuffled(set(ids)))
            answer = plugin.stub.Allocate(
                api.AllocateRequest(container_requests=[request]), timeout=_DEADLINE
            )
        except grpc.RpcError as error:
            raise Rejected(f"Allocate failed: {error.details()}") from None
        if not answer.container_responses:
            raise Rejected("Allocate returned no container response")
        container.ids[resource] = sorted(ids)
        container.responses[resource] = answer.container_responses[0]
        (reusable.update if container.kind == "init" else reusable.difference_update)(ids)

    def _choose(
        self, plugin: Connection, resource: str, size: int, reusable: set[str], taken: set[str]
    ) -> list[str]:
        chosen, free = sorted(reusable)[:size], set(plugin.healthy) - taken
        if len(chosen) + len(free) < size:
            raise Rejected(
                f"requested {size} of {resource}, but {len(chosen) + len(free)} are available"
            )
        if len(chosen) < size and plugin.options.get_preferred_allocation_available:
            request = api.ContainerPreferredAllocationRequest(
                available_deviceIDs=self._shuffled(free | set(chosen)),
                must_include_deviceIDs=chosen,
                allocation_size=size,
            )
            answer = plugin.stub.GetPreferredAllocation(
                api.PreferredAllocationRequest(container_requests=[request]), timeout=_DEADLINE
            )
            chosen += sorted(
                {id for r in answer.container_responses[:1] for id in r.deviceIDs} & free
            )
        return (chosen + self._shuffled(free - set(chosen)))[:size]

    def _shuffled(self, ids: set[str]) -> list[str]:
        return self._shuffler.sample(sorted(ids), len(ids))
