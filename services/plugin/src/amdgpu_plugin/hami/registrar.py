"""Keeps HAMi's scheduler told of this node: the register annotation, capacity and events."""

import asyncio
from collections.abc import Mapping
from contextlib import suppress

from amdcore import logs
from amdcore.cell import Cell, changes, wait_for_event
from amdcore.errors import Failure
from amdcore.kube_node import KubeNode, difference
from amdgpu_plugin.advertiser import Advertiser
from amdgpu_plugin.grants import Grant
from amdgpu_plugin.hami import booking, entries, news, notation
from amdgpu_plugin.hami.entries import Entry

log = logs.get(__name__)
_RECHECK, _RETRY = 30.0, 5.0  # a kubelet that registers its node again zeroes the capacity
_EVENT_BACKLOG = 256


class Registrar:
    def __init__(self, node: KubeNode, report_capacity: bool) -> None:
        self.node, self._report_capacity = node, report_capacity
        self.entries: tuple[Entry, ...] = ()  # set together with the catalog
        self._annotations: Cell[Mapping[str, str]] = Cell({})
        self._capacity: Cell[Mapping[str, str]] = Cell({})
        self._health = news.Health()
        # The ids of entries that had no room for what was booked, for as long as they are full.
        self.overbooked: Cell[frozenset[str]] = Cell(frozenset())
        self._described: object = None  # most changes of the grants change nothing here
        self._events: asyncio.Queue[news.Event] = asyncio.Queue(_EVENT_BACKLOG)

    def tell_pod(self, grant: Grant, reason: str, message: str) -> None:
        about = {"apiVersion": "v1", "kind": "Pod", "namespace": grant.namespace}
        about |= {"name": grant.pod, "uid": grant.pod_uid}
        self._tell(news.Event(reason, message, about=about))

    def _tell(self, event: news.Event) -> None:
        (log.warning if event.warning else log.info)(event.message, event=event.reason)
        with suppress(asyncio.QueueFull):
            self._events.put_nowait(event)

    async def run(self, advertiser: Advertiser, grants: Cell[tuple[Grant, ...]]) -> None:
        with changes(advertiser.catalog, advertiser.unfit, grants, self.overbooked) as changed:
            self._update(advertiser, grants.value)
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self.node.keep("annotations", self._annotations, lambda _: False))
                tasks.create_task(self._keep_capacity())
                tasks.create_task(self._post_events())
                while await wait_for_event(changed, None):
                    self._update(advertiser, grants.value)

    def _update(self, advertiser: Advertiser, grants: tuple[Grant, ...]) -> None:
        unfit = advertiser.unfit.value
        doubted = [entry for entry in self.entries if entry.id in self.overbooked.value]
        self.overbooked.set(frozenset(e.id for e in doubted if booking.is_full(e, grants)))
        closed = booking.unavailable(self.entries, grants) | self.overbooked.value
        closed |= {entry.id for entry in self.entries if entry.gpu.bdf in unfit}
        inventory = advertiser.catalog.value.inventory
        if (self.entries, inventory, closed, unfit) == self._described:
            return
        self._described = (self.entries, inventory, closed, unfit)
        text = entries.annotation(self.entries, inventory, closed)
        if text != (last := self._annotations.value.get(notation.REGISTER)):
            present = (self.node.metadata.value or {}).get("annotations", {})
            for event in news.mode_changes(
                last or present.get(notation.REGISTER, "[]"), self.entries, grants
            ):
                self._tell(event)
            self._annotations.set({notation.REGISTER: text})
        for event in self._health.update(self.entries, unfit):
            self._tell(event)
        if self._report_capacity:
            fit = [entry for entry in self.entries if entry.gpu.bdf not in unfit]
            mib, cus = sum(entry.mib for entry in fit), sum(entry.cus for entry in fit)
            self._capacity.set({booking.MEMORY: _quantity(mib), booking.CORES: _quantity(cus)})

    async def _post_events(self) -> None:
        while event := await self._events.get():
            await self.node.event(
                event.reason, event.message, warning=event.warning, about=event.about
            )

    async def _keep_capacity(self) -> None:
        with changes(self._capacity) as changed:
            while True:
                try:
                    await set_capacity(self.node, self._capacity.value)
                except Failure as failure:
                    log.standing("capacity", str(failure))
                    await wait_for_event(changed, _RETRY)
                else:
                    log.standing("capacity", None)
                    await wait_for_event(changed, _RECHECK if self._report_capacity else None)


async def set_capacity(node: KubeNode, wanted: Mapping[str, str]) -> None:
    """Raises Failure."""
    status = (await node.api.request("get", node.path)).get("status") or {}
    ours = (booking.MEMORY, booking.CORES).__contains__
    patch = {
        section: changed
        for section in ("capacity", "allocatable")
        if (changed := difference(status.get(section) or {}, wanted, ours))
    }
    if patch:
        await node.api.request("patch", f"{node.path}/status", {"status": patch})


def _quantity(number: int) -> str:
    """As the API server spells it, so that an unchanged value compares equal."""
    for suffix in ("", "k", "M", "G"):
        if not number or number % 1000 or suffix == "G":
            break
        number //= 1000
    return f"{number}{suffix}"
