"""The partition files, which only MI300 and later have."""

from amdsim import partitioning
from amdsim.machine import OLD_KERNEL, Machine, SimGpu
from amdsim.partitioning import COMPUTE, MEMORY, MOUNT, SELECTOR, Driver, Partitioning
from amdsim.tree import Files, Symlink

_NPS_CONFIGS = "compute_partition_config/supported_nps_configs"


def render(machine: Machine) -> Files:
    files: Files = {}
    for gpu in machine.gpus:
        if gpu.slots and gpu.model.modes:
            for name, text in _lists(machine, gpu).items():
                files[f"{gpu.directory}/{name}"] = f"{text}\n"
            for name, text in answering(machine, gpu).items():
                plain = "" if gpu.part(Partitioning).resetting else f"{text}\n"
                served = Symlink(f"{MOUNT}/{gpu.bdf}/{name}")
                files[f"{gpu.directory}/{name}"] = served if machine.part(Driver).fuse else plain
    return files


def answering(machine: Machine, gpu: SimGpu) -> dict[str, str]:
    """The files that take writes, or follow from one."""
    files = {COMPUTE: gpu.compute or "UNKNOWN", MEMORY: gpu.memory or "UNKNOWN"}
    # A plain file cannot change in time for the read that follows a write to the selector.
    if machine.part(Driver).fuse and machine.kernel != OLD_KERNEL and not gpu.model.virtual:
        inspected = files[SELECTOR] = gpu.part(Partitioning).inspected or files[COMPUTE]
        files[_NPS_CONFIGS] = ", ".join(partitioning.allowed(gpu, inspected)) or "Not supported"
    return files


def _lists(machine: Machine, gpu: SimGpu) -> dict[str, str]:
    if gpu.model.virtual:
        return {}
    modes, old = gpu.model.modes, machine.kernel == OLD_KERNEL
    # The older driver goes by the XCC count alone, and so lists modes that it would refuse.
    valid = [mode for mode in modes if old or gpu.memory in partitioning.allowed(gpu, mode)]
    files = {"available_compute_partition": ", ".join(valid)}
    if not old:
        files["compute_partition_config/supported_xcp_configs"] = ", ".join(modes)
    if offered := partitioning.memory_modes(machine, gpu):
        files["available_memory_partition"] = ", ".join(offered)
    return files
