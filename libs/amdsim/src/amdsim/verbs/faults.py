"""Faults of a simulation's GPUs. A GPU is named by index or BDF."""

from collections.abc import Iterator
from contextlib import contextmanager

from amdcore import values
from amdsim.files import ras
from amdsim.files.telemetry import Sensors
from amdsim.simulation import Simulation
from amdsim.tree import Hang


@contextmanager
def _errors(sim: Simulation, gpu: str) -> Iterator[ras.Errors]:
    with sim.node.changing() as machine:
        chosen = sim.node.gpu(gpu)
        if not (chosen.slots and ras.has_ras(chosen)):
            raise ValueError(f"{chosen.bdf} has no RAS counters")
        yield ras.errors(machine, chosen)


def ecc(sim: Simulation, gpu: str, count: str = "1", block: str = "umc", kind: str = "ue") -> str:
    """ECC errors occur: uncorrectable (ue), correctable (ce) or deferred (de)."""
    key = values.one_of(*ras.BLOCKS)(block), values.one_of("ue", "ce", "de")(kind)
    with _errors(sim, gpu) as errors:
        errors.ecc[key] += values.count(count)
        return f"{sim.node.gpu(gpu).bdf} {block} {kind}: {errors.ecc[key]}"


def ras_event(sim: Simulation, gpu: str, kind: str = "fatal") -> str:
    """A RAS event occurs: fatal, poison-creation or poison-consumption."""
    with _errors(sim, gpu) as errors:
        errors.events[values.one_of(*ras.EVENTS)(kind)] += 1
    return f"{sim.node.gpu(gpu).bdf} had a {kind} event"


def bad_page(sim: Simulation, gpu: str, state: str = "failed") -> str:
    """A page of VRAM goes bad; its retirement is failed, pending or retired."""
    with _errors(sim, gpu) as errors:
        errors.pages.append(values.one_of("failed", "pending", "retired")(state)[0].upper())
        return f"{sim.node.gpu(gpu).bdf} has {len(errors.pages)} bad page(s)"


def aer(sim: Simulation, gpu: str) -> str:
    """A fatal PCIe error occurs."""
    with sim.node.changing() as machine:
        ras.errors(machine, sim.node.gpu(gpu)).fatal_aer += 1
    return f"{sim.node.gpu(gpu).bdf} had a fatal PCIe error"


def reset(sim: Simulation, gpu: str, on: str = "on") -> str:
    """A reset begins, and lasts until `off`. Under FUSE the sensors refuse reads meanwhile."""
    with sim.node.changing() as machine:
        errors = ras.errors(machine, sim.node.gpu(gpu))
        errors.resetting = values.boolean(on)
        return f"{sim.node.gpu(gpu).bdf} is {'in' if errors.resetting else 'out of'} reset"


def hang(sim: Simulation, gpu: str, on: str = "on") -> str:
    """Reads of the GPU's gpu_metrics block, until `off`."""
    with sim.node.changing():
        chosen = sim.node.gpu(gpu)
        if values.boolean(on):
            chosen.files["gpu_metrics"] = Hang()
            return f"{chosen.bdf} hangs"
        chosen.files.pop("gpu_metrics", None)
        return f"{chosen.bdf} answers"


def temperature(sim: Simulation, gpu: str, degrees: str) -> str:
    """The junction takes this temperature."""
    with sim.node.changing():
        sim.node.gpu(gpu).part(Sensors).temperature = values.count(degrees)
    return f"{sim.node.gpu(gpu).bdf} is at {degrees} degrees"


def xgmi(sim: Simulation, gpu: str, link: str, state: str = "down") -> str:
    """An XGMI link, 1 to 7, goes down or up."""
    number = int(values.one_of(*"1234567")(link))
    with sim.node.changing():
        down = sim.node.gpu(gpu).part(Sensors).links_down
        (down.add if values.one_of("down", "up")(state) == "down" else down.discard)(number)
    return f"link {number} of {sim.node.gpu(gpu).bdf} is {state}"


VERBS = (ecc, ras_event, bad_page, aer, reset, hang, temperature, xgmi)
