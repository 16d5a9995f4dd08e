"""Which request a node's labels, annotations and settings make, and the profile that it means."""

from collections.abc import Mapping

from amdcore import asics
from amdcore.proto.holds_pb2 import PartitionRequest
from amdgpu_partitioner import profiles, status
from amdgpu_partitioner.profiles import Group, Library, Profile
from amdgpu_partitioner.settings import PartitionerSettings
from amdgpu_partitioner.status import Refusal

HAMI_MODE, HAMI_PARTITION = "hami.io/amd-operating-mode", "hami.io/amd-compute-partition"


def asked(
    labels: Mapping[str, str], annotations: Mapping[str, str], settings: PartitionerSettings
) -> PartitionRequest | None:
    id = annotations.get(status.REQUEST_ANNOTATION, "")[: status.ID_LIMIT]
    if name := labels.get(status.PROFILE_LABEL):
        return PartitionRequest(source=status.LABEL, profile=name, id=id)
    mode = annotations.get(HAMI_MODE) or settings.operating_mode
    compute = (annotations.get(HAMI_PARTITION) or settings.compute_partition).strip().upper()
    if mode.strip().lower() == "partition" and compute:
        return PartitionRequest(source=status.HAMI, profile=compute[:63], id=id)
    return None


def local(name: str, profile: Profile, id: str = "") -> PartitionRequest:
    definition = profiles.dump({name: profile}, profile.units)
    return PartitionRequest(source=status.LOCAL, profile=name, id=id, definition=definition)


def resolve(request: PartitionRequest, library: Library) -> Profile | Refusal:
    if request.source == status.LOCAL:
        return profiles.parse(request.definition.encode(), "the request").get(request.profile)
    if request.source != status.HAMI:
        return library.get(request.profile)
    if request.profile not in asics.COMPUTE_MODES:
        choices = ", ".join(asics.COMPUTE_MODES)
        message = f"HAMi's compute partition is {request.profile!r}; expected one of {choices}"
        return Refusal(status.BAD_PROFILE, message)
    return Profile((Group(request.profile, None),))


def governor(request: PartitionRequest) -> str:
    """Why a local request is refused."""
    if request.source == status.LABEL:
        return (
            f"the label {status.PROFILE_LABEL}={request.profile} governs this node; "
            "change or remove the label instead"
        )
    return (
        f"HAMi's compute partition {request.profile} governs this node; "
        f"change or remove COMPUTE_PARTITION or {HAMI_PARTITION} instead"
    )
