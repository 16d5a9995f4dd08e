"""Changes to a simulation's GPUs and driver. A GPU is named by index or BDF."""

from amdcore import values
from amdsim import partitioning
from amdsim.models import GIB
from amdsim.simulation import Simulation


def unplug(sim: Simulation, gpu: str) -> str:
    """The GPU falls off the bus."""
    sim.node.unplug(gpu)
    return f"{sim.node.gpu(gpu).bdf} is gone"


def plug(sim: Simulation, gpu: str) -> str:
    """The GPU comes back."""
    sim.node.plug(gpu)
    return f"{sim.node.gpu(gpu).bdf} is back"


def mode(sim: Simulation, gpu: str, compute: str, memory: str | None = None) -> str:
    """The GPU changes mode behind the services' backs."""
    sim.node.set_mode(gpu, compute, memory)
    changed = sim.node.gpu(gpu)
    return f"{changed.bdf} is in {changed.compute}/{changed.memory}"


def unload_driver(sim: Simulation) -> str:
    """The driver is unloaded."""
    sim.node.unload_driver()
    return "amdgpu is unloaded"


def load_driver(sim: Simulation) -> str:
    """The driver is loaded: it takes a pending memory mode and resets the compute modes."""
    with sim.node.changing() as machine:
        for gpu in () if machine.driver_loaded else machine.gpus:
            partitioning.take_modes(machine, gpu)
        sim.node.load_driver()
    return "amdgpu is loaded"


def start_process(sim: Simulation, gpu: str, gib: str = "1", pod_uid: str | None = None) -> str:
    """A process takes VRAM on the GPU's first partition. Prints its PID."""
    vram = {(sim.node.gpu(gpu).bdf, 0): int(values.number(gib) * GIB)}
    return str(sim.node.start_process(vram, pod_uid=pod_uid))


def end_process(sim: Simulation, pid: str) -> str:
    """The process exits."""
    sim.node.end_process(values.count(pid))
    return f"process {pid} has exited"


VERBS = (unplug, plug, mode, unload_driver, load_driver, start_process, end_process)
