"""The driver's rules for partition writes, on the older kernel and the newer one."""

import errno
import os
from dataclasses import dataclass, field

from amdsim.machine import OLD_KERNEL, Machine, SimGpu

COMPUTE, MEMORY = "current_compute_partition", "current_memory_partition"
SELECTOR = "compute_partition_config/xcp_config"
MOUNT = ".driver"  # where FUSE serves the files that answer with errnos


@dataclass
class Partitioning:
    """A GPU's state."""

    pending: tuple[str, str] | None = None  # the boot, and the memory mode asked for in it
    inspected: str | None = None
    resetting: bool = False
    held_unseen: bool = False  # by a process that KFD's list leaves out
    fail_next: int = 0  # the errno of the next compute write
    withheld: set[tuple[str, str]] = field(default_factory=set)  # pairs that firmware lacks


@dataclass
class Driver:
    """A machine's state."""

    fuse: bool = False
    kfd_refused: bool = False  # as by the device cgroup of an unprivileged reader
    writes: list[tuple[str, str, int]] = field(default_factory=list)  # BDF, mode, errno


def _error(number: int) -> OSError:
    return OSError(number, os.strerror(number))


def allowed(gpu: SimGpu, compute: str) -> list[str]:
    withheld = gpu.part(Partitioning).withheld
    return [nps for nps in gpu.model.modes.get(compute, ()) if (compute, nps) not in withheld]


def memory_modes(machine: Machine, gpu: SimGpu) -> list[str]:
    if machine.kernel == OLD_KERNEL or not gpu.model.memory_switchable:
        return []
    return sorted({nps for compute in gpu.model.modes for nps in allowed(gpu, compute)})


def is_writable(machine: Machine, gpu: SimGpu, name: str) -> bool:
    if name == MEMORY:
        return bool(memory_modes(machine, gpu))
    return name in (COMPUTE, SELECTOR) and not gpu.model.virtual


def is_busy(machine: Machine, gpu: SimGpu) -> bool:
    return gpu.part(Partitioning).held_unseen or any(
        machine.kernel == OLD_KERNEL or any(bdf == gpu.bdf for bdf, _ in workload.vram)
        for workload in machine.workloads.values()
    )


def write(machine: Machine, gpu: SimGpu, name: str, text: str) -> None:
    """Raises OSError as the driver would. Call it within `Node.changing`."""
    word, number = text.upper(), 0
    try:
        if not is_writable(machine, gpu, name):
            raise _error(errno.EACCES)
        if gpu.part(Partitioning).resetting:
            raise _error(errno.EPERM)
        choices = memory_modes(machine, gpu) if name == MEMORY else gpu.model.modes
        if (mode := next((known for known in choices if word.startswith(known)), None)) is None:
            raise _error(errno.EINVAL)
        if name == SELECTOR:
            gpu.part(Partitioning).inspected = mode
        else:
            (_request_memory if name == MEMORY else _flip)(machine, gpu, mode)
    except OSError as error:
        number = error.errno or 0
        raise
    finally:
        if name != SELECTOR:
            machine.part(Driver).writes.append((gpu.bdf, word.strip(), number))


def _flip(machine: Machine, gpu: SimGpu, mode: str) -> None:
    state = gpu.part(Partitioning)
    if mode == gpu.compute:
        return
    if gpu.memory not in allowed(gpu, mode):
        raise _error(errno.EINVAL)
    if is_busy(machine, gpu):
        raise _error(errno.EBUSY)
    failure, state.fail_next = state.fail_next, 0
    if failure in (0, errno.EIO):
        gpu.compute = mode
        gpu.kfd_limit = 0 if failure else gpu.kfd_limit
        machine.relist(gpu)
    if failure:
        raise _error(failure)


def _request_memory(machine: Machine, gpu: SimGpu, mode: str) -> None:
    """It is stored for the whole hive. Writing the present mode does not cancel it."""
    for peer in machine.gpus if mode != gpu.memory else ():
        if peer is gpu or (gpu.hive and peer.hive == gpu.hive):
            peer.part(Partitioning).pending = (machine.boot_id, mode)


def reload(machine: Machine) -> None:
    """`modprobe -r amdgpu && modprobe amdgpu`. Raises OSError while a process holds the driver."""
    if machine.workloads or any(gpu.part(Partitioning).held_unseen for gpu in machine.gpus):
        raise _error(errno.EBUSY)
    # The GPUs come back in another order, and so with other card numbers.
    order = sorted(machine.gpus, key=lambda gpu: -gpu.slots[0].card if gpu.slots else 0)
    for gpu in order:
        machine.unbind(gpu)
    machine.driver_loaded = True
    for gpu in order:
        take_modes(machine, gpu)
        if gpu.on_bus:
            machine.bind(gpu)


def take_modes(machine: Machine, gpu: SimGpu) -> None:
    """As the driver loads: a pending memory mode, and the compute mode that it chooses itself."""
    state = gpu.part(Partitioning)
    if state.pending and state.pending[0] == machine.boot_id:
        gpu.memory = state.pending[1]
    state.pending, gpu.kfd_limit = None, gpu.kfd_limit or None
    if fitting := [mode for mode in gpu.model.modes if gpu.memory in allowed(gpu, mode)]:
        split = gpu.memory == "NPS4" and "TPX" not in fitting
        gpu.compute = fitting[-1] if split else fitting[0]
