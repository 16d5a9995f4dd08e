"""What HAMi's annotations say: who holds a node's lock, and what is left of its devices."""

import json
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from datetime import datetime

from amdcore import summary
from amdcore.kube import Json
from amdgpu_plugin.hami import notation
from amdgpuctl.fleet.nodes import Node

_LOCK_SECONDS = 300  # after which HAMi's scheduler breaks a lock that it meets


@dataclass(frozen=True)
class Device:
    """Under the register annotation's names."""

    id: str
    count: int = 0
    devmem: int = 0
    devcore: int = 0
    health: bool = False


def lock_owner(node: Node) -> tuple[str, str] | None:
    return notation.lock_owner(node.annotations.get(notation.LOCK))


def stuck_lock(node: Node, holder: Json | None, now: float) -> str | None:
    """`holder` is the pod that the lock names, if it exists."""
    if not (lock := node.annotations.get(notation.LOCK)):
        return None
    owner = "/".join(lock_owner(node) or ())
    try:
        age = now - datetime.fromisoformat(lock.partition(",")[0]).timestamp()
    except (ValueError, OverflowError):
        return f"HAMi's lock on {node.name} is malformed ({lock[:80]})"
    if owner and holder is None:
        return f"HAMi's lock on {node.name} is held by {owner}, which no longer exists"
    phase = ((holder or {}).get("status") or {}).get("phase", "Pending")
    if phase != "Pending":
        return f"HAMi's lock on {node.name} is held by {owner}, which is already {phase}"
    if age > _LOCK_SECONDS:
        return (
            f"HAMi's lock on {node.name} has been held for {age // 60:.0f} minutes"
            + f" by {owner}" * bool(owner)
        )
    return None


def unlock(node: str) -> str:
    return f"run `kubectl annotate node {node} {notation.LOCK}-`"


def devices(node: Node) -> list[Device]:
    try:
        return [
            summary.record(Device, entry)
            for entry in json.loads(node.annotations[notation.REGISTER])
        ]
    except (KeyError, TypeError, ValueError, RecursionError):
        return []


def remaining(registered: Iterable[Device], pods: Iterable[Json]) -> dict[Device, Device]:
    """Each device, and the same less what the node's pods have booked."""
    left = {device.id: device for device in registered}
    whole = dict(left)
    for pod in pods:
        try:
            slots = notation.parse_slots(
                pod["metadata"].get("annotations") or {}, notation.ALLOCATED
            )
        except ValueError:
            continue
        inits = len(pod["spec"].get("initContainers") or ())
        wishes: dict[str, list[tuple[bool, int, int]]] = defaultdict(list)
        for number, slot in enumerate(slots or ()):
            for wish in (wish for wish in slot if wish.id in whole):
                full = whole[wish.id]
                wishes[wish.id].append(
                    (number < inits, wish.mib or full.devmem, wish.cus or full.devcore)
                )
        for id, found in wishes.items():
            # A pod is booked at its largest init container or the sum of its others.
            mib, cus = (
                max([sum(w[n] for w in found if not w[0]), *(w[n] for w in found if w[0])])
                for n in (1, 2)
            )
            now = left[id]
            users = max(sum(not w[0] for w in found), 1)
            left[id] = replace(
                now, count=now.count - users, devmem=now.devmem - mib, devcore=now.devcore - cus
            )
    return {whole[id]: device for id, device in left.items()}
