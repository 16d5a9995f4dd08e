"""Turns what HAMi's scheduler booked into CUs and VRAM that no other container has.

Only the plugin's own grants say what is taken, since a pod's author can write its annotations.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from amdcore.model import Inventory
from amdgpu_plugin import masks, slices
from amdgpu_plugin.grants import MIB, Grant, Place, Share
from amdgpu_plugin.hami import entries
from amdgpu_plugin.hami.entries import Entry
from amdgpu_plugin.hami.notation import Slot, Wish

MEMORY, CORES = "amd.com/gpumem", "amd.com/gpucores"


class NoRoom(ValueError):
    """Grants are in the way."""

    def __init__(self, message: str, *entry_ids: str) -> None:
        super().__init__(message)
        self.entry_ids = entry_ids


@dataclass(frozen=True)
class Booking:
    shares: tuple[Share, ...]
    trimmed: tuple[str, ...] = ()  # what the container gets less of than was booked


@dataclass(frozen=True)
class Node:
    """What a container finds on its arrival."""

    inventory: Inventory
    entries: Sequence[Entry]
    unfit: Mapping[str, str]  # the reason, by BDF
    beside: Sequence[Grant]  # of containers that can run while it does
    before: Sequence[Grant] = ()  # of its pod's init containers, which it follows


def book(slot: Slot, limits: Mapping[str, int], node: Node) -> Booking:
    """`limits` are the container's own. Raises ValueError."""
    shares: list[Share] = []
    trimmed = []
    # A slice that HAMi's plugin left to dmem alone has a size that is not known here.
    held = slices.vram_held((grant for grant in node.beside if grant.sliced), node.inventory)
    for wish in slot:
        if (entry := entries.resolve(wish.id, node.entries)) is None:
            raise ValueError(f"device {wish.id[:80]!r} is not registered on this node")
        if any(share.place == entry.place for share in shares):
            raise ValueError(f"its allocation names device {entry.id} twice")
        if reason := node.unfit.get(entry.gpu.bdf):
            raise ValueError(f"device {entry.id} ({entry.gpu.bdf}) is {reason}")
        mib, cus = _size(wish, entry, limits)
        taken = _cus_held(node.beside, entry)
        whole = (mib, cus) == (entry.mib, entry.cus)
        mask = entry.shape.pick(cus, ~taken, first=_cus_held(node.before, entry))
        room = min(mib, entry.mib - held.get(entry.place, 0) // MIB)
        if (whole and taken) or not mask or room <= 0:
            users = sorted({g.holder for g in node.beside if entry.place in places([g])})
            beside = ", ".join(users[:8])
            raise NoRoom(f"device {entry.id} has no room left beside {beside}", entry.id)
        if (mask.bit_count() < cus or room < mib) and not whole:
            got = f"{mask.bit_count()} CUs and {room} MiB"
            trimmed.append(f"{got} of device {entry.id}, where {cus} and {mib} were booked")
        share = Share.whole(entry.device)
        if not whole:
            raised = mask.bit_count() > wish.cus
            share = replace(share, cus=mask, vram_limit_bytes=room * MIB, raised=raised)
        shares.append(share)
    return Booking(tuple(shares), tuple(trimmed))


def _size(wish: Wish, entry: Entry, limits: Mapping[str, int]) -> tuple[int, int]:
    mib, cus = min(wish.mib or entry.mib, entry.mib), min(wish.cus or entry.cus, entry.cus)
    wgp = entry.shape.wgp
    most = -(-max(entry.cus * (limits.get(CORES) or 100) // 100, 1) // wgp) * wgp
    if cus > most or mib > (limits.get(MEMORY) or mib):
        raise ValueError(f"{cus} CUs and {mib} MiB are more than its {CORES} and {MEMORY} allow")
    return mib, cus


def whole_devices(count: int, preferred: Sequence[str], free: Sequence[Entry]) -> Booking:
    """For a pod that HAMi did not schedule. `preferred` are device ids. Raises NoRoom."""
    if len(free) < count:
        raise NoRoom(
            f"HAMi's scheduler did not place it, so it needs {count} whole GPU(s) that no pod "
            f"uses, and {len(free)} are free; set its schedulerName to HAMi's"
        )
    rank = {id: n for n, id in enumerate(dict.fromkeys(preferred))}
    chosen = sorted(free, key=lambda entry: rank.get(entry.device.id, len(rank)))[:count]
    return Booking(tuple(Share.whole(entry.device) for entry in chosen))


def untouched(node: Node, resource: str, promised: Collection[Place] = ()) -> list[Entry]:
    taken = places(node.beside).union(promised)
    return [
        entry
        for entry in node.entries
        if entry.resource == resource and entry.place not in taken
        if entry.gpu.bdf not in node.unfit
    ]


def unavailable(registered: Iterable[Entry], grants: Iterable[Grant]) -> set[str]:
    """The ids of the entries on which the scheduler would see room that Allocate could not give."""
    users = defaultdict(list)
    for grant in grants:
        for share in grant.shares:
            users[share.place].append(grant)
    return {entry.id for entry in registered if _misleads(entry, users[entry.place])}


def _misleads(entry: Entry, here: Sequence[Grant]) -> bool:
    if any(not grant.booked for grant in here):
        return True
    lasting = [grant for grant in here if grant.kind != "init"]
    free = entry.shape.everything & ~_cus_held(lasting, entry)
    # The scheduler books a sidecar as if it ended before the pod's other containers.
    unseen = any(
        grant.kind == "sidecar" or (share.raised and share.place == entry.place)
        for grant in lasting
        for share in grant.shares
    )
    return bool(lasting) and bool(free or unseen) and not entry.shape.pick(1, free)


def is_full(entry: Entry, grants: Iterable[Grant]) -> bool:
    """Whether no slice at all fits, even once every init container has finished."""
    lasting = [grant for grant in grants if grant.kind != "init"]
    vram = sum(s.vram_limit_bytes for g in lasting for s in g.shares if s.place == entry.place)
    return vram // MIB >= entry.mib or not entry.shape.pick(1, ~_cus_held(lasting, entry))


def cu_lists(grants: Iterable[Grant], registered: Sequence[Entry]) -> dict[str, str]:
    """The value of a pod's amd-cu-allocated."""
    sliced = [grant for grant in grants if grant.sliced]
    held = {entry.id: _cus_held(sliced, entry) for entry in registered}
    return {id: masks.spell(mask) for id, mask in sorted(held.items()) if mask}


def places(grants: Iterable[Grant]) -> set[Place]:
    return {share.place for grant in grants for share in grant.shares}


def _cus_held(grants: Iterable[Grant], entry: Entry) -> int:
    mask, place = 0, entry.place
    for grant in grants:
        for share in grant.shares:
            if share.place == place:
                mask |= share.cus or entry.shape.everything
    return mask
