"""One Allocate call under HAMi's scheduler: finding its container, and what that is to get."""

import asyncio
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import replace

from amdcore.kube import Json
from amdgpu_plugin import slices
from amdgpu_plugin.grants import Grant, Place
from amdgpu_plugin.hami import arrivals, booking, entries, notation
from amdgpu_plugin.hami.arrivals import Arrival
from amdgpu_plugin.hami.booking import Booking, NoRoom
from amdgpu_plugin.hami.client import Client, lock
from amdgpu_plugin.ledger import Ledger

_TRIES, _PAUSE = 10, 0.2  # for a rejected pod to be marked as failed


class Admission:
    """Its methods raise ValueError for a reason to refuse, and Failure from the API server."""

    def __init__(
        self,
        client: Client,
        ledger: Ledger,
        survey: Callable[[], booking.Node],
        node_name: str,
        resource: str,
        ids: list[str],
    ) -> None:
        self._client, self._ledger, self._survey = client, ledger, survey
        self._node_name, self._resource, self._ids = node_name, resource, ids
        self.arrival: Arrival | None = None  # stays None for a static pod
        self._booked = False  # whether the scheduler counts the pod
        self._running: set[arrivals.Name] = set()  # pods that the kubelet lists with devices

    @property
    def scheduled(self) -> Arrival | None:
        return self.arrival if self.arrival and self.arrival.scheduled(self._node_name) else None

    async def identify(self) -> None:
        (listing, _), pods = await asyncio.gather(
            self._ledger.refresh(), self._client.pods(quick=True)
        )
        self._running = {(a.namespace, a.pod) for a in listing.assignments} if listing else set()
        if listing and len(found := self._candidates(pods, listing.pods)) == 1:
            self.arrival = found[0]
            return
        for _ in range(_TRIES):
            pods = await self._client.pods()
            known = {arrivals.name_of(pod) for pod in pods if not arrivals.is_mirror(pod)}
            found = self._candidates(pods, listing.pods if listing else None)
            if not found and listing and listing.pods <= known:
                found = self._candidates(pods, None)  # it cannot be a static pod
            if len(found) <= 1:
                self.arrival = found[0] if found else None
                return
            await asyncio.sleep(_PAUSE)
            listing, _ = await self._ledger.refresh()
        names = ", ".join("/".join(arrival.name) for arrival in found[:8])
        raise ValueError(f"cannot tell which of these pods the kubelet is admitting: {names}")

    def _candidates(
        self, pods: list[Json], listed: Collection[arrivals.Name] | None
    ) -> list[Arrival]:
        waiting = arrivals.waiting(pods, self._resource, self._ledger.grants.value)
        return arrivals.candidates(waiting, listed, self._resource, len(self._ids))

    async def decide(self) -> Booking:
        if not (arrival := self.scheduled):
            return await self._whole_devices()
        slot, _ = arrival.slot()
        if len(slot) != len(self._ids):
            asked = len(self._ids)
            raise ValueError(f"its allocation has {len(slot)} device(s), but it asks for {asked}")
        marks = {notation.NODE, notation.ALLOCATED} <= arrival.annotations.keys()
        self._booked = marks or await self._lock_owner() == arrival.name
        with suppress(NoRoom):
            if not (booked := booking.book(slot, arrival.limits, self._finds())).trimmed:
                return booked
        # The scheduler hears of an end before the kubelet's checkpoint shows it.
        finished = arrivals.finished_init_containers(await self._forget_ended_pods())
        return booking.book(slot, arrival.limits, self._finds(finished))

    async def _lock_owner(self) -> arrivals.Name | None:
        return notation.lock_owner(lock(await self._client.node()))

    async def _whole_devices(self) -> Booking:
        # The lock first: a pod that is bound in between is then in the list.
        owner = await self._lock_owner()
        pods = await self._forget_ended_pods()
        if owner and (being_bound := await self._client.pod(owner)):
            pods.append(being_bound)
        node = self._finds()
        promised: set[Place] = set()
        for other in arrivals.waiting(pods, self._resource, self._ledger.grants.value):
            with suppress(ValueError):
                slots = notation.parse_slots(other.annotations, notation.ALLOCATED) or ()
                named = (entries.resolve(wish.id, node.entries) for slot in slots for wish in slot)
                if other.scheduled(self._node_name):
                    promised |= {entry.place for entry in named if entry}
        preferred = [share.device_id for grant in node.before for share in grant.shares]
        preferred += map(slices.device_id, self._ids)
        free = booking.untouched(node, self._resource, promised)
        return booking.whole_devices(len(self._ids), preferred, free)

    async def _forget_ended_pods(self) -> list[Json]:
        """Those that both the kubelet and the API server are done with. Returns the node's pods."""
        grants = [g for g in self._ledger.grants.value if (g.namespace, g.pod) not in self._running]
        pods = await self._client.pods()
        self._ledger.forget(arrivals.ended(pods, grants))
        return pods

    def _finds(self, finished: Collection[tuple[str, str]] = ()) -> booking.Node:
        uid = self.arrival.uid if self.arrival else None
        beside, before = [], []
        for grant in self._ledger.grants.value:
            # The kubelet gives an id again only after its container has ended.
            reused = grant.resource == self._resource and not set(self._ids).isdisjoint(grant.ids)
            if (grant.pod_uid == uid and grant.kind == "init") or (reused and not uid):
                before.append(grant)
            elif not (grant.booked and (grant.pod_uid, grant.container) in finished):
                beside.append(grant)
        return replace(self._survey(), beside=beside, before=before)

    def grant(self, booked: Booking) -> Grant:
        grant = Grant(self._resource, tuple(self._ids), booked.shares)
        if not (arrival := self.arrival):
            return grant
        return replace(
            grant,
            namespace=arrival.name[0],
            pod=arrival.name[1],
            container=arrival.container,
            pod_uid=arrival.uid,
            kind=arrival.kind,
            booked=self._booked,
        )

    def progress(self, arrival: Arrival, grant: Grant) -> dict[str, str]:
        """The pod's annotations once this container is served."""
        annotations = {notation.PHASE: "success"} if arrival.last else {}
        if (queue := arrival.slot()[1]) is not None:
            annotations[notation.TO_ALLOCATE] = notation.spell_slots(queue)
        own = [g for g in self._ledger.grants.value if g.pod_uid == arrival.uid]
        if cus := booking.cu_lists([*own, grant], self._survey().entries):
            annotations[notation.CUS] = notation.compact(cus)
        return annotations
