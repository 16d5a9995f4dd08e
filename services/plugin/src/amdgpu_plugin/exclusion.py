"""Which GPUs the operator keeps away from Kubernetes."""

import re
from collections.abc import Sequence
from dataclasses import replace

from amdcore import values
from amdcore.documents import Document
from amdcore.driver.pci import BDF
from amdcore.model import Gpu, Inventory

_FORMS = re.compile(
    rf"integrated|{BDF.pattern}|gfx[0-9a-f]{{3,4}}|0x[0-9a-f]{{4}}|gpu-[0-9a-f]{{16}}"
    r"|[0-9a-f]{8}-0000-1000-80[0-9a-f]{2}-[0-9a-f]{12}"
)


def parse(value: Document) -> tuple[str, ...]:
    selectors = []
    for word in values.words(value):
        lower = word.lower()
        # lspci leaves out the domain, and labels leave out the 0x.
        spelt = next(filter(_FORMS.fullmatch, (lower, f"0000:{lower}", f"0x{lower}")), None)
        if spelt is None:
            raise ValueError(
                f"{word!r} is not a BDF (0000:05:00.0), a UUID, a PCI id (0x74a1), "
                "a gfx target (gfx1103) or `integrated`"
            )
        selectors.append(spelt)
    return tuple(selectors)


def parse_with_cards(value: Document) -> tuple[str, ...]:
    """HAMi's plugin also takes card numbers, although they can change with a reboot."""
    words = [word.lower() for word in values.words(value)]
    return tuple(w if re.fullmatch("card[0-9]{1,7}", w) else parse(w)[0] for w in words)


def matches(selector: str, gpu: Gpu) -> bool:
    if selector == "integrated":
        return gpu.integrated
    if len(selector) == 36:
        uuids = (device.smi_uuid for device in gpu.devices if device.smi_uuid)
        return _serial(selector) in (gpu.serial, *map(_serial, uuids))
    names = {gpu.bdf, gpu.gfx_target, f"0x{gpu.pci_id:04x}", f"gpu-{gpu.serial}"}
    names |= {f"card{device.card}" for device in gpu.devices}
    return selector in names | {(device.rocr_uuid or "").lower() for device in gpu.devices}


def _serial(smi_uuid: str) -> str:
    """An AMD SMI UUID holds the serial around an index that depends on mode and version."""
    return smi_uuid[:2] + smi_uuid[21:23] + smi_uuid[24:]


def without(inventory: Inventory, selectors: Sequence[str]) -> Inventory:
    """A GPU whose serial cannot be read for now may be one that a UUID excludes, so it waits."""
    by_uuid = any(len(selector) == 36 or selector.startswith("gpu-") for selector in selectors)
    kept = (
        gpu
        for gpu in inventory.gpus
        if not (by_uuid and gpu.mode_unreadable and not gpu.serial)
        if not any(matches(selector, gpu) for selector in selectors)
    )
    return replace(inventory, gpus=tuple(kept))
