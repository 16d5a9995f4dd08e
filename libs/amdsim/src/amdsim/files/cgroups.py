"""The cgroup tree of a kernel with the dmem controller, and the kernel's list of file locks.

They are plain files, so a write to dmem.max is appended. As in the kernel, the last one counts.
"""

from dataclasses import dataclass, field
from pathlib import Path

from amdsim.machine import Machine
from amdsim.tree import Files

_ROOT = "sys/fs/cgroup"


@dataclass
class Cgroups:
    dmem: bool = False
    pods: dict[str, str] = field(default_factory=dict)  # the QoS class, by pod UID


def pod_directory(machine: Machine, uid: str) -> str:
    qos = machine.part(Cgroups).pods[uid].lower()
    if machine.cgroup_driver == "cgroupfs":
        return f"{_ROOT}/kubepods/{'' if qos == 'guaranteed' else qos + '/'}pod{uid}"
    pod = f"pod{uid.replace('-', '_')}.slice"
    if qos == "guaranteed":
        return f"{_ROOT}/kubepods.slice/kubepods-{pod}"
    return f"{_ROOT}/kubepods.slice/kubepods-{qos}.slice/kubepods-{qos}-{pod}"


def caps(machine: Machine, root: Path, uid: str) -> dict[str, int]:
    """What the pod is capped at, by BDF."""
    lines = (root / pod_directory(machine, uid) / "dmem.max").read_text().splitlines()
    found = {region.split("/")[1]: size for region, size in map(str.split, lines)}
    return {bdf: int(size) for bdf, size in found.items() if size != "max"}


def render(machine: Machine) -> Files:
    files: Files = {"proc/locks": ""}
    state = machine.part(Cgroups)
    if not state.dmem:
        return files
    # An MI300A has no VRAM of its own, and so no region.
    sizes = {
        f"drm/{gpu.bdf}/vram": gpu.model.carve_out or gpu.model.vram
        for gpu in machine.kfd_order
        if gpu.model.carve_out != 0
    }
    files[f"{_ROOT}/cgroup.controllers"] = "cpu memory pids dmem\n"
    files[f"{_ROOT}/dmem.capacity"] = "".join(f"{name} {size}\n" for name, size in sizes.items())
    for uid in state.pods:
        directory = pod_directory(machine, uid)
        for ancestor in Path(directory).relative_to(_ROOT).parents:
            files[str(_ROOT / ancestor / "cgroup.subtree_control")] = "cpu memory pids dmem\n"
        files[f"{directory}/dmem.max"] = "".join(f"{name} max\n" for name in sizes)
    return files
