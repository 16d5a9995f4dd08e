"""This node's object in the API server: following it, and writing to it only what changed."""

import asyncio
import time
from collections.abc import Callable, Mapping
from functools import partial

from amdcore import logs
from amdcore.cell import Cell, changes, wait_for_event
from amdcore.deadline import off_loop
from amdcore.errors import Failure
from amdcore.kube import Api, Json

log = logs.get(__name__)
_FIRST_RETRY, _LAST_RETRY = 0.25, 15.0
_NODE_PATIENCE = 5.0
_MESSAGE_LIMIT = 1024


class KubeNode:
    def __init__(self, api: Api, name: str, component: str) -> None:
        self.api, self.name = api, name
        self.path = f"/api/v1/nodes/{name}"
        self._component = component
        # The node's metadata; None until `follow` has heard from the API server.
        self.metadata: Cell[Json | None] = Cell(None)

    async def follow(self) -> None:
        """Needs `watch` on nodes. An API server that is away or refuses costs nothing else."""
        delay = _FIRST_RETRY
        while True:
            began = time.monotonic()
            reminder = asyncio.get_running_loop().call_later(_NODE_PATIENCE, self._report_absence)
            try:
                await off_loop(partial(self._watch, asyncio.get_running_loop()))
                log.standing("watch", None)
            except Failure as failure:
                log.standing("watch", str(failure))
            finally:
                reminder.cancel()
            lasted = time.monotonic() - began > _LAST_RETRY
            delay = _FIRST_RETRY if lasted else min(delay * 2, _LAST_RETRY)
            await asyncio.sleep(delay)

    def _report_absence(self) -> None:
        """A watch on a name that does not exist succeeds, and stays silent."""
        message = f"the API server has not shown a node named {self.name!r}; check --node-name"
        log.standing("absent", message if self.metadata.value is None else None)

    def _watch(self, loop: asyncio.AbstractEventLoop) -> None:
        # A watch without a resourceVersion begins with the object as it is now.
        for event in self.api.events(
            "/api/v1/nodes", {"fieldSelector": f"metadata.name={self.name}"}
        ):
            if event.get("type") in ("ADDED", "MODIFIED", "DELETED"):
                found = event["object"]["metadata"]
                kept = {key: found.get(key) or {} for key in ("labels", "annotations")}
                metadata = None if event["type"] == "DELETED" else kept | {"uid": found.get("uid")}
                loop.call_soon_threadsafe(self.metadata.set, metadata)

    async def keep(
        self, section: str, wanted: Cell[Mapping[str, str]], owns: Callable[[str], bool]
    ) -> None:
        """Keeps the node's `labels` or `annotations` as wanted, and removes other keys of ours."""
        delay = _FIRST_RETRY
        with changes(wanted, self.metadata) as changed:
            while True:
                metadata, retry = self.metadata.value, None
                patch = difference(metadata[section], wanted.value, owns) if metadata else {}
                try:
                    if patch:
                        await self.api.request("patch", self.path, {"metadata": {section: patch}})
                        log.info(f"updated the node's {section}", changed=len(patch))
                    log.standing(section, None)
                    delay = _FIRST_RETRY
                except Failure as failure:
                    log.standing(section, str(failure))
                    retry = delay = min(delay * 2, _LAST_RETRY)
                # The watch may never show our write, if someone undoes it while the watch is down.
                await wait_for_event(changed, retry or (_LAST_RETRY if patch else None))

    async def event(
        self, reason: str, message: str, *, warning: bool = False, about: Json | None = None
    ) -> bool:
        """Posts an event about the node, or about the object reference given. False on failure."""
        try:
            await self.post_event(reason, message[:_MESSAGE_LIMIT], warning=warning, about=about)
        except Failure as failure:
            log.standing("event", str(failure))
            return False
        log.standing("event", None)
        return True

    async def post_event(
        self, reason: str, message: str, *, warning: bool, about: Json | None
    ) -> None:
        """`event` for a caller that needs the whole message, or the cause. Raises Failure."""
        # kubectl describe finds a node's events by its name in place of a UID.
        about = about or {"apiVersion": "v1", "kind": "Node", "name": self.name, "uid": self.name}
        moment = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
        body = {
            "metadata": {"generateName": reason},
            "involvedObject": about,
            "reason": reason,
            "message": message,
            "type": "Warning" if warning else "Normal",
            "source": {"component": self._component, "host": self.name},
            "firstTimestamp": moment,
            "lastTimestamp": moment,
            "count": 1,
        }
        path = f"/api/v1/namespaces/{about.get('namespace', 'default')}/events"
        await self.api.request("create", path, body)


def difference(
    present: Mapping[str, str], wanted: Mapping[str, str], owns: Callable[[str], bool]
) -> dict[str, str | None]:
    """The merge patch from `present` to `wanted` that leaves other people's keys alone."""
    stale = {key: None for key in present if key not in wanted and owns(key)}
    return {**stale, **{key: value for key, value in wanted.items() if present.get(key) != value}}
