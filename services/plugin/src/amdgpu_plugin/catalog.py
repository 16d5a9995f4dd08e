"""What the node has to offer: each device, or each slice of one, under a resource and an id."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from amdcore.driver.pci import BDF
from amdcore.model import Device, Gpu, Inventory
from amdgpu_plugin import exclusion, sharing, slices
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
    refusals: tuple[str, ...] = ()  # of GPUs that cannot be sliced as the settings ask
    # Under HAMi's scheduler an id only counts a container; the scheduler chooses the device.
    pooled: bool = False


def build(found: Inventory, settings: PluginSettings) -> Catalog:
    excluded = (*settings.exclude, *settings.exclude_gpus)
    inventory = exclusion.without(found, excluded)
    mixed = settings.resource_naming_strategy == "mixed"
    selectors = [("--exclude", selector) for selector in excluded]
    selectors += [("sharing:", selector) for rule in settings.sharing for selector in rule.gpus]
    warnings = [
        f"{setting} {selector} matches no GPU"
        for setting, selector in selectors
        if found.gpus and selector != "integrated"
        if not any(exclusion.matches(selector, gpu) for gpu in found.gpus)
    ]
    refusals = []
    resources: dict[str, dict[str, Offer]] = {}
    for gpu in inventory.gpus:
        if mixed and gpu.mode_unreadable and not gpu.virtual:
            # Under a guessed name, a pod that wants a whole GPU could get an eighth of one.
            warnings.append(f"{gpu.bdf} is not offered until its modes can be read")
            continue
        name = f"amd.com/{gpu.style}" if mixed and gpu.style else GPU_RESOURCE
        rule = sharing.rule_for(gpu, settings.rules)
        if refusal := _too_many(gpu, rule):
            refusals.append(refusal)
            continue
        warnings += _queue_warnings(gpu, rule.slices)
        for device in gpu.devices:
            resource, shares = name, {device.id: Share.whole(device)}
            if rule.slices:
                resource = rule.resource or f"{name}-slice"
                shares = slices.cut(gpu, device, rule.slices, rule.time_share)
            offers = resources.setdefault(resource, {})
            offers |= {id: Offer(id, gpu, device, share) for id, share in shares.items()}
    styles = sorted({gpu.style for gpu in inventory.gpus if gpu.style and gpu.devices})
    if len(styles) > 1 and not mixed:
        warnings.append(
            f"this node is heterogeneous ({', '.join(styles)}) and lists every device as "
            f"{GPU_RESOURCE}; --resource-naming-strategy=mixed lets pods choose"
        )
    return Catalog(inventory, resources, (*refusals, *warnings), tuple(refusals))


def _too_many(gpu: Gpu, rule: sharing.Rule) -> str | None:
    if not rule.slices or not gpu.devices:
        return None
    most = min(slices.most(gpu, device, rule.time_share) for device in gpu.devices)
    if rule.slices <= most:
        return None
    why = f"the largest count that it can honour is {most}" if most else "its size is unknown"
    return f"{gpu.bdf} ({gpu.name}) is not offered as {rule.slices} slices: {why}"


def _queue_warnings(gpu: Gpu, count: int) -> list[str]:
    slots = min((device.queue_slots for device in gpu.devices if device.queue_slots), default=count)
    message = (
        f"{gpu.bdf} has {slots} hardware queue slots for {count} slices; with more queues than "
        "slots, the driver makes the containers take turns"
    )
    return [message] if count > slots else []


def is_ours(resource: str, ids: Sequence[str]) -> bool:
    """Slices can have been offered under any name, but their ids tell them apart."""
    return _OURS.fullmatch(resource) is not None or all(map(slices.is_slice, ids))


def share_of(id: str, inventory: Inventory) -> Share:
    """What an id stands for, whichever settings or plugin it was granted under."""
    name = slices.device_id(id)
    return slices.share_of(id, inventory) or Share(name if BDF.fullmatch(name) else "", 0, name)
