"""The state of a simulated machine, from which all of its files are rendered."""

import hashlib
import uuid
from dataclasses import dataclass, field
from typing import Any, TypeVar

from amdsim.models import MIB, Model
from amdsim.tree import Content, Files

T = TypeVar("T")
OLD_KERNEL, NEW_KERNEL = "6.12", "7.2"


def digest(*parts: object) -> int:
    """64 bits that look random and are the same in every run."""
    return int.from_bytes(hashlib.sha256(repr(parts).encode()).digest()[:8]) or 1


@dataclass(frozen=True)
class Slot:
    """A DRM device. A GPU's first is its PCI device's; the rest are platform devices."""

    card: int
    render: int | None
    platform: str | None = None


@dataclass(eq=False)
class Extensible:
    _parts: dict[type, Any] = field(default_factory=dict, init=False, repr=False)

    def part(self, cls: type[T]) -> T:
        """The state that one group of files keeps here, made on first use."""
        if cls not in self._parts:
            self._parts[cls] = cls()
        found: T = self._parts[cls]
        return found


@dataclass(eq=False)
class SimGpu(Extensible):
    model: Model
    bdf: str
    serial: int = 0
    socket: int = 0
    hive: int = 0
    compute: str | None = None
    memory: str | None = None
    on_bus: bool = True
    suspended: bool = False
    slots: list[Slot] = field(default_factory=list)  # empty while the driver is not bound
    kfd_limit: int | None = None  # KFD lists at most this many of its partitions
    # Replaces files of the PCI directory; None removes one.
    files: dict[str, Content | None] = field(default_factory=dict)

    @property
    def directory(self) -> str:
        return f"sys/devices/pci{self.bdf[:-5]}/{self.bdf}"

    @property
    def partitions(self) -> int:
        return self.model.partitions(self.compute)

    @property
    def listed(self) -> range:
        """The partitions that KFD lists."""
        limit = self.partitions if self.kfd_limit is None else self.kfd_limit
        return range(min(self.partitions, len(self.slots), limit))

    def gpu_id(self, partition: int) -> int:
        return digest(self.bdf, self.compute, partition) % 0xFFFF + 1

    def vram(self, partition: int) -> int:
        """The last partition is the smaller one."""
        if self.partitions == 1:
            return self.model.vram
        share = -(-self.model.vram // (self.partitions * 16 * MIB)) * 16 * MIB
        return min(share, self.model.vram - share * partition)


@dataclass(frozen=True)
class Display:
    """Another vendor's card, which takes a card number before the GPUs do."""

    bdf: str
    vendor: int
    driver: str
    slot: Slot


@dataclass
class Workload:
    """A process that has opened /dev/kfd."""

    pid: int
    vram: dict[tuple[str, int], int]  # by (BDF, partition), for every device that it may use
    name: str = "python3"
    pod_uid: str | None = None
    container: str = "main"
    cu_occupancy: int = 0


@dataclass(eq=False)
class Machine(Extensible):
    gpus: list[SimGpu] = field(default_factory=list)  # in the description's order
    about: str = ""
    kernel: str = NEW_KERNEL
    sockets: int = 1
    platform_prefix: str = "amdgpu_xcp_"
    drm_minors: int = 1 << 20
    cgroup_driver: str = "systemd"
    displays: list[Display] = field(default_factory=list)
    driver_loaded: bool = True
    has_kfd: bool = True
    peer_to_peer: bool = True  # without it, GPUs of different hives have no link at all
    kfd_order: list[SimGpu] = field(default_factory=list)
    generation: int = 0
    captured_topology: Files | None = None  # shown in place of a rendered one until a change
    workloads: dict[int, Workload] = field(default_factory=dict)
    boot_id: str = field(default_factory=lambda: str(uuid.uuid4()))
    files: dict[str, Content | None] = field(default_factory=dict)  # as a GPU's, from the root

    def bind(self, gpu: SimGpu) -> None:
        """Takes the lowest free minors, and seven spare DRM devices whatever the mode."""
        wanted = 8 if gpu.model.modes and not gpu.model.virtual else 1
        while len(gpu.slots) < wanted:
            taken = [d.slot for d in self.displays] + [s for g in self.gpus for s in g.slots]
            card = _lowest_free({slot.card for slot in taken}, 0)
            if card >= self.drm_minors:
                break
            names = {slot.platform for slot in taken}
            platforms = (f"{self.platform_prefix}{n}" for n in range(len(names) + 1))
            platform = next(name for name in platforms if name not in names) if gpu.slots else None
            gpu.slots.append(Slot(card, _lowest_free({s.render for s in taken}, 128), platform))
        self.relist(gpu)

    def unbind(self, gpu: SimGpu) -> None:
        gpu.slots = []
        self.relist(gpu)

    def relist(self, gpu: SimGpu) -> None:
        """KFD drops the GPU's nodes and appends its new ones, so other GPUs' numbers shift."""
        self.kfd_order = [other for other in self.kfd_order if other is not gpu]
        self.kfd_order += [gpu] if gpu.slots else []
        self.generation += 1
        self.captured_topology = None


def _lowest_free(taken: set[Any], first: int) -> int:
    return next(number for number in range(first, first + len(taken) + 1) if number not in taken)
