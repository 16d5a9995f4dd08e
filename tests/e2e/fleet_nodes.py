"""Many simulated nodes on the local cluster's API server. It runs in that cluster's network.

fleet_nodes.py partitioners KUBECONFIG ROOTS PROFILES   a real partitioner on each of the roots
fleet_nodes.py summaries KUBECONFIG COUNT               nodes as kubelet and plugin leave them
fleet_nodes.py remove KUBECONFIG
"""

import asyncio
import json
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack
from pathlib import Path

from amdcore import settings, summary
from amdcore.deadline import off_loop
from amdcore.kube import Api
from amdgpu_partitioner import status
from amdgpu_partitioner.partitioner import embedded
from amdgpu_partitioner.settings import PartitionerSettings

NODES, LEASES = "/api/v1/nodes", "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases"
SELECTOR = "simulated=true"


def create(api, name, annotations=None, images=()):
    resources = {"amd.com/gpu": "8"}
    node = {
        "metadata": {"name": name, "labels": {"simulated": "true"}, "annotations": annotations},
        "spec": {"taints": [{"key": "simulated", "effect": "NoSchedule"}]},
        "status": {
            "capacity": resources,
            "allocatable": resources,
            "conditions": [{"type": "Ready", "status": "True"}],
            "images": images,
        },
    }
    api.call("create", NODES, node, timeout=60)


def summaries(api, count):
    gpus = tuple(
        summary.GpuSummary(f"0000:{n}5:00.0", "AMD Instinct MI300X", "SPX/NPS1", "healthy")
        for n in range(8)
    )
    stated = summary.Summary(gpus, (summary.ResourceSummary("amd.com/gpu", 8, 8, 3, 5),))
    annotations = {summary.ANNOTATION: summary.encode(stated)}
    # A kubelet lists up to 50 images, which are most of a Node's size.
    images = [
        {"names": [f"images.example/app-{n}@sha256:{n:064x}", f"images.example/app-{n}:1"]}
        for n in range(50)
    ]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: create(api, f"gpu-{n:04}", annotations, images), range(int(count))))


def remove(api):
    for path in (NODES, LEASES):
        api.call("delete", path, query={"labelSelector": SELECTOR}, timeout=300)


def report(api):
    """Prints how each node stands after every change, in the API server's order."""
    for event in api.events(NODES, {"labelSelector": SELECTOR}):
        metadata = event["object"]["metadata"]
        annotations = metadata.get("annotations", {})
        if profile := metadata["labels"].get(status.PROFILE_LABEL):
            request = annotations[status.REQUEST_ANNOTATION]
            answer = status.answer(annotations, profile, request)
            state = answer.state if answer else "asked"
            print(json.dumps([metadata["name"], request, state]), flush=True)


def lease(name):
    metadata = {"name": name, "labels": {"simulated": "true"}}
    return {
        "metadata": metadata,
        "spec": {"renewTime": time.strftime("%FT%T.000000Z", time.gmtime())},
    }


async def heartbeat(api, name):
    """Without it, the node controller would soon call the node not ready."""
    while True:
        await asyncio.sleep(10)
        await api.request("patch", f"{LEASES}/{name}", lease(name), timeout=60)


async def serve(api, roots, profiles):
    async with AsyncExitStack() as stack, asyncio.TaskGroup() as tasks:
        for root in sorted(Path(roots).iterdir()):
            # First, since the controller remembers when an earlier node of this name fell silent.
            api.call("create", LEASES, lease(root.name), timeout=60)
            create(api, root.name)
            flags = [f"--host-root={root}", f"--node-name={root.name}", f"--profiles={profiles}"]
            chosen = settings.load(PartitionerSettings, flags, {})
            tasks.create_task((await stack.enter_async_context(embedded(chosen, api))).run())
            tasks.create_task(heartbeat(api, root.name))
        print("[]", flush=True)
        while True:
            await off_loop(lambda: report(api))


if __name__ == "__main__":
    verb, kubeconfig, *rest = sys.argv[1:]
    verbs = {
        "partitioners": lambda *given: asyncio.run(serve(*given)),
        "summaries": summaries,
        "remove": remove,
    }
    verbs[verb](Api(kubeconfig), *rest)
