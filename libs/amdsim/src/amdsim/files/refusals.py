"""Files that open, and then refuse the read: KFD's without privilege, and sensors in a reset."""

import errno

from amdsim.files import kfd, ras
from amdsim.machine import OLD_KERNEL, Machine, SimGpu
from amdsim.partitioning import MOUNT, Driver
from amdsim.tree import Files, Symlink

REFUSED, BUSY = "refused", "busy"
ERRNOS = {REFUSED: errno.EPERM, BUSY: errno.EBUSY}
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


def of_sensors(machine: Machine, gpu: SimGpu) -> Symlink | None:
    """What takes the place of each sensor's file, if anything does."""
    if not (machine.part(Driver).fuse and ras.errors(machine, gpu).resetting):
        return None
    return Symlink(f"{MOUNT}/{REFUSED if machine.kernel == OLD_KERNEL else BUSY}")
