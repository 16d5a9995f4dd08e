"""What containers hold, as values that know nothing of the kubelet's API."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass

from amdcore.model import Device
from amdcore.proto import grants_pb2


@dataclass(frozen=True)
class Share:
    """A device, or part of one."""

    bdf: str  # empty when the device is not known
    partition: int
    device_id: str

    @classmethod
    def whole(cls, device: Device) -> "Share":
        return cls(device.bdf, device.partition, device.id)

    def overlaps(self, other: "Share") -> bool:
        return bool(self.bdf) and (self.bdf, self.partition) == (other.bdf, other.partition)


@dataclass(frozen=True)
class Grant:
    """What one container was given from one resource. `shares` go with `ids`, in order."""

    resource: str
    ids: tuple[str, ...]
    shares: tuple[Share, ...]
    namespace: str = ""
    pod: str = ""
    container: str = ""
    pod_uid: str = ""
    pids: tuple[int, ...] = ()

    @property
    def holder(self) -> str:
        if self.pod:
            return f"pod {self.namespace}/{self.pod}"
        return (
            f"the pod with UID {self.pod_uid}" if self.pod_uid else "a pod that is being admitted"
        )


def encode(grants: Iterable[Grant]) -> grants_pb2.Grants:
    return grants_pb2.Grants(grants=[grants_pb2.Grant(**asdict(grant)) for grant in grants])


def decode(message: grants_pb2.Grants) -> tuple[Grant, ...]:
    """Without PIDs, which mean nothing once they have been stored."""
    return tuple(
        Grant(
            grant.resource,
            tuple(grant.ids),
            tuple(Share(share.bdf, share.partition, share.device_id) for share in grant.shares),
            grant.namespace,
            grant.pod,
            grant.container,
            grant.pod_uid,
        )
        for grant in message.grants
    )
