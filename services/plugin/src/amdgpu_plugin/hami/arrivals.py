"""Works out which container an Allocate call is for, since the call does not say.

The node lock is no proof: a pod that HAMi did not schedule can arrive while another holds it. The
kubelet admits one pod at a time, containers in order, and lists a pod from its admission on. So
the call is for the first container without a grant, of the listed pod that has such a container.
"""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

from amdcore.kube import Json
from amdgpu_plugin.grants import Grant
from amdgpu_plugin.hami import notation
from amdgpu_plugin.hami.notation import Slot

Name = tuple[str, str]  # namespace, pod
_UNITS = {"": 1, "k": 10**3, "M": 10**6, "G": 10**9, "Ki": 1 << 10, "Mi": 1 << 20, "Gi": 1 << 30}


@dataclass(frozen=True)
class Arrival:
    name: Name
    uid: str
    annotations: Mapping[str, str]
    pending: bool
    container: str
    kind: str  # as a grant's
    limits: Mapping[str, int]
    index: int  # among the pod's containers, init containers first
    containers: int
    rank: int  # among those that ask for the resource
    last: bool  # of those

    def scheduled(self, node: str) -> bool:
        """Whether it has an allocation of HAMi's for this node."""
        allocated = self.annotations.keys() & {notation.ALLOCATED, notation.TO_ALLOCATE}
        return bool(allocated) and self.annotations.get(notation.NODE, node) == node

    def slot(self) -> tuple[Slot, list[Slot] | None]:
        """Its slot, and the pod's queue of slots without it, if it has one. Raises ValueError."""
        booked = notation.parse_slots(self.annotations, notation.ALLOCATED)
        queue = notation.parse_slots(self.annotations, notation.TO_ALLOCATE)
        slots, at = booked or queue or [], self.index
        if len(slots) != self.containers:  # older schedulers write none for init containers
            filled = [n for n, slot in enumerate(slots) if slot][self.rank if booked else 0 :]
            at = filled[0] if filled else len(slots)
        if at >= len(slots) or not slots[at]:
            raise ValueError("its allocation has no device for this container")
        if queue is not None and (len(queue) != len(slots) or queue[at] not in ((), slots[at])):
            raise ValueError(f"{notation.TO_ALLOCATE} differs from {notation.ALLOCATED}")
        return slots[at], queue and [slot if n > at else () for n, slot in enumerate(queue)]


def name_of(pod: Json) -> Name:
    return pod["metadata"]["namespace"], pod["metadata"]["name"]


def has_ended(pod: Json) -> bool:
    return pod.get("status", {}).get("phase") in ("Succeeded", "Failed")


def containers(pod: Json) -> list[tuple[Json, str]]:
    """Each with its kind, in the order of admission."""
    spec = pod.get("spec", {})
    return [
        *(
            (container, "sidecar" if container.get("restartPolicy") == "Always" else "init")
            for container in spec.get("initContainers") or ()
        ),
        *((container, "") for container in spec.get("containers") or ()),
    ]


def limits(container: Json) -> dict[str, int]:
    """Those that are whole numbers. The API server spells 4000 as 4k."""
    given = (container.get("resources") or {}).get("limits") or {}
    found = {name: re.fullmatch(r"([0-9]{1,19})(\w*)", str(text)) for name, text in given.items()}
    return {name: int(m[1]) * _UNITS[m[2]] for name, m in found.items() if m and m[2] in _UNITS}


def waiting(pods: Iterable[Json], resource: str, grants: Sequence[Grant]) -> list[Arrival]:
    """The next container of each pod that is yet to get all it asks for."""
    served = {
        (grant.pod_uid or (grant.namespace, grant.pod), grant.container)
        for grant in grants
        if grant.resource == resource
    }
    found = []
    for pod in pods:
        if has_ended(pod) or is_mirror(pod):
            continue
        name, uid, every = name_of(pod), pod["metadata"]["uid"], containers(pod)
        asking = [n for n, (container, _) in enumerate(every) if limits(container).get(resource)]
        names = [every[index][0]["name"] for index in asking]
        done = [n for n, own in enumerate(names, 1) if served & {(uid, own), (name, own)}]
        if (rank := max(done, default=0)) < len(asking):
            container, kind = every[asking[rank]]
            found.append(
                Arrival(
                    name,
                    uid,
                    pod["metadata"].get("annotations") or {},
                    pod.get("status", {}).get("phase") == "Pending",
                    container["name"],
                    kind,
                    limits(container),
                    index=asking[rank],
                    containers=len(every),
                    rank=rank,
                    last=rank == len(asking) - 1,
                )
            )
    return found


def is_mirror(pod: Json) -> bool:
    """It stands for a static pod, which the kubelet knows under another UID."""
    return "kubernetes.io/config.mirror" in (pod["metadata"].get("annotations") or {})


def candidates(
    arrivals: Sequence[Arrival], listed: Collection[Name] | None, resource: str, count: int
) -> list[Arrival]:
    """Several only while a pod that the kubelet has rejected is not yet marked as failed."""
    found = [a for a in arrivals if listed is None or a.name in listed]
    found = [a for a in found if a.pending] or found
    return [a for a in found if a.limits[resource] == count] or found


def ended(pods: Iterable[Json], grants: Iterable[Grant]) -> set[str]:
    """The UIDs in the grants whose pods are over. A static pod's UID has no dash."""
    live = {pod["metadata"]["uid"] for pod in pods if not has_ended(pod)}
    return {grant.pod_uid for grant in grants if "-" in grant.pod_uid} - live


def finished_init_containers(pods: Iterable[Json]) -> set[tuple[str, str]]:
    """By pod UID and name. The scheduler gives what they had to other pods."""
    return {
        (pod["metadata"]["uid"], status["name"])
        for pod in pods
        for status in pod.get("status", {}).get("initContainerStatuses") or ()
        if status.get("state", {}).get("terminated", {}).get("exitCode") == 0
        if (status["name"], "init") in ((c["name"], kind) for c, kind in containers(pod))
    }
