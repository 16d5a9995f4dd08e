"""What a plan would do to the node as it is now, for a person to look at first."""

from collections.abc import Sequence

from amdcore.driver import partition, processes
from amdcore.host import Host
from amdcore.model import Gpu
from amdcore.proto.holds_pb2 import PlannedGpu, PlanPartitionResponse
from amdgpu_partitioner import occupancy, planning
from amdgpu_partitioner.occupancy import PluginView
from amdgpu_partitioner.planning import Plan, Target
from amdgpu_partitioner.profiles import Group, Profile
from amdgpu_partitioner.status import Refusal


def preview(host: Host, plan: Plan | Refusal, plugin: PluginView) -> PlanPartitionResponse:
    if isinstance(plan, Refusal):
        return PlanPartitionResponse(refusal=plan.message)
    running, blockers = processes.read_processes(host), []
    pids = [process.pid for process in running]
    if plan.changes and plugin.state is None and plugin.expected:
        blockers.append(occupancy.SILENT)
    if plan.changes and plugin.state and not plugin.state.complete:
        blockers.append("the kubelet has not said which pods hold GPUs")
    if plan.new_memory and pids:
        blockers.append(f"the driver is held by {plugin.processes(pids)}")
    for target in () if plan.new_memory else plan.changes:
        if own := occupancy.holders(target.gpu, running):
            blockers.append(f"{target.name} is held by {plugin.processes(own)}")
        elif pids and partition.blocked_by_any_process(host, target.gpu.bdf):
            blockers.append(f"{occupancy.ANY_PROCESS}: {plugin.processes(pids)}")
    return PlanPartitionResponse(
        gpus=[_row(target, bool(plan.new_memory), plugin) for target in plan.targets],
        reload_for=plan.new_memory,
        blockers=list(dict.fromkeys(blockers)),
    )


def _row(target: Target, reloads: bool, plugin: PluginView) -> PlannedGpu:
    gpu, idle = target.gpu, "skip" if target.skipped else "keep"
    action = "change" if target.differs else "reload" if reloads else idle
    users = plugin.users(gpu.bdf) if action != idle else []
    return PlannedGpu(
        index=target.index,
        bdf=gpu.bdf,
        present="/".join(filter(None, (gpu.compute_mode, gpu.memory_mode))),
        wanted="" if target.skipped else target.wanted,
        action=action,
        note=target.skipped or ("" if target.differs else planning.shortfall(gpu, target.compute)),
        pods=sorted({occupancy.pod_name(grant).removeprefix("pod ") for grant in users}),
    )


def present_layout(gpus: Sequence[Gpu]) -> Profile:
    """The profile that the GPUs match now. It has no groups when none can be partitioned."""
    groups: list[Group] = []
    skipped = []
    for index, gpu in enumerate(gpus):
        if planning.cannot_partition(gpu) or not (gpu.compute_mode and gpu.memory_mode):
            skipped.append(index)
        elif groups and (groups[-1].compute, groups[-1].memory) == (
            gpu.compute_mode,
            gpu.memory_mode,
        ):
            groups[-1] = Group(gpu.compute_mode, gpu.memory_mode, groups[-1].count + 1)
        else:
            groups.append(Group(gpu.compute_mode, gpu.memory_mode, 1))
    return Profile(tuple(groups), tuple(skipped))
