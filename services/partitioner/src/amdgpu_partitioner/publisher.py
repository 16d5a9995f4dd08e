"""Tells the API server how a request stands: events, the state label and the status annotation."""

import json
import time
from collections.abc import Mapping
from dataclasses import dataclass

from amdcore import logs
from amdcore.cell import Cell, changes, wait_for_event
from amdcore.errors import Failure
from amdcore.kube import ApiError, Json
from amdcore.kube_node import KubeNode
from amdcore.proto.holds_pb2 import PartitionStatus
from amdgpu_partitioner import planning, requests, status
from amdgpu_partitioner.planning import Plan, Target
from amdgpu_partitioner.settings import PartitionerSettings

log = logs.get(__name__)
COMPONENT = "amd-device-config-manager"
_FINAL = {
    status.SUCCESS: "Success",
    status.FAILURE: "Failure",
    status.IN_PROGRESS: "Partition failed, retrying.",
}
_FIRST_RETRY, _LAST_RETRY, _QUEUE_LIMIT = 0.25, 15.0, 20


@dataclass(frozen=True, eq=False)
class Event:
    reason: str
    message: str


def event(about: PartitionStatus, plan: Plan | None, by_gpu: Mapping[str, str]) -> Event:
    """With the JSON message of AMD's config manager."""

    def entry(target: Target) -> Json:
        lacks = "" if target.skipped else planning.shortfall(target.gpu, target.compute)
        fine = not (target.differs or lacks or target.gpu.bdf in by_gpu)
        plain = f"skipped: {target.skipped}" if target.skipped else f"in {target.wanted}"
        return {
            "GpuID": target.index,
            "PartitionType": f"{target.compute}-{target.memory}",
            "Status": "Success" if fine else "Failure",
            "Message": plain if fine else by_gpu.get(target.gpu.bdf) or lacks or "not changed",
        }

    message = {
        "SelectedProfile": about.profile,
        "FinalStatus": _FINAL[about.state],
        "Reason": about.message,
        "GPUStatus": plan and [entry(target) for target in plan.targets if target.compute],
    }
    return Event(about.reason, json.dumps(message))


class Publisher:
    def __init__(
        self, node: KubeNode, settings: PartitionerSettings, state: Cell[PartitionStatus | None]
    ) -> None:
        self._node, self._settings, self._status = node, settings, state
        self._queue: Cell[tuple[Event, ...]] = Cell(())
        self._patched: tuple[Json, Json | None, float] = ({}, None, 0.0)

    def send(self, new: Event) -> None:
        self._queue.set((*self._queue.value, new)[-_QUEUE_LIMIT:])

    async def run(self) -> None:
        delay = _FIRST_RETRY
        with changes(self._queue, self._status, self._node.metadata) as changed:
            while True:
                # Taken first, so that no state is shown before the event that explains it.
                current = self._status.value
                posted = await self._post_events()
                if await self._patch(current) and posted:
                    delay = _FIRST_RETRY
                    await wait_for_event(changed, _LAST_RETRY)
                else:
                    await wait_for_event(changed, delay := min(delay * 2, _LAST_RETRY))

    async def _patch(self, current: PartitionStatus | None) -> bool:
        """The label and the annotation go in one write, so they never disagree."""
        shown = self._node.metadata.value
        if current is None or shown is None:
            return True
        if asked := requests.asked(shown["labels"], shown["annotations"], self._settings):
            if (asked.source, asked.profile, asked.id) != (
                current.source,
                current.profile,
                current.request,
            ):
                return True  # about to be replaced, and would read as the new request's answer
        elif current.source == status.LABEL and status.STATE_LABEL not in shown["labels"]:
            return True  # someone has tidied the node up
        wanted = {
            "labels": {status.STATE_LABEL: current.state},
            "annotations": {status.STATUS_ANNOTATION: status.annotation(current)},
        }
        last, seen, moment = self._patched
        if seen is shown and time.monotonic() - moment < _LAST_RETRY:
            if last == wanted:  # the watch has yet to show our own write
                return True
        elif all(entries.items() <= shown[part].items() for part, entries in wanted.items()):
            return True
        try:
            await self._node.api.request("patch", self._node.path, {"metadata": wanted})
        except Failure as failure:
            log.standing("patch", str(failure))
            return False
        log.standing("patch", None)
        self._patched = (wanted, shown, time.monotonic())
        return True

    async def _post_events(self) -> bool:
        pod, namespace = self._settings.pod_name, self._settings.pod_namespace
        own = {"apiVersion": "v1", "kind": "Pod", "name": pod, "namespace": namespace}
        for queued in self._queue.value:
            try:
                # The message is JSON, which must not be cut short.
                await self._node.post_event(
                    queued.reason,
                    queued.message,
                    warning=queued.reason != status.PARTITIONED,
                    about=own if pod and namespace else None,
                )
                log.standing("event", None)
            except Failure as failure:
                log.standing("event", str(failure))
                if isinstance(failure, ApiError) and not 400 <= failure.status < 429:
                    return False
            self._queue.set(tuple(other for other in self._queue.value if other is not queued))
        return True
