"""What the kubelet tells others about its pods: PodResources and its checkpoint file."""

import base64
import json
from collections.abc import Iterable
from typing import TYPE_CHECKING

import grpc

from amdcore.proto import podresources_pb2 as api
from amdcore.proto import podresources_pb2_grpc
from amdsim.kubelet.pods import Pod

if TYPE_CHECKING:
    from amdsim.kubelet.manager import Kubelet


def checkpoint(pods: Iterable[Pod]) -> bytes:
    entries = [
        {
            "PodUID": pod.uid,
            "ContainerName": container.name,
            "ResourceName": resource,
            "DeviceIDs": {"-1": container.ids[resource]},
            "AllocResp": base64.b64encode(response.SerializeToString()).decode(),
        }
        for pod in pods
        for container in pod.containers
        for resource, response in container.responses.items()
    ]
    data: dict[str, object] = {"PodDeviceEntries": entries or None, "RegisteredDevices": {}}
    return json.dumps({"Data": data, "Checksum": 0}).encode()


def _describe(pod: Pod) -> api.PodResources:
    """One entry per device, and nothing of init containers, though they do hold devices."""
    containers = [
        api.ContainerResources(
            name=container.name,
            devices=[
                api.ContainerDevices(resource_name=resource, device_ids=[id])
                for resource in list(container.responses)
                for id in reversed(container.ids[resource])
            ],
        )
        for container in pod.containers
        if container.kind != "init"
    ]
    return api.PodResources(name=pod.name, namespace=pod.namespace, containers=containers)


class PodResources(podresources_pb2_grpc.PodResourcesListerServicer):
    def __init__(self, kubelet: "Kubelet") -> None:
        self._kubelet = kubelet

    def List(self, request: object, context: object) -> api.ListPodResourcesResponse:
        self._kubelet.forget_ended_pods()
        pods = [pod for pod in list(self._kubelet.pods.values()) if pod.listed]
        return api.ListPodResourcesResponse(pod_resources=map(_describe, pods))

    def GetAllocatableResources(
        self, request: object, context: object
    ) -> api.AllocatableResourcesResponse:
        return api.AllocatableResourcesResponse(
            devices=[
                api.ContainerDevices(resource_name=resource, device_ids=[id])
                for resource, plugin in list(self._kubelet.plugins.items())
                for id in plugin.healthy
            ]
        )

    def Get(
        self, request: api.GetPodResourcesRequest, context: grpc.ServicerContext
    ) -> api.GetPodResourcesResponse:
        pod = self._kubelet.pods.get(f"{request.pod_namespace}/{request.pod_name}")
        if pod is None:
            context.abort(grpc.StatusCode.UNKNOWN, f"pod {request.pod_name} not found")
        return api.GetPodResourcesResponse(pod_resources=_describe(pod))
