"""Decides what a profile means for a node's GPUs, or why it cannot be carried out."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from amdcore import asics
from amdcore.model import Gpu, Inventory
from amdgpu_partitioner import status
from amdgpu_partitioner.profiles import Group, Profile
from amdgpu_partitioner.status import Refusal

# The memory modes that a GPU says it allows, by (BDF, compute mode).
Reported = Mapping[tuple[str, str], tuple[str, ...]]


@dataclass(frozen=True)
class Target:
    index: int
    gpu: Gpu
    compute: str = ""  # empty when the profile skips the GPU
    memory: str = ""
    skipped: str = ""  # the reason

    @property
    def name(self) -> str:
        return f"GPU {self.index} ({self.gpu.bdf})"

    @property
    def wanted(self) -> str:
        return f"{self.compute}/{self.memory}"

    @property
    def differs(self) -> bool:
        present = (self.gpu.compute_mode, self.gpu.memory_mode or "")
        return not self.skipped and present != (self.compute, self.memory)

    @property
    def needs_reload(self) -> bool:
        return self.differs and (self.gpu.memory_mode or "") != self.memory


@dataclass(frozen=True)
class Plan:
    targets: tuple[Target, ...]  # one for every GPU

    @property
    def managed(self) -> tuple[Target, ...]:
        return tuple(target for target in self.targets if not target.skipped)

    @property
    def changes(self) -> tuple[Target, ...]:
        return tuple(target for target in self.targets if target.differs)

    @property
    def new_memory(self) -> str:
        return next((target.memory for target in self.targets if target.needs_reload), "")


def plan(
    profile: Profile,
    inventory: Inventory,
    roster: Collection[str] = (),
    pending: str = "",
    reported: Reported | None = None,
) -> Plan | Refusal:
    if refusal := _absent(profile, inventory, roster):
        return refusal
    groups = _assign(profile, len(inventory.gpus))
    if isinstance(groups, Refusal):
        return groups
    if pending and profile.groups[0].memory != pending:
        message = (
            f"blocked: the driver holds a request for {pending} that cannot be cancelled. "
            "Reload amdgpu or reboot first"
        )
        return Refusal(status.FAILED, message)
    made = Plan(tuple(_target(n, gpu, groups.get(n)) for n, gpu in enumerate(inventory.gpus)))
    for target in made.targets:
        if target.compute and _unready(target.gpu):
            return Refusal(status.FAILED, f"{target.name} does not report its modes", passing=True)
    faults = [
        *_unmet(made, groups),
        *filter(None, (_unsupported(target, reported or {}) for target in made.changes)),
        *_unshielded(made),
    ]
    return Refusal(status.BAD_PROFILE, faults[0]) if faults else made


def cannot_partition(gpu: Gpu) -> str:
    if gpu.virtual:
        return "it is a virtual function, whose modes only the host can set"
    return "" if gpu.compute_modes else f"{gpu.name} has no partitions"


def shortfall(gpu: Gpu | None, compute: str) -> str:
    """How the mode file and KFD differ from a compute mode; empty when both show it."""
    if gpu is None or gpu.compute_mode != compute:
        return f"it does not report {compute}"
    count = asics.partition_count(gpu.pci_id, compute, sum(d.xccs for d in gpu.devices))
    if not gpu.devices or len(gpu.devices) != count:
        return f"it is in {compute}, but KFD lists {len(gpu.devices)} of {count or '?'} partitions"
    return ""


def _absent(profile: Profile, inventory: Inventory, roster: Collection[str]) -> Refusal | None:
    """GPUs go by position, so each one must be accounted for."""
    unbound = [p for p in inventory.problems if p.code in ("no-driver", "unbound")]
    for problem in inventory.problems:
        if problem.code in ("kfd-refused", "no-kfd"):
            passing = problem.code == "no-kfd"  # KFD appears late while the driver loads
            return Refusal(status.NO_GPU, f"{problem.message}; {problem.remedy}", passing)
    for problem in unbound:
        if profile.positional or problem.bdf in roster or not inventory.gpus:
            return Refusal(status.NO_GPU, f"{problem.message}; {problem.remedy}", passing=True)
    missing = sorted(bdf for bdf in roster if not inventory.gpu(bdf))
    if missing and profile.positional:
        message = (
            f"{', '.join(missing)} is missing, so the profile's indexes would fall on other GPUs. "
            "If it is gone for good, run `amdgpuctl partition forget` on the node"
        )
        return Refusal(status.FAILED, message)
    if not inventory.gpus:
        return Refusal(status.NO_GPU, next((p.message for p in inventory.problems), "no AMD GPU"))
    return None


def _assign(profile: Profile, total: int) -> dict[int, Group] | Refusal:
    if beyond := [index for index in profile.skipped if index >= total]:
        message = f"skippedGPUs names GPU {beyond[0]}, but this node has GPUs 0 to {total - 1}"
        return Refusal(status.BAD_PROFILE, message)
    free = [index for index in range(total) if index not in profile.skipped]
    counted = sum(group.count for group in profile.groups)
    remainder = len(free) - counted
    if remainder < 0 or (remainder and all(group.count for group in profile.groups)):
        message = (
            f"the profile assigns {counted} GPUs and skips {len(profile.skipped)}, "
            f"but this node has {total}"
        )
        return Refusal(status.BAD_PROFILE, message)
    groups = [group for group in profile.groups for _ in range(group.count or remainder)]
    return dict(zip(free, groups, strict=True))


def _target(index: int, gpu: Gpu, group: Group | None) -> Target:
    if group is None:
        return Target(index, gpu, skipped="it is in skippedGPUs")
    memory = group.memory or gpu.memory_mode or ""
    return Target(index, gpu, group.compute, memory, cannot_partition(gpu))


def _unready(gpu: Gpu) -> bool:
    """A GPU is bound to the driver before its files appear."""
    probing = not (gpu.devices or gpu.compute_modes) and asics.partition_count(gpu.pci_id, "CPX")
    return gpu.mode_unreadable or bool(probing)


def _unmet(made: Plan, groups: Mapping[int, Group]) -> Sequence[str]:
    """Skipping a GPU is a fault when its group counted on it, or is left with no GPU."""
    served = {groups[target.index] for target in made.managed}
    return [
        f"{target.name} cannot be set to {target.wanted.rstrip('/')}: {target.skipped}"
        for target in made.targets
        if target.compute and target.skipped
        if (group := groups[target.index]).memory and (group.count or group not in served)
        if (target.gpu.compute_mode or "SPX", target.gpu.memory_mode or "NPS1")
        != (target.compute, target.memory)
    ]


def _unsupported(target: Target, reported: Reported) -> str:
    gpu = target.gpu
    allowed = {profile.compute_mode: profile.memory_modes for profile in gpu.profiles}
    if target.needs_reload and not gpu.memory_modes:
        return f"{target.name} is in {gpu.memory_mode}, and its driver cannot set a memory mode"
    if (said := reported.get((gpu.bdf, target.compute))) is not None:
        allowed[target.compute] = tuple(mode for mode in said if mode in gpu.memory_modes)
    if target.memory in allowed.get(target.compute, ()):
        return ""
    pairs = ", ".join(f"{compute}/{memory}" for compute in allowed for memory in allowed[compute])
    return f"{target.name} does not support {target.wanted}; it supports {pairs}"


def _unshielded(made: Plan) -> Sequence[str]:
    exposed = [t.name for t in made.targets if not t.compute and not cannot_partition(t.gpu)]
    if not (made.new_memory and exposed):
        return []
    return [
        f"the memory mode is shared, so the change to {made.new_memory} cannot skip "
        + ", ".join(exposed)
    ]
