"""A node's GPUs as immutable values. `None` always means unknown, never zero."""

from dataclasses import dataclass
from functools import cached_property

XGMI, PCIE, OTHER_LINK = "xgmi", "pcie", "other"


@dataclass(frozen=True)
class Device:
    """What ROCm sees as one GPU: a whole one, or a partition. (bdf, partition) identifies it."""

    id: str  # the kubelet's name for it: the BDF, or the amdgpu_xcp directory's name
    bdf: str  # of the physical GPU
    partition: int
    kfd_node: int  # orders devices as ROCr does; shifts when any GPU is repartitioned
    render_minor: int
    cus: int
    simds: int
    xccs: int = 1
    card: int | None = None
    kfd_gpu_id: int | None = None  # names KFD's per-process files
    shader_arrays: int | None = None
    shader_engines: int | None = None
    vram_bytes: int | None = None
    queue_slots: int | None = None
    rocr_uuid: str | None = None  # older drivers give all partitions of a GPU the same one
    smi_uuid: str | None = None

    @property
    def render_node(self) -> str:
        return f"/dev/dri/renderD{self.render_minor}"

    @property
    def nodes(self) -> tuple[str, ...]:
        card = () if self.card is None else (f"/dev/dri/card{self.card}",)
        return (*card, self.render_node)


@dataclass(frozen=True)
class Profile:
    """A compute mode that a GPU supports, and the memory modes that go with it."""

    compute_mode: str
    partitions: int
    xccs: int  # in each partition
    memory_modes: tuple[str, ...]


@dataclass(frozen=True)
class Firmware:
    block: str
    version: int
    feature: int | None = None


@dataclass(frozen=True)
class Gpu:
    """A physical GPU or a virtual function that is bound to amdgpu."""

    bdf: str
    pci_id: int
    devices: tuple[Device, ...] = ()  # the usable ones, by partition; may be none
    product_name: str | None = None  # the board's own
    market_name: str | None = None
    serial: str | None = None  # 16 hex digits
    gfx_target: str | None = None
    numa_node: int | None = None
    hive: str | None = None
    integrated: bool = False
    virtual: bool = False
    compute_mode: str | None = None  # such as CPX
    memory_mode: str | None = None  # such as NPS4
    mode_unreadable: bool = False  # it may have modes, and they could not be read
    compute_modes: tuple[str, ...] = ()  # what the driver accepts under this memory mode
    memory_modes: tuple[str, ...] = ()  # what the driver can switch to; empty when it cannot
    profiles: tuple[Profile, ...] = ()
    firmware: tuple[Firmware, ...] = ()

    @property
    def name(self) -> str:
        return self.market_name or self.product_name or f"AMD GPU {self.pci_id:04x}"

    @property
    def is_split(self) -> bool:
        """Whether its devices are partitions, even if KFD lists only one of them."""
        return len(self.devices) > 1 or (
            not self.virtual and self.compute_mode not in (None, "SPX")
        )

    @property
    def style(self) -> str | None:
        """Both modes as resource names and labels spell them, such as `cpx_nps4`."""
        # A guest's view of the modes need not be the host's, so it names nothing.
        if self.virtual or not (self.compute_mode and self.memory_mode):
            return None
        return f"{self.compute_mode}_{self.memory_mode}".lower()


@dataclass(frozen=True)
class Link:
    """The best path between two physical GPUs; `a` sorts before `b`."""

    a: str
    b: str
    kind: str
    weight: int | None = None


@dataclass(frozen=True)
class Problem:
    """Why something is missing from the inventory."""

    code: str
    message: str
    remedy: str
    bdf: str | None = None


@dataclass(frozen=True)
class Inventory:
    gpus: tuple[Gpu, ...] = ()  # by BDF
    links: tuple[Link, ...] = ()
    problems: tuple[Problem, ...] = ()
    driver_version: str | None = None
    driver_src_version: str | None = None

    @cached_property
    def devices(self) -> tuple[Device, ...]:
        return tuple(device for gpu in self.gpus for device in gpu.devices)

    def gpu(self, bdf: str) -> Gpu | None:
        return next((gpu for gpu in self.gpus if gpu.bdf == bdf), None)

    def link(self, a: str, b: str) -> Link | None:
        return self._links.get((min(a, b), max(a, b)))

    @cached_property
    def _links(self) -> dict[tuple[str, str], Link]:
        return {(link.a, link.b): link for link in self.links}
