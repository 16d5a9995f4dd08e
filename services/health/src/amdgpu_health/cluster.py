"""Writes the announcements to the API server. One that is away delays them and nothing else."""

import asyncio
import time
from collections import deque
from collections.abc import Mapping

from amdcore import kube, logs
from amdcore.cell import Cell, changes, wait_for_event
from amdcore.errors import Failure
from amdcore.kube_node import KubeNode
from amdcore.proto.verdicts_pb2 import Verdicts
from amdgpu_health import announcements
from amdgpu_health.announcements import CONDITION, Event
from amdgpu_health.monitor import Monitor

log = logs.get(__name__)
_HEARTBEAT = 300.0
_FIRST_RETRY, _LAST_RETRY = 0.25, 30.0
_BACKLOG = 256


class Outbox:
    """Events in order. Beyond the backlog the oldest are dropped; the log has them all."""

    def __init__(self) -> None:
        self._waiting: deque[Event] = deque(maxlen=_BACKLOG)
        self._added = asyncio.Event()

    def add(self, event: Event) -> None:
        self._waiting.append(event)
        self._added.set()

    async def run(self, node: KubeNode) -> None:
        while await wait_for_event(self._added, None):
            while self._waiting:
                event, delay = self._waiting.popleft(), _FIRST_RETRY
                warning = event.reason != announcements.RECOVERED
                while not await node.event(event.reason, event.message, warning=warning):
                    await asyncio.sleep(delay := min(delay * 2, _LAST_RETRY))


async def keep_condition(node: KubeNode, verdicts: Cell[Verdicts]) -> None:
    written: dict[str, str] | None = None
    due, delay = 0.0, _FIRST_RETRY
    with changes(verdicts) as changed:
        while True:
            wanted = announcements.condition(verdicts.value)
            if wanted != written or time.monotonic() >= due:
                try:
                    if wanted or written:
                        await _write_condition(node, wanted)
                except Failure as failure:
                    log.standing("condition", str(failure))
                    due = time.monotonic() + (delay := min(delay * 2, _LAST_RETRY))
                else:
                    log.standing("condition", None)
                    written, due, delay = wanted, time.monotonic() + _HEARTBEAT, _FIRST_RETRY
            await wait_for_event(changed, due - time.monotonic())


async def _write_condition(node: KubeNode, wanted: dict[str, str] | None) -> None:
    entry = {"$patch": "delete"}
    if wanted:
        now = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
        status = (await node.api.request("get", node.path)).get("status") or {}
        since = [
            found.get("lastTransitionTime")
            for found in status.get("conditions") or ()
            if (found.get("type"), found.get("status")) == (CONDITION, wanted["status"])
        ]
        began = next(filter(None, since), now)
        entry = wanted | {"lastHeartbeatTime": now, "lastTransitionTime": began}
    patch = {"status": {"conditions": [entry | {"type": CONDITION}]}}
    await node.api.request("patch", f"{node.path}/status", patch, patch_type=kube.STRATEGIC_PATCH)


async def keep_labels(node: KubeNode, monitor: Monitor) -> None:
    """AMD's exporter writes the same labels, so they are left to it while it runs."""
    wanted: Cell[Mapping[str, str]] = Cell({})

    def update() -> None:
        ours = announcements.labels(monitor.inventory.value, monitor.verdicts.value)
        wanted.set({} if monitor.exporter.states.value else ours)

    def owns(key: str) -> bool:
        return announcements.is_label(key) and not monitor.exporter.states.value

    await monitor.verdicts.until(lambda current: current.gpus)
    for cell in (monitor.verdicts, monitor.inventory, monitor.exporter.states):
        cell.on_change(update)
    update()
    await asyncio.gather(node.follow(), node.keep("labels", wanted, owns))
