"""Where each version of the `gpu_metrics` table keeps its fields.

Minor versions are not supersets of each other, so each has a layout and no other is guessed at.
"""

from typing import NamedTuple


class Field(NamedTuple):
    offset: int
    code: str  # as in the struct module
    length: int = 1
    divisor: int = 1  # gives degrees, percent or watts


Layout = dict[str, Field]
RESIDENCIES = ("processor_hot", "ppt", "socket_thermal", "vr_thermal", "hbm_thermal")
XCC_VIOLATIONS = (
    "gfx_clock_below_host_limit_power",
    "gfx_clock_below_host_limit_thermal",
    "low_utilization",
    "gfx_clock_below_host_limit_total",
)
_PCIE_COUNTERS = ("pcie_traffic", "pcie_bandwidth", "recoveries", "replays", "rollovers")
_WIDTHS = {"H": 2, "I": 4, "Q": 8}


def _run(offset: int, code: str, *names: str, length: int = 1) -> Layout:
    """Fields of one type that follow each other."""
    step = _WIDTHS[code] * length
    return {name: Field(offset + n * step, code, length) for n, name in enumerate(names)}


def _instinct(energy: int, link: int, pcie: int, xgmi: int, clocks: int) -> Layout:
    return (
        _run(4, "H", "junction", "memory", "vr", "power", "gfx_activity", "umc_activity")
        | _run(energy, "Q", "energy")
        | _run(link, "H", "pcie_lanes", "pcie_speed")
        | _run(pcie, "Q", *_PCIE_COUNTERS)
        | _run(xgmi, "Q", "xgmi_read", "xgmi_written", length=8)
        | _run(clocks, "H", "gfx_clock", length=8)
        | _run(clocks + 16, "H", "soc_clock", "video_clock", "data_clock", length=4)
        | _run(clocks + 40, "H", "memory_clock")
    )


def _naks(offset: int) -> Layout:
    return _run(offset, "I", "naks_sent", "naks_received")


def _engines(offset: int, jpegs: int) -> Layout:
    return {
        "gfx_busy": Field(offset, "I", 8),
        "jpeg_busy": Field(offset + 32, "H", jpegs),
        "vcn_busy": Field(offset + 32 + 2 * jpegs, "H", 4),
    }


_V1_7 = (
    _instinct(24, 68, 88, 136, 296)
    | _naks(128)
    | _run(40, "I", "samples", *RESIDENCIES)
    | {"vram_bandwidth": Field(16, "Q"), "xgmi_status": Field(264, "H", 8)}
)
FIXED: dict[tuple[int, int], Layout] = {
    (1, 3): _run(4, "H", "edge", "junction", "memory")
    | _run(16, "H", "gfx_activity", "umc_activity", "media_activity", "average_power")
    | _run(54, "H", "gfx_clock", "soc_clock", "memory_clock", "video_clock", "data_clock")
    | _run(72, "H", "fan", "pcie_lanes", "pcie_speed")
    | {"energy": Field(24, "Q"), "hbm": Field(88, "H", 4), "throttle_bits": Field(112, "Q")},
    (1, 4): _instinct(24, 48, 64, 104, 240) | {"vcn_busy": Field(16, "H", 4)},
    (1, 5): _instinct(88, 112, 128, 176, 312)
    | _naks(168)
    | {"vcn_busy": Field(16, "H", 4), "jpeg_busy": Field(24, "H", 32)},
    (1, 6): _instinct(16, 60, 80, 128, 264) | _naks(120) | _run(32, "I", "samples", *RESIDENCIES),
    (1, 7): _V1_7,
    (1, 8): _V1_7,
    (2, 1): {
        "edge": Field(4, "H", divisor=100),
        "gfx_activity": Field(28, "H", divisor=100),
        "average_power": Field(40, "H", divisor=1000),
        "gfx_clock": Field(64, "H"),
    },
    (3, 0): {
        "edge": Field(4, "H", divisor=100),
        "gfx_activity": Field(42, "H"),
        "average_power": Field(112, "I", divisor=1000),
        "gfx_clock": Field(174, "H"),
    },
}

# The eight records of the partitions: where they start, their size and their layout.
RECORDS: dict[tuple[int, int], tuple[int, int, Layout]] = {
    (1, 6): (312, 168, _engines(0, 32)),
    (1, 7): (344, 232, _engines(0, 32) | _run(168, "Q", XCC_VIOLATIONS[3], length=8)),
    (1, 8): (344, 440, _engines(0, 40) | _run(184, "Q", *XCC_VIOLATIONS, length=8)),
}

# Version 1.0 of a partition's own `xcp_metrics`.
PARTITION = _engines(48, 40) | _run(232, "Q", *XCC_VIOLATIONS, length=8)

# The ids of the self-describing format.
TAGS: dict[int, str] = {
    first + n: name
    for first, names in {
        0: ("junction", "memory", "vr", "power", "gfx_activity", "umc_activity"),
        6: ("vram_bandwidth", "energy"),
        9: ("samples", *RESIDENCIES),
        16: ("pcie_lanes", "pcie_speed"),
        22: (*_PCIE_COUNTERS, "naks_sent", "naks_received"),
        29: ("xgmi_read", "xgmi_written", "xgmi_status"),
        33: ("gfx_clock", "soc_clock", "video_clock", "data_clock", "memory_clock"),
        40: ("gfx_busy", "jpeg_busy", "vcn_busy"),
        44: (*XCC_VIOLATIONS, "hbm"),
    }.items()
    for n, name in enumerate(names)
}
