"""Reads a node's GPU files, by name only.

Walking a GPU's directory would clear `xgmi_error`, block on `pcie_bw` and wake a sleeping card.
No device node is opened.
"""

import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import partial

from amdcore import asics
from amdcore.deadline import Readers
from amdcore.driver import kfd, pci, sensors, sysfs
from amdcore.errors import Failure
from amdcore.host import Host

_QUIET = (
    *("vendor", "device", "class", "revision", "subsystem_vendor", "subsystem_device", "uevent"),
    *("numa_node", "power/runtime_status", "power/control", "unique_id", "serial_number"),
    *("product_name", "product_number", "manufacturer", "vbios_version", "fw_version/*_version"),
    *("current_*_partition", "available_*_partition", "compute_partition_config/*_config*"),
    *("compute_partition_mem_alloc_mode", "mem_info_*", "aer_dev_*"),
)
_WAKING = (
    *("gpu_metrics", "gpu_busy_percent", "mem_busy_percent", "pp_dpm_*", "*_link_speed"),
    *("*_link_width", "pcie_replay_count", "ras/*_err_count", "ras/aca_*", "ras/event_state"),
    *("ras/gpu_vram_bad_pages", "hwmon/*/name", "hwmon/*/*_input", "hwmon/*/*_label"),
    *("hwmon/*/temp?_crit", "hwmon/*/temp?_emergency", "hwmon/*/power1_average"),
    "hwmon/*/power1_cap",
)
_TOPOLOGY = (
    *("generation_id", "system_properties", "nodes/*/properties", "nodes/*/gpu_id"),
    *("nodes/*/name", "nodes/*/mem_banks/*/properties", "nodes/*/*_links/*/properties"),
)
_FILE_LIMIT, _ATTEMPTS = 1 << 20, 5


@dataclass
class Capture:
    """Names are from the host's root, and none passes through a link."""

    files: dict[str, bytes] = field(default_factory=dict)
    links: dict[str, str] = field(default_factory=dict)
    directories: set[str] = field(default_factory=set)
    unread: dict[str, str] = field(default_factory=dict)  # the reason, by name


def collect(host: Host, patience: float = 10.0) -> Capture:
    for _ in range(_ATTEMPTS):
        before = kfd.generation(host)
        found = _Collector(host).collect(patience)
        if kfd.generation(host) == before:
            return found
    raise Failure("KFD's topology keeps changing; try again once the driver has settled")


class _Collector:
    def __init__(self, host: Host) -> None:
        self._host, self._root = host, host.root.resolve()
        self._found = Capture()

    def collect(self, patience: float) -> Capture:
        host, found = self._host, self._found
        self._read("sys/module/amdgpu", ("version", "srcversion"))
        self._read("sys/class/kfd/kfd/topology", _TOPOLOGY)
        self._enter("sys/class/kfd/kfd/proc")
        for node in sysfs.names(host.kfd / "topology/nodes"):
            self._enter(f"sys/class/kfd/kfd/topology/nodes/{node}")
        bound = pci.bound(host)
        for name in sysfs.names(host.path("/sys/class/drm")):
            owner = host.path(f"/sys/class/drm/{name}/device").resolve().name
            if "-" not in name and (owner in bound or owner.startswith("amdgpu_xcp")):
                self._read(f"sys/class/drm/{name}", ("dev",))
                self._enter(f"sys/class/drm/{name}/device")
        for name in ("kfd", *(f"dri/{name}" for name in sysfs.names(host.path("/dev/dri")))):
            if host.has_device(f"/dev/{name}"):
                found.files[f"dev/{name}"] = b""
        for bdf in bound:
            self._enter(f"sys/bus/pci/drivers/amdgpu/{bdf}")
            self._enter(f"sys/module/amdgpu/drivers/pci:amdgpu/{bdf}")
        jobs = {bdf: partial(self._gpu, bdf) for bdf in sorted({*bound, *pci.on_bus(host)})}
        names = Readers[str]().run(jobs, patience)
        if table := "".join(names.values()):
            found.files["usr/share/libdrm/amdgpu.ids"] = table.encode()
        late = {bdf: "as its reads hang" for bdf in jobs if bdf not in names}
        # Copies, since a read that hangs may yet return.
        return Capture(
            dict(found.files), dict(found.links), set(found.directories), found.unread | late
        )

    def _gpu(self, bdf: str) -> str:
        """Returns its line for libdrm's table of names, if that table is what names it."""
        base, device = f"sys/bus/pci/devices/{bdf}", self._host.pci(bdf)
        self._enter(f"{base}/driver")
        self._enter(f"{base}/physfn")
        self._read(base, _QUIET)
        for entry in (bdf, *sysfs.numbered(device / "drm", "card")):
            self._read(f"sys/kernel/debug/dri/{entry}", ("amdgpu_firmware_info",))
        gpu, revision = pci.read_gpu(self._host, bdf, 0), sysfs.number(device / "revision", 16)
        if sensors.asleep(str(device)):
            self._found.unread[f"the sensors of {bdf}"] = "so as not to wake the GPU"
        else:
            self._read(base, _WAKING)
        named = revision is not None and gpu.market_name != asics.name(gpu.pci_id)
        return f"{gpu.pci_id:04X},\t{revision:02X},\t{gpu.market_name}\n" if named else ""

    def _enter(self, name: str) -> str | None:
        """Records the way to a directory, and returns its name without links."""
        if not os.path.isdir(self._root / name):
            return None
        reached = ""
        for part in name.split("/"):
            step = f"{reached}/{part}".lstrip("/")
            target = (self._root / step).resolve()
            reached = step
            if (self._root / step).is_symlink() and target.is_relative_to(self._root / "sys"):
                reached = self._found.links[step] = str(target.relative_to(self._root))
        self._found.directories.add(reached)
        return reached

    def _read(self, directory: str, patterns: Iterable[str]) -> None:
        if (reached := self._enter(directory)) is None:
            return
        for path in (p for pattern in patterns for p in (self._root / reached).glob(pattern)):
            name = str(path.relative_to(self._root))
            try:
                with path.open("rb") as file:
                    self._found.files[name] = file.read(_FILE_LIMIT)
            except OSError as error:
                self._found.unread[name] = f"as reading gives {error.strerror}"
