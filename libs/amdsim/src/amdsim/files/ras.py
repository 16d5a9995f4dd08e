"""A GPU's error counters: `ras/`, which consumer cards lack, and PCIe AER."""

from collections import Counter
from dataclasses import dataclass, field

from amdsim.machine import OLD_KERNEL, Machine, SimGpu, Slot
from amdsim.tree import Files

BLOCKS = ("umc", "sdma", "gfx", "mmhub", "pcie_bif", "xgmi_wafl")
EVENTS = {
    "fatal": "Fatal Error",
    "poison-creation": "Poison Creation",
    "poison-consumption": "Poison Consumption",
}


@dataclass
class Errors:
    ecc: Counter[tuple[str, str]] = field(default_factory=Counter)  # by block, and ue, ce or de
    events: Counter[str] = field(default_factory=Counter)
    pages: list[str] = field(default_factory=list)  # R, P or F each; kept in EEPROM
    fatal_aer: int = 0
    resetting: bool = False
    binding: list[Slot] | None = None
    boot_id: str = ""


def errors(machine: Machine, gpu: SimGpu) -> Errors:
    """The driver counts from when it bound the GPU, and AER from the boot."""
    found = gpu.part(Errors)
    if found.binding is not gpu.slots:
        found.binding, found.ecc, found.events = gpu.slots, Counter(), Counter()
        found.resetting = False
    if found.boot_id != machine.boot_id:
        found.boot_id, found.fatal_aer = machine.boot_id, 0
    return found


def has_ras(gpu: SimGpu) -> bool:
    return not gpu.model.rdna and not gpu.model.virtual


def render(machine: Machine) -> Files:
    files: Files = {}
    for gpu in machine.gpus:
        state = errors(machine, gpu)
        if gpu.on_bus and not gpu.model.virtual:
            total = state.fatal_aer
            files[f"{gpu.directory}/aer_dev_fatal"] = f"DLP {total}\nTOTAL_ERR_FATAL {total}\n"
        if gpu.slots and has_ras(gpu):
            aca = bool(gpu.model.modes) and machine.kernel != OLD_KERNEL
            files |= {
                f"{gpu.directory}/ras/{name}": text for name, text in _ras(state, aca).items()
            }
    return files


def _ras(state: Errors, aca: bool) -> dict[str, str]:
    files = {}
    for block in BLOCKS:
        kinds = ("ue", "ce", "de") if aca or block == "umc" else ("ue", "ce")
        counts = "".join(f"{kind}: {state.ecc[block, kind]}\n" for kind in kinds)
        name = f"aca_{block}" if aca else f"{block}_err_count"
        files[name] = "Query currently inaccessible\n" if state.resetting else counts
    files["gpu_vram_bad_pages"] = "".join(
        f"0x{0x4000 + n:08x} : 0x00001000 : {flag}\n" for n, flag in enumerate(state.pages)
    )
    last = state.events.total()
    files["event_state"] = f"current seqno: {last}\n" + "".join(
        f"{name}: count:{state.events[key]}, last_seqno:{last}\n" for key, name in EVENTS.items()
    )
    return files
