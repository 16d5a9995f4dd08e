"""KFD as an unprivileged container sees it: a GPU node's files open, and then refuse the read."""

from amdsim.files import kfd
from amdsim.machine import Machine
from amdsim.partitioning import MOUNT, Driver
from amdsim.tree import Files, Symlink

REFUSED = "refused"
_NODES = f"{kfd.TOPOLOGY}/nodes/"


def render(machine: Machine) -> Files:
    if not (machine.part(Driver).fuse and machine.part(Driver).kfd_refused):
        return {}
    files = kfd.render(machine)

    def of_a_gpu(name: str) -> bool:
        properties = files.get(f"{_NODES}{name[len(_NODES) :].partition('/')[0]}/properties", "")
        text = properties.decode() if isinstance(properties, bytes) else str(properties)
        return "simd_count 0" not in text.splitlines()

    refused = Symlink(f"{MOUNT}/{REFUSED}")
    return {name: refused for name in files if name.startswith(_NODES) and of_a_gpu(name)}
