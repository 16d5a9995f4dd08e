"""The GPU models that can be simulated. Deliberately not shared with amdcore's tables."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

MIB, GIB = 1 << 20, 1 << 30


@dataclass(frozen=True)
class Model:
    pci_id: int
    gfx_version: int
    cus: int
    vram: int
    arrays: int  # shader arrays per XCC
    xccs: int = 1
    revision: int = 0
    queues: int = 24
    product_name: str | None = None
    # The memory modes that each compute mode allows; empty for a GPU without partitions.
    modes: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    memory_switchable: bool = False
    carve_out: int | None = None  # an APU's; its `vram` is then system memory
    virtual: bool = False

    @property
    def rdna(self) -> bool:
        return self.gfx_version >= 100000

    def partitions(self, compute: str | None) -> int:
        return {"DPX": 2, "TPX": 3, "QPX": 4, "CPX": self.xccs}.get(compute or "", 1)


def _modes(**numbers: str) -> dict[str, tuple[str, ...]]:
    return {mode: tuple(f"NPS{digit}" for digit in digits) for mode, digits in numbers.items()}


_MI300X = Model(
    0x74A1,
    90402,
    304,
    196592 * MIB,
    4,
    xccs=8,
    product_name="AMD Instinct MI300X OAM",
    modes=_modes(SPX="1", DPX="12", QPX="14", CPX="14"),
    memory_switchable=True,
)
_RDNA2 = Model(0x73BF, 100300, 80, 16368 * MIB, 8, revision=0xC0, queues=8)

MODELS = {
    "vega10": Model(0x6860, 90000, 64, 16368 * MIB, 4, revision=1),
    "mi210": Model(
        0x740F, 90010, 104, 65520 * MIB, 8, revision=2, product_name="AMD Instinct MI210"
    ),
    "mi300x": _MI300X,
    "mi300x-vf": replace(
        _MI300X, pci_id=0x74B5, product_name=None, memory_switchable=False, virtual=True
    ),
    "mi300a": replace(
        _MI300X,
        pci_id=0x74A0,
        xccs=6,
        cus=228,
        vram=96 * GIB,
        product_name="",
        carve_out=0,
        modes=_modes(SPX="1", TPX="14", CPX="14"),
        memory_switchable=False,
    ),
    "mi308x": replace(
        _MI300X,
        pci_id=0x74A2,
        xccs=4,
        cus=80,
        product_name="AMD Instinct MI308X OAM",
        modes=_modes(SPX="1", DPX="12", CPX="14"),
    ),
    "mi325x": replace(
        _MI300X, pci_id=0x74A5, vram=262128 * MIB, product_name="AMD Instinct MI325 OAM"
    ),
    "mi355x": replace(
        _MI300X,
        pci_id=0x75A3,
        gfx_version=90500,
        cus=256,
        vram=294896 * MIB,
        product_name="AMD Instinct MI355 OAM",
        modes=_modes(SPX="1", DPX="12", QPX="12", CPX="12"),
    ),
    "rx6900xt": _RDNA2,
    "rx7600s": replace(
        _RDNA2, pci_id=0x7480, gfx_version=110002, cus=28, vram=8176 * MIB, arrays=4, revision=0xC3
    ),
    "rx7800xt": replace(_RDNA2, pci_id=0x747E, gfx_version=110001, cus=60, arrays=6, revision=0xC8),
    "rx9070xt": replace(
        _RDNA2, pci_id=0x7550, gfx_version=120001, cus=64, vram=16304 * MIB, queues=4
    ),
    "phoenix": Model(
        0x15BF, 110003, 12, 31433977856, 2, revision=0xC1, queues=8, carve_out=4 * GIB
    ),
    "strix-halo": Model(
        0x1586, 110501, 40, 120 * GIB, 4, revision=0xC1, queues=8, carve_out=512 * MIB
    ),
}
