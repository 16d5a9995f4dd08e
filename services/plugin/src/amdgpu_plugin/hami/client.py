"""HAMi mode's requests to the API server, each under a deadline, and the node lock."""

import asyncio
import time
from collections.abc import Mapping

from amdcore import logs
from amdcore.errors import Failure
from amdcore.kube import ApiError, Json
from amdcore.kube_node import KubeNode
from amdgpu_plugin.hami import arrivals, notation
from amdgpu_plugin.hami.arrivals import Arrival, Name

log = logs.get(__name__)
_FIRST_RETRY = 0.05
_RELEASE_TRIES = 5
_SWEEP = 2.0


class Client:
    """For one task, which may take `patience` seconds in all."""

    def __init__(self, node: KubeNode, patience: float) -> None:
        self._node, self._deadline = node, time.monotonic() + patience

    async def _ask(self, verb: str, path: str, body: object = None, **query: str) -> Json:
        """Tries again while the server is away, since an error costs the pod its life."""
        pause = _FIRST_RETRY
        while True:
            timeout = max(self._deadline - time.monotonic(), _FIRST_RETRY)
            try:
                return await self._node.api.request(verb, path, body, query=query, timeout=timeout)
            except ApiError as error:
                passing = error.status in (0, 429) or error.status >= 500
                if not passing or time.monotonic() + pause >= self._deadline:
                    raise
            await asyncio.sleep(pause)
            pause = min(pause * 2, 1.0)

    async def node(self) -> Json:
        metadata: Json = (await self._ask("get", self._node.path))["metadata"]
        return metadata

    async def pods(self, *, quick: bool = False) -> list[Json]:
        """The node's. `quick` gives only the pending ones, from the server's cache."""
        query = {"fieldSelector": f"spec.nodeName={self._node.name}"}
        if quick:
            query["fieldSelector"] += ",status.phase=Pending"
            query["resourceVersion"] = "0"
        return list((await self._ask("list", "/api/v1/pods", None, **query))["items"] or ())

    async def pod(self, name: Name) -> Json | None:
        try:
            return await self._ask("get", _path(name))
        except ApiError as error:
            if error.status == 404:
                return None
            raise

    async def annotate(self, arrival: Arrival, annotations: Mapping[str, str]) -> None:
        if any(arrival.annotations.get(key) != value for key, value in annotations.items()):
            patch = {"metadata": {"uid": arrival.uid, "annotations": annotations}}
            await self._ask("patch", _path(arrival.name), patch)

    async def release(self, owner: Name) -> None:
        """Removes the lock if it is that pod's or nobody's. `sweep` makes up for a failure."""
        try:
            for _ in range(_RELEASE_TRIES):
                node = await self.node()
                held = lock(node)
                if held is None or notation.lock_owner(held) not in (None, owner):
                    return
                if await self.unlock(node):
                    return
        except Failure as failure:
            log.warning("cannot release HAMi's node lock yet", reason=failure)

    async def unlock(self, node: Json) -> bool:
        """False when the node has changed since it was read, and so perhaps its lock."""
        patch = {"resourceVersion": node["resourceVersion"], "annotations": {notation.LOCK: None}}
        try:
            await self._ask("patch", self._node.path, {"metadata": patch})
        except ApiError as error:
            if error.status == 409:
                return False
            raise
        return True


def lock(node: Json | None) -> str | None:
    found: str | None = ((node or {}).get("annotations") or {}).get(notation.LOCK)
    return found


async def sweep(node: KubeNode) -> None:
    """Releases a lock that a crash, an outage or the kubelet's own rejection left behind."""
    while True:
        await node.metadata.until(lambda metadata: notation.lock_owner(lock(metadata)))
        await asyncio.sleep(_SWEEP)
        if not lock(node.metadata.value):
            continue
        client = Client(node, _SWEEP)
        try:
            metadata = await client.node()
            owner = notation.lock_owner(lock(metadata))
            done = owner and _is_done(await client.pod(owner), node.name)
            if done and await client.unlock(metadata):
                log.info("released a leftover node lock", lock=lock(metadata))
            log.standing("sweep", None)
        except Failure as failure:
            log.standing("sweep", f"cannot check HAMi's node lock: {failure}")


def _is_done(pod: Json | None, node: str) -> bool:
    if pod is None:
        return True
    annotations = pod["metadata"].get("annotations") or {}
    # Every vendor's plugin uses this lock, and a pod that is not bound yet is being bound.
    ours = annotations.keys() & {notation.ALLOCATED, notation.TO_ALLOCATE}
    if not ours or pod["spec"].get("nodeName") != node:
        return False
    return arrivals.has_ended(pod) or annotations.get(notation.PHASE) in ("success", "failed")


def _path(name: Name) -> str:
    return f"/api/v1/namespaces/{name[0]}/pods/{name[1]}"
