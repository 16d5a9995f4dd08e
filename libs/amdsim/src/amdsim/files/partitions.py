"""The partition files, which only MI300 and later have."""

from amdsim.machine import OLD_KERNEL, Machine, SimGpu
from amdsim.tree import Files


def render(machine: Machine) -> Files:
    return {
        f"{gpu.directory}/{name}": f"{content}\n"
        for gpu in machine.gpus
        if gpu.slots and gpu.model.modes
        for name, content in _files(gpu, machine.kernel == OLD_KERNEL).items()
    }


def _files(gpu: SimGpu, old: bool) -> dict[str, str]:
    modes = gpu.model.modes
    files = {
        "current_compute_partition": gpu.compute or "UNKNOWN",
        "current_memory_partition": gpu.memory or "UNKNOWN",
    }
    if gpu.model.virtual:
        return files
    # The older driver goes by the XCC count alone, and so lists modes that it would refuse.
    valid = [mode for mode, allowed in modes.items() if old or gpu.memory in allowed]
    files["available_compute_partition"] = ", ".join(valid)
    if not old:
        files["compute_partition_config/supported_xcp_configs"] = ", ".join(modes)
    if not old and gpu.model.memory_switchable:
        offered = sorted({nps for allowed in modes.values() for nps in allowed})
        files["available_memory_partition"] = ", ".join(offered)
    return files
