"""The exporter's metrics that belong to a physical GPU, whatever its partitions."""

from collections.abc import Iterator

from amdcore.driver import gpu_metrics
from amdcore.driver.gpu_metrics import Table
from amdcore.driver.gpu_metrics_layouts import RESIDENCIES
from amdcore.driver.sensors import Clock
from amdgpu_metricssvc.telemetry import Telemetry

Point = tuple[str, str, float | None, tuple[tuple[str, object], ...]]  # name, help, value, labels
MIB = 1 << 20
_MICROJOULES = 15.3
_GENERATIONS: dict[float, float] = {1: 2.5, 2: 5, 3: 8, 4: 16, 5: 32, 6: 64}
_PLAIN = {
    "power": ("gpu_package_power", "Socket power in watts."),
    "average_power": ("gpu_average_package_power", "Average socket power in watts."),
    "edge": ("gpu_edge_temperature", "Edge temperature in degrees Celsius."),
    "junction": ("gpu_junction_temperature", "Hotspot temperature in degrees Celsius."),
    "memory": ("gpu_memory_temperature", "Memory temperature in degrees Celsius."),
    "gfx_activity": ("gpu_gfx_activity", "Graphics engine use in percent."),
    "umc_activity": ("gpu_umc_activity", "Memory controller use in percent."),
    "vram_bandwidth": ("gpu_vram_max_bandwidth", "Peak VRAM bandwidth in GB/s."),
    "pcie_bandwidth": ("pcie_bandwidth", "PCIe bandwidth in use, in the firmware's unit."),
    "pcie_traffic": ("pcie_bidirectional_bandwidth", "PCIe bandwidth, accumulated."),
    "replays": ("pcie_replay_count", "PCIe replays."),
    "recoveries": ("pcie_recovery_count", "PCIe link recoveries."),
    "rollovers": ("pcie_replay_rollover_count", "PCIe replay rollovers."),
    "naks_sent": ("pcie_nack_sent_count", "PCIe NAKs sent."),
    "naks_received": ("pcie_nack_received_count", "PCIe NAKs received."),
    "samples": ("gpu_violation_current_accumulated_counter", "Samples taken by the firmware."),
    **{
        cause: (f"gpu_violation_{cause}_residency_accumulated", "Samples that were throttled.")
        for cause in RESIDENCIES
    },
}
_INDEXED = {
    "hbm": ("gpu_hbm_temperature", "HBM temperature in degrees Celsius.", "hbm_index"),
    "xgmi_read": ("gpu_xgmi_link_rx", "KB read over the XGMI link.", "link_index"),
    "xgmi_written": ("gpu_xgmi_link_tx", "KB written over the XGMI link.", "link_index"),
}
# The table's field, the first clock_index and how many there are, by clock_type.
_CLOCKS = {
    "system": ("gfx_clock", 0, 8),
    "memory": ("memory_clock", 8, 1),
    "video": ("video_clock", 9, 4),
    "data": ("data_clock", 13, 4),
    "soc": ("soc_clock", 17, 4),
}
_ECC = {"ce": "correct", "ue": "uncorrect", "de": "deferred"}


def points(now: Telemetry, before: Telemetry | None) -> Iterator[Point]:
    table = now.table
    for field, (name, help) in _PLAIN.items():
        yield name, help, table.one(field), ()
    for field, (name, help, label) in _INDEXED.items():
        for index, value in enumerate(table.fields.get(field, ())):
            yield name, help, value, ((label, index),)
    yield "gpu_power_usage", "Power in watts.", power(table), ()
    if energy := table.one("energy"):  # 0 on GPUs that do not count it
        yield "gpu_energy_consumed", "Energy in microjoules.", energy * _MICROJOULES, ()
    if speed := table.one("pcie_speed"):
        yield "pcie_speed", "PCIe speed in GT/s.", _GENERATIONS.get(speed, speed / 10), ()
    yield "pcie_max_speed", "Highest PCIe speed in GT/s.", now.max_link_speed, ()
    for cause, percent in gpu_metrics.throttled(before.table if before else Table(), table).items():
        help = "Percent of the time throttled since the previous reading."
        yield f"gpu_violation_{cause}_residency_percentage", help, percent, ()
    for pool, name in (("vis_vram", "visible_vram"), ("gtt", "gtt")):
        yield from memory(name, now.memory.get(f"{pool}_total"), now.memory.get(f"{pool}_used"))
    yield from _clocks(now)
    yield from _ecc(now)


def power(table: Table) -> float | None:
    return table.one("power" if "power" in table.fields else "average_power")


def memory(pool: str, total: int | None, used: int | None) -> Iterator[Point]:
    free = None if total is None or used is None else max(total // MIB - used // MIB, 0) * MIB
    for kind, size in (("total", total), ("used", used), ("free", free)):
        if size is not None:
            yield f"gpu_{kind}_{pool}", f"{kind.capitalize()} memory in MiB.", size // MIB, ()


def _clocks(now: Telemetry) -> Iterator[Point]:
    others = [kind for kind in now.clocks if kind not in _CLOCKS]
    places = _CLOCKS | {kind: ("", 21 + n, 1) for n, kind in enumerate(others)}
    for kind, (field, first, count) in places.items():
        levels = now.clocks.get(kind, Clock())
        for index, mhz in enumerate(now.table.fields.get(field, (levels.current,))[:count], first):
            if mhz is not None or index == first:
                labels = (("clock_index", index), ("clock_type", kind))
                yield "gpu_clock", "Clock in MHz.", mhz, labels
                yield "gpu_min_clock", "Lowest clock level in MHz.", levels.lowest, labels
                yield "gpu_max_clock", "Highest clock level in MHz.", levels.highest, labels


def _ecc(now: Telemetry) -> Iterator[Point]:
    for kind, word in _ECC.items():
        counts = {block: found[kind] for block, found in now.ecc.items() if kind in found}
        for block, count in (counts | {"total": sum(counts.values())}).items() if counts else ():
            yield f"gpu_ecc_{word}_{block}", "ECC errors since the driver was loaded.", count, ()
