"""Reads everything that one GPU can say of itself. Any read may hang, so it runs on a thread."""

import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

from amdcore.driver import gpu_metrics, ras, sensors, sysfs
from amdcore.driver.gpu_metrics import Fields, Table
from amdcore.driver.gpu_metrics_layouts import XCC_VIOLATIONS
from amdcore.driver.processes import Process
from amdcore.host import Host
from amdcore.model import Device, Gpu

_IDENTITY = ("product_number", "serial_number", "manufacturer", "vbios_version")
_MEMORY = [f"{pool}_{kind}" for pool in ("vram", "vis_vram", "gtt") for kind in ("total", "used")]
_SPARE_FILES = {
    "gfx_activity": "gpu_busy_percent",
    "umc_activity": "mem_busy_percent",
    "replays": "pcie_replay_count",
}
_CLOCKS = {
    "system": "sclk",
    "memory": "mclk",
    "video": "vclk",
    "data": "dclk",
    "soc": "socclk",
    "fabric": "fclk",
    "dce": "dcefclk",
    "pcie": "pcie",
}


@dataclass(frozen=True)
class Telemetry:
    """What is unknown is left out."""

    taken: float = field(default_factory=time.monotonic)
    identity: Mapping[str, str] = field(default_factory=dict)
    memory: Mapping[str, int] = field(default_factory=dict)  # bytes, such as vram_used
    table: Table = field(default_factory=Table)  # filled up from hwmon
    engines: Mapping[int, Fields] = field(default_factory=dict)  # by partition
    clocks: Mapping[str, sensors.Clock] = field(default_factory=dict)
    ecc: Mapping[str, Mapping[str, int]] = field(default_factory=dict)
    max_link_speed: float | None = None
    occupancy: Mapping[tuple[int, int], int] = field(default_factory=dict)  # by partition and PID


def read(host: Host, gpu: Gpu, processes: Sequence[Process]) -> Telemetry:
    base = str(host.pci(gpu.bdf))
    sizes = {name: sysfs.number(f"{base}/mem_info_{name}") for name in _MEMORY}
    quiet = Telemetry(
        identity={name: text[:256] for name in _IDENTITY if (text := sysfs.text(f"{base}/{name}"))},
        memory={name: size for name, size in sizes.items() if size is not None and size >= 0},
    )
    if sensors.asleep(base):
        return quiet
    table = _table(base)
    levels = {kind: sysfs.text(f"{base}/pp_dpm_{name}") for kind, name in _CLOCKS.items()}
    return replace(
        quiet,
        table=table,
        engines={device.partition: _engines(host, gpu, device, table) for device in gpu.devices},
        clocks={kind: sensors.parse_clock(text) for kind, text in levels.items() if text},
        ecc=ras.read_ecc(base).blocks,
        max_link_speed=sensors.parse_link_speed(sysfs.text(f"{base}/max_link_speed") or ""),
        occupancy=_occupancy(host, gpu, processes),
    )


def _blob(path: str) -> bytes:
    with suppress(OSError):
        return sysfs.read_bytes(path)
    return b""


def _table(base: str) -> Table:
    table = gpu_metrics.decode(_blob(f"{base}/gpu_metrics")) or Table()
    fields = dict(table.fields)
    spare: dict[str, float | None] = {**sensors.read_hwmon(base)}
    for name, file in _SPARE_FILES.items():
        spare[name] = None if name in fields else sysfs.number(f"{base}/{file}")
    # Dashboards add the two kinds of power up, so only one may appear.
    if "power" in fields or "average_power" in fields:
        spare |= {"power": None, "average_power": None}
    elif "average_power" in spare:
        spare["power"] = None
    filled: dict[str, gpu_metrics.Values] = {n: (v,) for n, v in spare.items() if v is not None}
    return Table(filled | fields, table.partitions)


def _engines(host: Host, gpu: Gpu, device: Device, table: Table) -> Fields:
    if device.partition < len(table.partitions):
        return table.partitions[device.partition]
    if len(gpu.devices) == 1 and gpu.compute_mode in (None, "SPX"):
        return table.fields
    path = f"{host.root}/sys/class/drm/renderD{device.render_minor}/device/xcp/xcp_metrics"
    if own := gpu_metrics.decode_partition(_blob(path)):
        return own
    xccs = slice(device.partition * device.xccs, (device.partition + 1) * device.xccs)
    return {name: table.fields.get(name, ())[xccs] for name in ("gfx_busy", *XCC_VIOLATIONS)}


def _occupancy(host: Host, gpu: Gpu, processes: Sequence[Process]) -> dict[tuple[int, int], int]:
    found, base = {}, f"{host.kfd}/proc"
    for device in gpu.devices:
        for process in processes:
            if (id := device.kfd_gpu_id) and process.vram_bytes.get(id):
                cus = sysfs.number(f"{base}/{process.pid}/stats_{id}/cu_occupancy")
                if cus is not None:
                    found[device.partition, process.pid] = cus
    return found
