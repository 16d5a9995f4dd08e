"""A GPU's sensors and memory use as text files. The values are synthetic."""

from dataclasses import dataclass, field

from amdsim.files import refusals
from amdsim.machine import Machine, SimGpu, digest
from amdsim.models import GIB, MIB
from amdsim.tree import Files

_DRIVER_VRAM, _GTT = 284 * MIB, 128 * GIB
_LIVE = ("_input", "_average", "_percent", "clk")  # the files that ask the firmware


@dataclass
class Sensors:
    """What a GPU reports. None follows its workloads."""

    temperature: int | None = None  # the junction's, in degrees
    power: int | None = None
    table: str | None = None  # the version of gpu_metrics, in place of the driver's choice
    links_down: set[int] = field(default_factory=set)
    samples: int = 1_000_000
    throttled_samples: int = 0  # for the socket's temperature


@dataclass(frozen=True)
class Load:
    used: int  # bytes of VRAM
    busy: tuple[int, ...]  # percent, by partition
    activity: int
    temperature: int
    power: int
    clock: int


def load(machine: Machine, gpu: SimGpu) -> Load:
    held, occupied = [0] * gpu.partitions, [0] * gpu.partitions
    for workload in machine.workloads.values():
        for (bdf, partition), size in workload.vram.items():
            if bdf == gpu.bdf and partition < gpu.partitions and size:
                held[partition] += size
                occupied[partition] += workload.cu_occupancy
    busy = tuple(min(100 * cus * gpu.partitions // gpu.model.cus, 100) for cus in occupied)
    activity, chosen = sum(busy) // len(busy), gpu.part(Sensors)
    idle, peak = (3, 45) if gpu.model.carve_out else (30, 250) if gpu.model.rdna else (135, 700)
    return Load(
        _DRIVER_VRAM + sum(held),
        busy,
        activity,
        42 + activity * 2 // 5 if chosen.temperature is None else chosen.temperature,
        idle + (peak - idle) * activity // 100 if chosen.power is None else chosen.power,
        2100 if activity else 500,
    )


def render(machine: Machine) -> Files:
    return {
        f"{gpu.directory}/{name}": (name.endswith(_LIVE) and refusals.of_sensors(machine, gpu))
        or f"{value}\n"
        for number, gpu in enumerate(machine.gpus, 20)
        if gpu.slots
        for name, value in _files(gpu, load(machine, gpu), f"hwmon/hwmon{number}/").items()
    }


def _files(gpu: SimGpu, now: Load, hwmon: str) -> dict[str, object]:
    model = gpu.model
    files: dict[str, object] = {
        "gpu_busy_percent": now.activity,
        "mem_info_gtt_total": _GTT,
        "mem_info_gtt_used": 20 * MIB,
        "max_link_speed": "32.0 GT/s PCIe" if model.modes else "16.0 GT/s PCIe",
        "vbios_version": f"113-SIM{model.pci_id:04X}-100",
        "pp_dpm_sclk": "0: 500Mhz \n1: 2100Mhz *" if now.activity else "0: 500Mhz *\n1: 2100Mhz ",
        "pp_dpm_mclk": "0: 900Mhz *\n1: 1300Mhz ",
    }
    if total := model.vram if model.carve_out is None else model.carve_out:
        for kind in ("vram", "vis_vram"):
            files[f"mem_info_{kind}_total"] = total
            files[f"mem_info_{kind}_used"] = min(now.used, total)
    if model.product_name:
        files["product_number"] = "102-G30211-00" if model.modes else "102-D67301-00"
        files["serial_number"] = f"69{digest(gpu.serial) % 10**10:010d}"
        files["manufacturer"] = "AMD"
    # A capture brings its own hwmon directory.
    if not any(name.startswith("hwmon/") and not name.startswith(hwmon) for name in gpu.files):
        files |= {hwmon + name: value for name, value in _hwmon(gpu, now).items()}
    return files


def _hwmon(gpu: SimGpu, now: Load) -> dict[str, object]:
    readings = {1: ("edge", -6, 100), 2: ("junction", 0, 100), 3: ("mem", -8, 115)}
    fitted = (1,) if gpu.model.carve_out else (2, 3) if gpu.model.modes else (1, 2, 3)
    files: dict[str, object] = {
        "power1_input" if gpu.model.modes else "power1_average": now.power * 10**6,
        "freq1_input": now.clock * 10**6,
    }
    for number in fitted:
        label, offset, critical = readings[number]
        files[f"temp{number}_label"] = label
        files[f"temp{number}_input"] = (now.temperature + offset) * 1000
        files[f"temp{number}_crit"] = critical * 1000
    return files
