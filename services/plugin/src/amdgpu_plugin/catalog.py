"""What the node has to offer: each device under a resource name and an id."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from amdcore.driver.pci import BDF
from amdcore.model import Device, Gpu, Inventory
from amdgpu_plugin import exclusion
from amdgpu_plugin.grants import Share
from amdgpu_plugin.settings import PluginSettings

GPU_RESOURCE = "amd.com/gpu"
# AMD's network cards and NPUs are amd.com resources too.
_OURS = re.compile(r"amd\.com/(gpu|[a-z]px_nps\d)")


@dataclass(frozen=True)
class Offer:
    id: str
    gpu: Gpu
    device: Device
    share: Share


@dataclass(frozen=True)
class Catalog:
    inventory: Inventory  # without the excluded GPUs
    resources: Mapping[str, Mapping[str, Offer]]  # by name, then id
    warnings: tuple[str, ...] = ()


def build(found: Inventory, settings: PluginSettings) -> Catalog:
    inventory = exclusion.without(found, settings.exclude)
    mixed = settings.resource_naming_strategy == "mixed"
    warnings = [
        f"--exclude {selector} matches no GPU"
        for selector in settings.exclude
        if found.gpus and selector != "integrated"
        if not any(exclusion.matches(selector, gpu) for gpu in found.gpus)
    ]
    resources: dict[str, dict[str, Offer]] = {}
    for gpu in inventory.gpus:
        if mixed and gpu.mode_unreadable and not gpu.virtual:
            # Under a guessed name, a pod that wants a whole GPU could get an eighth of one.
            warnings.append(f"{gpu.bdf} is not offered until its modes can be read")
            continue
        name = f"amd.com/{gpu.style}" if mixed and gpu.style else GPU_RESOURCE
        for device in gpu.devices:
            offer = Offer(device.id, gpu, device, Share.whole(device))
            resources.setdefault(name, {})[offer.id] = offer
    styles = sorted({gpu.style for gpu in inventory.gpus if gpu.style and gpu.devices})
    if len(styles) > 1 and not mixed:
        warnings.append(
            f"this node is heterogeneous ({', '.join(styles)}) and lists every device as "
            f"{GPU_RESOURCE}; --resource-naming-strategy=mixed lets pods choose"
        )
    return Catalog(inventory, resources, tuple(warnings))


def is_ours(resource: str) -> bool:
    return _OURS.fullmatch(resource) is not None


def share_of(id: str, inventory: Inventory) -> Share:
    """What an id stands for, whichever settings or plugin it was granted under."""
    device = next((device for device in inventory.devices if device.id == id), None)
    return Share.whole(device) if device else Share(id if BDF.fullmatch(id) else "", 0, id)
