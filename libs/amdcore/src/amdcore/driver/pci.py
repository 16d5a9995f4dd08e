"""What a physical GPU's own PCI directory says about it."""

import os
import re
from dataclasses import replace
from functools import cache
from pathlib import Path

from amdcore import asics
from amdcore.driver import sysfs
from amdcore.host import Host
from amdcore.model import Firmware, Gpu

BDF = re.compile(r"[0-9a-f]{4,8}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]")
_AMD = 0x1002
_GPU_CLASSES = (0x03, 0x12)  # display controller, processing accelerator
_NPS = re.compile(r"NPS[1-9]")
_DEBUGFS_LINE = re.compile(
    r"^(\w+) feature version: (\d{1,10})\b.*?firmware version: 0x([0-9a-fA-F]{1,16})\b",
    re.MULTILINE,
)


def bound(host: Host) -> list[str]:
    """The BDFs of the devices that amdgpu drives."""
    found: set[str] = set()
    for directory in ("/sys/bus/pci/drivers/amdgpu", "/sys/module/amdgpu/drivers/pci:amdgpu"):
        found.update(filter(BDF.fullmatch, sysfs.names(host.path(directory))))
    return sorted(found)


def on_bus(host: Host) -> dict[str, str | None]:
    """Every AMD GPU on the PCI bus, with the name of its driver."""
    found = {}
    for bdf in sysfs.names(host.path("/sys/bus/pci/devices")):
        base = host.pci(bdf)
        if sysfs.number(base / "vendor", 16) != _AMD:
            continue
        if (sysfs.number(base / "class", 16) or 0) >> 16 in _GPU_CLASSES:
            driver = base / "driver"
            found[bdf] = os.path.basename(os.path.realpath(driver)) if driver.exists() else None
    return found


def read_gpu(host: Host, bdf: str, kfd_pci_id: int) -> Gpu:
    """A GPU without what KFD knows. It reads no file that wakes the GPU, but it can hang."""
    base = host.pci(bdf)
    pci_id = (sysfs.number(base / "device", 16) or kfd_pci_id) & 0xFFFF
    serial = sysfs.number(base / "unique_id", 16)
    numa_node = sysfs.number(base / "numa_node")
    gpu = Gpu(
        bdf,
        pci_id,
        product_name=sysfs.text(base / "product_name"),
        market_name=_market_name(host, pci_id, sysfs.number(base / "revision", 16)),
        serial=f"{serial:016x}" if serial and serial > 0 else None,
        numa_node=numa_node if numa_node is not None and 0 <= numa_node < 1 << 16 else None,
        virtual=pci_id in asics.VIRTUAL_FUNCTIONS or (base / "physfn").exists(),
        firmware=_firmware(host, bdf),
    )
    return _with_modes(gpu, base) if (base / "current_compute_partition").exists() else gpu


def _with_modes(gpu: Gpu, base: Path) -> Gpu:
    def words(name: str) -> list[str]:
        return (sysfs.text(base / name) or "").upper().replace(",", " ").split()

    # Either file may also read UNKNOWN.
    compute = next(
        (w for w in words("current_compute_partition") if w in asics.COMPUTE_MODES), None
    )
    memory = next(filter(_NPS.fullmatch, words("current_memory_partition")), None)
    # Only a guest can read the mode and yet is offered no list of modes.
    unlisted = not (base / "available_compute_partition").exists()
    virtual = gpu.virtual or (unlisted and asics.name(gpu.pci_id) is None)
    lacks_memory = not memory and (base / "current_memory_partition").exists()
    return replace(
        gpu,
        virtual=virtual,
        compute_mode=compute,
        memory_mode=memory,
        mode_unreadable=not virtual and (not compute or lacks_memory),
        compute_modes=tuple(
            word for word in words("available_compute_partition") if word in asics.COMPUTE_MODES
        ),
        memory_modes=tuple(filter(_NPS.fullmatch, words("available_memory_partition"))),
    )


def _firmware(host: Host, bdf: str) -> tuple[Firmware, ...]:
    """From `fw_version/` and from debugfs, which alone has the feature versions."""
    found = {}
    directory = host.pci(bdf) / "fw_version"
    for name in sysfs.names(directory):
        version = sysfs.number(directory / name, 16)
        if name.endswith("_fw_version") and version is not None and version >= 0:
            block = name.removesuffix("_fw_version").upper()
            block = {"SDMA": "SDMA0", "SDMA2": "SDMA1"}.get(block, block)
            found[block] = Firmware(block, version)
    for entry in (bdf, *sysfs.numbered(host.pci(bdf) / "drm", "card")):
        if info := sysfs.text(host.path(f"/sys/kernel/debug/dri/{entry}/amdgpu_firmware_info")):
            for block, feature, digits in _DEBUGFS_LINE.findall(info):
                found[block] = Firmware(block, int(digits, 16), int(feature))
            break
    return tuple(found[block] for block in sorted(found))


def _market_name(host: Host, pci_id: int, revision: int | None) -> str | None:
    table = "/usr/share/libdrm/amdgpu.ids"
    known = _id_table(host.path(table)) or _id_table(Path(table))
    return known.get((pci_id, revision)) or asics.name(pci_id)


@cache
def _id_table(path: Path) -> dict[tuple[int, int | None], str]:
    try:
        content = path.read_text(errors="replace")
    except OSError:
        return {}
    rows = re.findall(r"^([0-9A-Fa-f]{4}),\s*([0-9A-Fa-f]{1,2}),[ \t]*(\S.*?)\s*$", content, re.M)
    return {(int(device, 16), int(revision, 16)): name for device, revision, name in rows[::-1]}
