"""What can happen to a simulation's driver around a change of partition modes."""

import errno

from amdcore import values
from amdcore.errors import BadInput, Failure
from amdsim import partitioning
from amdsim.partitioning import Driver, Partitioning
from amdsim.simulation import Simulation


def reload_driver(sim: Simulation) -> str:
    """The driver is reloaded: it takes a pending memory mode and resets the compute modes."""
    try:
        with sim.node.changing() as machine:
            partitioning.reload(machine)
    except OSError:
        raise Failure("module amdgpu is in use") from None
    return "amdgpu is reloaded"


def fail_flip(sim: Simulation, gpu: str, error: str = "EIO") -> str:
    """The GPU's next change of compute mode fails with EIO, EINVAL, EPERM or EBUSY."""
    name = values.one_of("eio", "einval", "eperm", "ebusy")(error).upper()
    sim.node.gpu(gpu).part(Partitioning).fail_next = getattr(errno, name)
    return f"the next change of {sim.node.gpu(gpu).bdf} fails with {name}"


def hold_unseen(sim: Simulation, gpu: str, on: str = "on") -> str:
    """A process that KFD does not list keeps the GPU busy."""
    held = sim.node.gpu(gpu).part(Partitioning).held_unseen = values.boolean(on)
    return f"{sim.node.gpu(gpu).bdf} is {'held' if held else 'let go'}"


def refuse_kfd(sim: Simulation, on: str = "on") -> str:
    """Reads of KFD's GPU nodes give EPERM, as in an unprivileged container. Needs FUSE."""
    with sim.node.changing() as machine:
        if not machine.part(Driver).fuse:
            raise BadInput("plain files cannot give EPERM; this simulation runs without FUSE")
        refused = machine.part(Driver).kfd_refused = values.boolean(on)
        machine.generation += 1
    return f"KFD {'refuses' if refused else 'allows'} reads"


VERBS = (reload_driver, fail_flip, hold_unseen, refuse_kfd)
