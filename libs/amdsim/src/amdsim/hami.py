"""What HAMi's scheduler writes when it binds a pod. The caller chooses the allocation."""

import json
import time
from collections.abc import Mapping
from typing import Any

from amdsim.apiserver import ApiServer
from amdsim.kubelet import Pod

Json = dict[str, Any]
REGISTER, LOCK = "hami.io/node-amd-register", "hami.io/mutex.lock"
ALLOCATED, TO_ALLOCATE = "hami.io/amd-devices-allocated", "hami.io/amd-devices-to-allocate"
PHASE, CUS = "hami.io/bind-phase", "hami.io/amd-cu-allocated"


def annotations(node: str, allocation: str) -> dict[str, str]:
    now = str(int(time.time()))
    return {
        "hami.io/vgpu-node": node,
        "hami.io/vgpu-time": now,
        "hami.io/bind-time": now,
        PHASE: "allocating",
        ALLOCATED: allocation,
        TO_ALLOCATE: allocation,
    }


def lock(pod: Pod) -> str:
    return f"{time.strftime('%FT%TZ', time.gmtime())},{pod.namespace},{pod.name}"


def manifest(pod: Pod, node: str, annotated: Mapping[str, str]) -> Json:
    spec: Json = {"nodeName": node, "initContainers": [], "containers": []}
    for container in pod.containers:
        limits = {name: str(count) for name, count in container.requests.items()}
        described: Json = {"name": container.name, "image": "app", "resources": {"limits": limits}}
        if container.kind == "sidecar":
            described["restartPolicy"] = "Always"
        spec["containers" if container.kind == "app" else "initContainers"].append(described)
    metadata: Json = {"namespace": pod.namespace, "name": pod.name, "uid": pod.uid}
    metadata["annotations"] = dict(annotated)
    return {"metadata": metadata, "spec": spec, "status": {"phase": "Pending"}}


def bind(api: ApiServer, pod: Pod, allocation: str | None, *, locked: bool = True) -> Pod:
    """Without an allocation, it is a pod of another scheduler."""
    annotated = {} if allocation is None else annotations(api.node_name, allocation)
    if annotated and locked:
        api.objects.patch(api.node_key, {"metadata": {"annotations": {LOCK: lock(pod)}}})
    api.objects.create("pods", pod.namespace, manifest(pod, api.node_name, annotated))
    return pod


def registered(api: ApiServer) -> list[Json]:
    return list(json.loads(api.annotations().get(REGISTER, "[]")))
