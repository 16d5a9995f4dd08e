"""The annotations through which HAMi's scheduler and the plugin talk, and their formats."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

# Of the node.
REGISTER = "hami.io/node-amd-register"
OPERATING_MODE = "hami.io/amd-operating-mode"
LOCK = "hami.io/mutex.lock"
# Of a pod, whose author can write them too.
NODE = "hami.io/vgpu-node"
PHASE = "hami.io/bind-phase"
ALLOCATED = "hami.io/amd-devices-allocated"
TO_ALLOCATE = "hami.io/amd-devices-to-allocate"
CUS = "hami.io/amd-cu-allocated"

_SIZE_LIMIT = 64 << 10
_NUMBER = re.compile(r"[0-9]{1,10}")
_NAME = re.compile(r"[a-z0-9][-a-z0-9.]{0,252}")


@dataclass(frozen=True)
class Wish:
    """What the scheduler booked on one device. 0 stands for all of it."""

    id: str
    type: str
    mib: int
    cus: int


Slot = tuple[Wish, ...]  # of one container


def parse_slots(annotations: Mapping[str, str], key: str) -> list[Slot] | None:
    """None when the annotation is absent. Raises ValueError."""
    if (text := annotations.get(key)) is None:
        return None
    if len(text) > _SIZE_LIMIT:
        raise ValueError(f"{key} is longer than the limit of {_SIZE_LIMIT >> 10} KiB")
    return [
        tuple(_wish(piece, key) for piece in slot.split(":") if "," in piece)
        for slot in text.split(";")[:-1]
    ]


def _wish(piece: str, key: str) -> Wish:
    fields = piece.split(",")
    if len(fields) < 4 or not all(map(_NUMBER.fullmatch, fields[2:4])):
        raise ValueError(f"{key} is malformed: {piece[:120]!r} is not `id,type,MiB,CUs`")
    return Wish(fields[0], fields[1], int(fields[2]), int(fields[3]))


def spell_slots(slots: Sequence[Slot]) -> str:
    return "".join("".join(f"{w.id},{w.type},{w.mib},{w.cus}:" for w in s) + ";" for s in slots)


def lock_owner(lock: str | None) -> tuple[str, str] | None:
    """Namespace and pod. None for no lock, and for the older form that names nobody."""
    names = (lock or "").split(",")[1:]
    return (names[0], names[1]) if len(names) == 2 and all(map(_NAME.fullmatch, names)) else None


def compact(value: object) -> str:
    return json.dumps(value, separators=(",", ":"))
