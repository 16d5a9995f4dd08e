"""Reports containers that stay outside their slice, and in strict mode stops their pods."""

import asyncio
import time
from collections import Counter
from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING

from amdcore import logs
from amdcore.cell import Cell
from amdcore.deadline import off_loop
from amdcore.errors import Failure
from amdcore.host import Host
from amdcore.kube import ApiError, Json
from amdcore.kube_node import KubeNode
from amdcore.model import Inventory
from amdgpu_plugin.enforcement import escapes
from amdgpu_plugin.enforcement.enforcer import Enforcer
from amdgpu_plugin.enforcement.escapes import OVER_LIMIT, UNHOOKED, Escape
from amdgpu_plugin.grants import MIB, Grant
from amdgpu_plugin.settings import PluginSettings

if TYPE_CHECKING:
    from prometheus_client import Metric

log = logs.get(__name__)
_REASONS = {UNHOOKED: "AMDGPUSliceUnhooked", OVER_LIMIT: "AMDGPUSliceOverLimit"}


class Watchdog:
    def __init__(
        self, host: Host, settings: PluginSettings, enforcer: Enforcer, node: KubeNode | None
    ) -> None:
        self._host, self._settings, self._enforcer, self._node = host, settings, enforcer, node
        self._since: dict[Escape, float] = {}
        self._lasting: list[Escape] = []
        self._announced: set[Escape] = set()
        self._stopped: set[str] = set()  # pod UIDs
        self._seen: Counter[str] = Counter()
        self._stops = 0

    async def run(self, grants: Cell[tuple[Grant, ...]], inventory: Cell[Inventory]) -> None:
        grace, margin = self._settings.watchdog_grace, self._settings.watchdog_margin * MIB
        while True:
            if not self._since:
                await grants.until(lambda found: any(g.sliced and g.pids for g in found))
            watched = [grant for grant in grants.value if grant.sliced and grant.pids]
            found = await off_loop(
                partial(escapes.find, self._host, watched, inventory.value, margin)
            )
            now, before = time.monotonic(), self._since
            self._since = {escape: before.get(escape, now) for escape in found}
            # Never on one reading, since the kernel's list of locks is not read atomically.
            await self._act([e for e in found if e in before and now - before[e] >= grace])
            await asyncio.sleep(min(max(grace / 4, 0.1), 2.5))

    async def _act(self, lasting: list[Escape]) -> None:
        for escape in lasting:
            if escape not in self._lasting:
                self._seen[escape.kind] += 1
                log.warning(_describe(escape), kind=escape.kind)
        self._lasting = lasting
        self._announced &= set(lasting)
        self._stopped &= {escape.pod_uid for escape in lasting}
        bare = frozenset((e.pod_uid, e.container) for e in lasting if e.kind == UNHOOKED)
        self._enforcer.unhooked.set(bare)
        trouble = None
        for escape in lasting:
            try:
                if self._node:
                    await self._tell(self._node, escape)
            except Failure as failure:  # a pod that cannot be deleted must not shield the others
                trouble = trouble or f"cannot act on a pod that is outside its slice: {failure}"
        log.standing("api", trouble)

    async def _tell(self, node: KubeNode, escape: Escape) -> None:
        capped = all((escape.pod_uid, bdf) in self._enforcer.capped.value for bdf in escape.bdfs)
        stop = self._settings.strict and not capped and escape.pod_uid not in self._stopped
        if escape in self._announced and not stop:
            return
        pod = await _reference(node, escape.grant, search=stop)
        message = _describe(escape) + ("; the kernel caps its pod's VRAM" if capped else "")
        if escape not in self._announced and await node.event(
            _REASONS[escape.kind], message, warning=True, about=pod
        ):
            self._announced.add(escape)
        if stop and pod:
            # The pod's own grace period could be hours. The UID spares a successor of its name.
            options = {"gracePeriodSeconds": 1, "preconditions": {"uid": escape.pod_uid}}
            path = f"/api/v1/namespaces/{pod['namespace']}/pods/{pod['name']}"
            try:
                await node.api.request("delete", path, options)
            except ApiError as error:
                if error.status not in (404, 409):
                    raise
            else:
                self._stops += 1
                log.warning("stopped a pod that was outside its slice", pod=escape.grant.holder)
                reason = f"Deleted in strict mode: {message}"
                await node.event("AMDGPUSliceStopped", reason, warning=True, about=pod)
        if stop:
            self._stopped.add(escape.pod_uid)

    def metrics(self) -> Iterator["Metric"]:
        from prometheus_client.core import CounterMetricFamily as Total
        from prometheus_client.core import GaugeMetricFamily as Gauge

        current = Gauge(
            "amdgpu_plugin_slice_escaped",
            "1 for a container that is outside its slice.",
            labels=["namespace", "pod", "container", "kind"],
        )
        for escape in self._lasting:
            pod = escape.grant.pod or escape.pod_uid
            current.add_metric([escape.grant.namespace, pod, escape.container, escape.kind], 1)
        seen = Total("amdgpu_plugin_slice_escapes", "Escapes from a slice.", labels=["kind"])
        for kind in _REASONS:
            seen.add_metric([kind], self._seen[kind])
        stops = Total("amdgpu_plugin_pods_stopped", "Pods deleted in strict mode.", self._stops)
        yield from (current, seen, stops)


def _describe(escape: Escape) -> str:
    return f"container {escape.container} of {escape.grant.holder} {escape.detail}"


async def _reference(node: KubeNode, grant: Grant, *, search: bool) -> Json | None:
    """The kubelet does not name a pod whose only slice is an init container's."""
    namespace, name = grant.namespace, grant.pod
    if not name and search:
        query = {"fieldSelector": f"spec.nodeName={node.name}"}
        for pod in (await node.api.request("list", "/api/v1/pods", query=query))["items"]:
            if pod["metadata"]["uid"] == grant.pod_uid:
                namespace, name = pod["metadata"]["namespace"], pod["metadata"]["name"]
    found = {"apiVersion": "v1", "kind": "Pod", "namespace": namespace, "name": name}
    return found | {"uid": grant.pod_uid} if name else None
