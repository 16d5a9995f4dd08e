"""What containers hold, as values that know nothing of the kubelet's API."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

from amdcore.model import Device, Inventory
from amdcore.proto import grants_pb2
from amdgpu_plugin import masks

MIB = 1 << 20
Place = tuple[str, int]  # a device: its GPU's BDF and its partition


@dataclass(frozen=True)
class Share:
    """A device, or part of one."""

    bdf: str  # empty when the device is not known
    partition: int
    device_id: str
    cus: int = 0  # a mask; 0 for none
    vram_limit_bytes: int = 0  # 0 for the whole device
    raised: bool = False  # above the CUs that HAMi's scheduler booked

    @classmethod
    def whole(cls, device: Device) -> "Share":
        return cls(device.bdf, device.partition, device.id)

    @property
    def place(self) -> Place:
        return self.bdf, self.partition

    @property
    def time_shared(self) -> bool:
        return bool(self.vram_limit_bytes) and not self.cus

    def device(self, inventory: Inventory) -> Device | None:
        gpu = inventory.gpu(self.bdf)
        return (
            next((d for d in gpu.devices if d.partition == self.partition), None) if gpu else None
        )

    def overlaps(self, other: "Share") -> bool:
        """Whether both have a CU that one of them was promised for itself."""
        if not self.bdf or self.place != other.place or (self.time_shared and other.time_shared):
            return False
        return not (self.cus and other.cus) or bool(self.cus & other.cus)


def add_up(shares: Iterable[Share]) -> tuple[Share, ...]:
    """One share for each device, in an order that does not depend on the kubelet's."""
    found: dict[tuple[Place, str], Share] = {}
    for share in shares:
        if old := found.get(key := (share.place, share.device_id)):
            vram = old.vram_limit_bytes + share.vram_limit_bytes
            share = replace(old, cus=old.cus | share.cus, vram_limit_bytes=vram)
        found[key] = share
    return tuple(found[key] for key in sorted(found))


@dataclass(frozen=True)
class Grant:
    """What one container was given from one resource. grants.proto explains the fields."""

    resource: str
    ids: tuple[str, ...]  # sorted
    shares: tuple[Share, ...]  # in the order in which the container sees the devices
    namespace: str = ""
    pod: str = ""
    container: str = ""
    pod_uid: str = ""
    pids: tuple[int, ...] = ()
    kind: str = ""
    booked: bool = False
    hook_library: str = ""
    hook_directory: str = ""

    @property
    def sliced(self) -> bool:
        return any(share.vram_limit_bytes for share in self.shares)

    @property
    def holder(self) -> str:
        if self.pod:
            return f"pod {self.namespace}/{self.pod}"
        return (
            f"the pod with UID {self.pod_uid}" if self.pod_uid else "a pod that is being admitted"
        )


_PLAIN = (
    *("resource", "namespace", "pod", "container", "pod_uid"),
    *("kind", "booked", "hook_library", "hook_directory"),
)


def encode(
    grants: Iterable[Grant], enforcement: Callable[[Grant, Share], str] = lambda *_: ""
) -> grants_pb2.Grants:
    message = grants_pb2.Grants()
    for grant in grants:
        plain = {name: getattr(grant, name) for name in _PLAIN}
        entry = message.grants.add(ids=grant.ids, pids=grant.pids, **plain)
        for share in grant.shares:
            entry.shares.add(
                bdf=share.bdf,
                partition=share.partition,
                device_id=share.device_id,
                cus=[grants_pb2.CuRange(first=at, count=n) for at, n in masks.runs(share.cus)],
                vram_limit_bytes=share.vram_limit_bytes,
                enforcement=enforcement(grant, share),
                raised=share.raised,
            )
    return message


def decode(message: grants_pb2.Grants) -> tuple[Grant, ...]:
    """Without PIDs, which mean nothing once they have been stored."""
    return tuple(
        Grant(
            ids=tuple(sorted(grant.ids)),
            shares=tuple(map(_share, grant.shares)),
            **{name: getattr(grant, name) for name in _PLAIN},
        )
        for grant in message.grants
    )


def _share(share: grants_pb2.Share) -> Share:
    cus = 0
    for run in share.cus:
        cus |= masks.span(min(run.first, masks.MAX_CUS), min(run.count, masks.MAX_CUS))
    limit = min(share.vram_limit_bytes, 1 << 62)
    return Share(share.bdf, share.partition, share.device_id, cus, limit, share.raised)
