"""Asks the API server to evict pods, so that disruption budgets have their say."""

import asyncio
from collections.abc import Iterable

from amdcore import logs
from amdcore.errors import Failure
from amdcore.kube import Api, ApiError
from amdcore.proto.grants_pb2 import Grant

log = logs.get(__name__)
_Pod = tuple[str, str, str]  # namespace, name, UID


class Evictor:
    """For one run. An eviction that was accepted is not repeated."""

    def __init__(self, api: Api | None, pause: float) -> None:
        self._api, self._pause = api, pause
        self._accepted: set[_Pod] = set()
        self._refused: dict[_Pod, tuple[float, str]] = {}  # the next try, and the cause

    async def evict(self, grants: Iterable[Grant], now: float) -> str:
        """Returns why a pod stays, if one does."""
        pods = {(g.namespace, g.pod, g.pod_uid) for g in grants if g.pod} - self._accepted
        if self._api is None:
            return "there is no API server to evict through" if pods else ""
        due = [p for p in pods if p not in self._refused or now >= self._refused[p][0]]
        await asyncio.gather(*(self._evict(self._api, pod, now) for pod in due))
        return next((self._refused[pod][1] for pod in sorted(pods - self._accepted)), "")

    async def _evict(self, api: Api, pod: _Pod, now: float) -> None:
        namespace, name, uid = pod
        body = {
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"name": name, "namespace": namespace},
            # A successor of the same name may run elsewhere by now.
            "deleteOptions": {"preconditions": {"uid": uid}} if uid else {},
        }
        try:
            await api.request(
                "create", f"/api/v1/namespaces/{namespace}/pods/{name}/eviction", body
            )
            log.info("evicted a pod", pod=f"{namespace}/{name}")
        except Failure as failure:
            code = failure.status if isinstance(failure, ApiError) else 0
            if code != 404:
                cause = "its disruption budget forbids it for now" if code == 429 else failure
                self._refused[pod] = (
                    now + self._pause,
                    f"{namespace}/{name} is not evicted: {cause}",
                )
                return
        self._accepted.add(pod)
