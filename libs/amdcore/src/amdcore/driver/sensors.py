"""A GPU's sensors in text files: hwmon and the clock levels.

On some kernels reading any of them wakes the GPU, so ask `asleep` first.
"""

import re
from dataclasses import dataclass

from amdcore.driver import sysfs

_LEVEL = re.compile(r"^ *(S|[0-9]+):.*?([0-9]{1,6}) *mhz *(\*?)", re.M | re.I)
_UNLABELLED = {1: "edge", 2: "junction", 3: "mem"}


@dataclass(frozen=True)
class Thermometer:
    name: str  # edge, junction or memory
    path: str  # gives thousandths of a degree
    critical: float | None


@dataclass(frozen=True)
class Clock:
    """In MHz."""

    current: int | None = None
    lowest: int | None = None
    highest: int | None = None


def asleep(device: str) -> bool:
    return sysfs.text(f"{device}/power/runtime_status") in ("suspended", "suspending", "resuming")


def hwmon(device: str) -> str | None:
    numbers = sysfs.numbered(f"{device}/hwmon", "hwmon")
    return f"{device}/hwmon/hwmon{numbers[0]}" if numbers else None


def thermometers(directory: str) -> list[Thermometer]:
    found, names = [], sysfs.names(directory)
    for number, usual in _UNLABELLED.items():
        if f"temp{number}_input" in names:
            stem = f"{directory}/temp{number}"
            label, critical = sysfs.text(f"{stem}_label") or usual, scaled(f"{stem}_crit", 1e3)
            name = "memory" if label == "mem" else label
            found.append(Thermometer(name, f"{stem}_input", max(critical or 0, 0) or None))
    return found


def scaled(path: str, divisor: float) -> float | None:
    value = sysfs.number(path)
    return None if value is None else value / divisor


def read_hwmon(device: str) -> dict[str, float]:
    """Under the names and in the units of the `gpu_metrics` fields."""
    if (directory := hwmon(device)) is None:
        return {}
    found = {sensor.name: scaled(sensor.path, 1e3) for sensor in thermometers(directory)} | {
        "average_power": scaled(f"{directory}/power1_average", 1e6),
        "power": scaled(f"{directory}/power1_input", 1e6),
        "gfx_clock": scaled(f"{directory}/freq1_input", 1e6),
        "memory_clock": scaled(f"{directory}/freq2_input", 1e6),
    }
    return {name: value for name, value in found.items() if value is not None}


def parse_clock(content: str) -> Clock:
    """A `pp_dpm_*` file. Its level S is deep sleep, which lies outside the range."""
    levels = _LEVEL.findall(content)
    awake = [int(mhz) for level, mhz, _ in levels if level.isdigit()]
    current = next((int(mhz) for _, mhz, chosen in levels if chosen), None)
    return Clock(current, min(awake, default=None), max(awake, default=None))


def parse_link_speed(content: str) -> float | None:
    match = re.match(r"([0-9]{1,3}(?:\.[0-9])?) GT/s", content)
    return float(match[1]) if match else None
