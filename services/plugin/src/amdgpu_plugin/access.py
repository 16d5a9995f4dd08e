"""What a container needs in order to use what it was granted."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import amvgpu
from amdcore.model import Device, Inventory
from amdgpu_plugin import cdi, masks
from amdgpu_plugin.enforcement import hook_files
from amdgpu_plugin.grants import MIB, Grant
from amdgpu_plugin.settings import PluginSettings


@dataclass(frozen=True)
class Access:
    device_nodes: tuple[str, ...]
    cdi_names: tuple[str, ...] = ()
    env: Mapping[str, str] = field(default_factory=dict)
    mounts: tuple[hook_files.Mount, ...] = ()


def to(grant: Grant, inventory: Inventory, settings: PluginSettings, *, with_cdi: bool) -> Access:
    """Device nodes are always named, since some runtimes ignore CDI without a word."""
    devices = _devices(grant, inventory)
    env = {}
    if grant.sliced or settings.hami:
        env = _environment(limits(grant, inventory, settings), grant.sliced)
    if grant.hook_directory:
        env |= amvgpu.CONTAINER_ENV
        if settings.hip_log_level:
            env["LIBHIP_LOG_LEVEL"] = str(settings.hip_log_level)
    return Access(
        ("/dev/kfd", *(node for device in devices for node in device.nodes)),
        tuple(map(cdi.qualified_name, devices)) if with_cdi else (),
        env,
        hook_files.mounts(grant),
    )


def limits(grant: Grant, inventory: Inventory, settings: PluginSettings) -> amvgpu.Limits:
    """The one order and numbering behind the variables and the hook's file. Raises ValueError."""
    devices = _devices(grant, inventory)
    kfd_order = sorted(device.kfd_node for device in devices)
    uuids = [device.rocr_uuid for device in inventory.devices]
    found = tuple(
        amvgpu.Device(
            share.vram_limit_bytes or device.vram_bytes or 1 << 60,
            kfd_order.index(device.kfd_node),
            "" if share.time_shared else masks.spell(share.cus or masks.span(0, device.cus)),
            # ROCr finds no device for a UUID that two of them have.
            device.rocr_uuid if device.rocr_uuid and uuids.count(device.rocr_uuid) == 1 else "",
        )
        for share, device in zip(grant.shares, devices, strict=True)
    )
    return amvgpu.Limits(found, settings.hami and settings.device_memory_scaling > 1)


def _devices(grant: Grant, inventory: Inventory) -> Sequence[Device]:
    devices = []
    for share in grant.shares:
        if (device := share.device(inventory)) is None:
            raise ValueError(f"device {share.device_id} is gone")
        devices.append(device)
    return devices


def _environment(granted: amvgpu.Limits, sliced: bool) -> dict[str, str]:
    devices = list(enumerate(granted.devices))
    env = {
        "ROCR_VISIBLE_DEVICES": ",".join(d.uuid or str(d.index) for _, d in devices),
        "HIP_VISIBLE_DEVICES": ",".join(str(i) for i, _ in devices),
    }
    if mask := ";".join(f"{i}:{d.cus}" for i, d in devices if d.cus):
        env["HSA_CU_MASK"] = mask
    if sliced:
        env |= {f"HIP_DEVICE_MEMORY_LIMIT_{i}": f"{d.memory_bytes // MIB}m" for i, d in devices}
        if granted.oversubscribe:
            env["HIP_OVERSUBSCRIBE"] = "true"
    return env
