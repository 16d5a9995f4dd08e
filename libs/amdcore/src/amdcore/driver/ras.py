"""A GPU's error counters: ECC by block, RAS events, bad pages and PCIe AER."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache

from amdcore.driver import sysfs

BLOCKS = (
    *("umc", "sdma", "gfx", "mmhub", "athub", "bif", "hdp", "xgmi_wafl", "df", "smn"),
    *("sem", "mp0", "mp1", "fuse", "mca", "vcn", "jpeg", "ih", "mpio", "mmsch"),
)
_PAGES_LIMIT = 1 << 20
_COUNT = re.compile(r"^(ue|ce|de): *([0-9]{1,19})\s*$", re.M)
_EVENT = re.compile(
    r"^(Fatal Error|Poison Creation|Poison Consumption): count:([0-9]{1,19})\b", re.M
)
_FAILED_PAGE = re.compile(r"^(0x[0-9a-fA-F]{1,16}) *: *0x[0-9a-fA-F]+ *: *F\s*$", re.M)
_AER_TOTAL = re.compile(r"^TOTAL_ERR_\w+ ([0-9]{1,19})\s*$", re.M)


@dataclass(frozen=True)
class Ecc:
    # By block, then by kind: ue, ce or de. What could not be read is left out.
    blocks: Mapping[str, Mapping[str, int]]
    recovering: bool = False  # the driver answers no query while it resets the GPU


def read_ecc(device: str) -> Ecc:
    """`device` is the PCI directory. It asks the firmware, so it is slow and can hang."""
    blocks: dict[str, dict[str, int]] = {}
    recovering = False
    for name in sysfs.names(f"{device}/ras"):
        block = name.removeprefix("aca_").removesuffix("_err_count").removeprefix("pcie_")
        if block == name or block not in BLOCKS:
            continue
        content = sysfs.text(f"{device}/ras/{name}") or ""
        recovering |= "inaccessible" in content
        for kind, count in parse_counts(content).items():
            counts = blocks.setdefault(block, {})
            counts[kind] = max(count, counts.get(kind, 0))
    return Ecc(blocks, recovering and not blocks)


def read_failed_pages(device: str) -> list[str]:
    try:
        # Unlike an ordinary attribute, it comes a page at a time.
        with open(f"{device}/ras/gpu_vram_bad_pages", "rb") as file:
            return parse_failed_pages(file.read(_PAGES_LIMIT).decode(errors="replace"))
    except OSError:
        return []


@lru_cache(maxsize=64)
def parse_counts(content: str) -> Mapping[str, int]:
    return {kind: int(count) for kind, count in _COUNT.findall(content)}


def parse_events(content: str) -> dict[str, int]:
    return {name: int(count) for name, count in _EVENT.findall(content)}


def parse_failed_pages(content: str) -> list[str]:
    """The pages that could not be retired. Retired and pending ones do no harm."""
    return [hex(int(page, 16)) for page in _FAILED_PAGE.findall(content)]


def parse_aer(content: str) -> int | None:
    match = _AER_TOTAL.search(content)
    return int(match[1]) if match else None
