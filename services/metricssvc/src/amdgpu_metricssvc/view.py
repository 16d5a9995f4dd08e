"""What the other services say of the node, joined: each device and the containers on it."""

from collections import defaultdict
from dataclasses import dataclass, field
from functools import cached_property

from amdcore import exporter
from amdcore.model import Inventory
from amdcore.proto import grants_pb2, metricssvc_pb2, verdicts_pb2


@dataclass(frozen=True)
class Tenant:
    """One container on one device."""

    namespace: str
    pod: str
    container: str
    pod_uid: str
    place: int  # among the container's devices
    pids: frozenset[int] | None  # None when its processes cannot be traced
    cus: int | None  # None: all of the device's
    vram_limit: int | None


@dataclass(frozen=True)
class View:
    inventory: Inventory = field(default_factory=Inventory)
    verdicts: verdicts_pb2.Verdicts = field(default_factory=verdicts_pb2.Verdicts)
    grants: grants_pb2.Grants = field(default_factory=grants_pb2.Grants)

    @cached_property
    def entries(self) -> list[exporter.Entry]:
        return exporter.entries(self.inventory, self.verdicts)

    def tenants(self, entry: exporter.Entry) -> list[Tenant]:
        return self._tenants.get((entry.bdf, entry.partition), [])

    @cached_property
    def states(self) -> metricssvc_pb2.GPUStateResponse:
        answer = metricssvc_pb2.GPUStateResponse()
        for entry in self.entries:
            answer.GPUState.add(
                ID=entry.id,
                UUID=entry.device and entry.device.smi_uuid,
                Health="unhealthy" if entry.unhealthy else "healthy",
                AssociatedWorkload=[
                    f"Pod: {t.pod}, Namespace: {t.namespace}, Container: {t.container}"
                    for t in self.tenants(entry)
                ],
                Device=entry.address,
            )
        return answer

    @cached_property
    def _tenants(self) -> dict[tuple[str, int], list[Tenant]]:
        by_container = defaultdict(list)
        for grant in self.grants.grants:
            if grant.pod:
                by_container[grant.namespace, grant.pod, grant.container].append(grant)
        found = defaultdict(list)
        for names, grants in sorted(by_container.items()):
            by_device = defaultdict(list)
            for share in (share for grant in grants for share in grant.shares):
                by_device[share.bdf, share.partition].append(share)
            uid = max(grant.pod_uid for grant in grants)
            traced = frozenset(pid for grant in grants for pid in grant.pids)
            pids = traced if traced or uid else None
            for place, (device, shares) in enumerate(by_device.items()):
                cus = _total([sum(span.count for span in share.cus) for share in shares])
                limit = _total([share.vram_limit_bytes for share in shares])
                found[device].append(Tenant(*names, uid, place, pids, cus, limit))
        return found


def _total(limits: list[int]) -> int | None:
    """One share without a limit lifts it for the container."""
    return sum(limits) if all(limits) else None
