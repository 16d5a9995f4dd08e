"""What is known about each chip that its files do not say."""

from amdcore.model import Profile

_PARTITIONS = {"SPX": 1, "DPX": 2, "TPX": 3, "QPX": 4}
COMPUTE_MODES = (*_PARTITIONS, "CPX")

# XCCs, and the NPS modes that each compute mode allows.
_Layouts = tuple[int, dict[str, tuple[int, ...]]]
_MI300X: _Layouts = (8, {"SPX": (1,), "DPX": (1, 2), "QPX": (1, 4), "CPX": (1, 4)})
_MI308X: _Layouts = (4, {"SPX": (1,), "DPX": (1, 2), "CPX": (1, 4)})
_MI300A: _Layouts = (6, {"SPX": (1,), "TPX": (1, 4), "CPX": (1, 4)})
_MI350X: _Layouts = (8, {"SPX": (1,), "DPX": (1, 2), "QPX": (1, 2), "CPX": (1, 2)})

_INSTINCT: dict[int, tuple[str, _Layouts | None]] = {
    0x740F: ("MI210", None),
    0x74A0: ("MI300A", _MI300A),
    0x74A1: ("MI300X", _MI300X),
    0x74A2: ("MI308X", _MI308X),
    0x74A5: ("MI325X", _MI300X),
    0x74B5: ("MI300X VF", _MI300X),
    0x75A0: ("MI350X", _MI350X),
    0x75A3: ("MI355X", _MI350X),
    0x75B0: ("MI350X VF", _MI350X),
    0x75B3: ("MI355X VF", _MI350X),
}
VIRTUAL_FUNCTIONS = frozenset({0x74B5, 0x75B0, 0x75B3})

# The driver's family of each integrated graphics target.
_APU_FAMILIES = {
    "gfx700": "KV",
    "gfx801": "CZ",
    "gfx902": "RV",
    "gfx909": "RV",
    "gfx90c": "RV",
    "gfx1033": "VGH",
    "gfx1035": "YC",
    "gfx1036": "GC_10_3_6",
    "gfx1103": "GC_11_0_1",
    **{f"gfx115{n}": "GC_11_5_0" for n in range(4)},
}
_FAMILIES = {"6": "SI", "7": "CI", "8": "VI", "9": "AI", "10": "NV", "11": "GC_11_0_0"}


def name(pci_id: int) -> str | None:
    """For Instinct parts, which a distribution's amdgpu.ids is often too old to list."""
    return f"AMD Instinct {_INSTINCT[pci_id][0]}" if pci_id in _INSTINCT else None


def gfx_target(version: int | None) -> str | None:
    if not version:
        return None
    return f"gfx{version // 10000}{version // 100 % 100:x}{version % 100:x}"


def family(target: str) -> str | None:
    if target.startswith("gfx120"):
        return "GC_12_0_0"
    return _APU_FAMILIES.get(target) or _FAMILIES.get(target[3:-2])


def is_integrated(target: str | None) -> bool:
    """MI300A shares its memory with the CPU too, but is what its node is for: it is not one."""
    return target in _APU_FAMILIES


def partition_count(pci_id: int, mode: str | None, xccs_seen: int = 0) -> int | None:
    """How many devices a GPU has in a compute mode."""
    if mode == "CPX":
        return _layouts(pci_id, xccs_seen, (), ())[0] or None
    return _PARTITIONS.get(mode or "")


def profiles(
    pci_id: int,
    xccs_seen: int,
    available: tuple[str, ...],
    memory_mode: str | None,
    memory_modes: tuple[str, ...],
) -> tuple[Profile, ...]:
    """The chip's table, narrowed by what the driver offers, since firmware can offer less.

    An older driver lists every mode that fits the XCC count, so a listed mode is not taken as
    proof that it suits the present memory mode.
    """
    present = (memory_mode,) if memory_mode else ()
    xccs, allowed = _layouts(pci_id, xccs_seen, available, present)
    found = []
    for mode, numbers in allowed.items():
        count = _PARTITIONS.get(mode, xccs)
        usable = tuple(
            nps
            for nps in (f"NPS{number}" for number in numbers)
            if (nps in memory_modes or not memory_modes)
            and (nps != memory_mode or mode in available)
        )
        if usable and xccs:
            found.append(Profile(mode, count, xccs // count, usable))
    return tuple(found)


def _layouts(
    pci_id: int, xccs_seen: int, available: tuple[str, ...], present: tuple[str, ...]
) -> _Layouts:
    known = _INSTINCT.get(pci_id, ("", None))[1]
    # Of a chip that is newer than the table, only what the driver says now is known.
    numbers = tuple(int(nps[3:]) for nps in present)
    return known or (xccs_seen, dict.fromkeys(available, numbers))
