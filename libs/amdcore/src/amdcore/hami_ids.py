"""The id under which HAMi's scheduler, and so its dashboards, know each device."""

from collections import Counter

from amdcore.model import Inventory


def of_devices(inventory: Inventory) -> dict[str, str]:
    """By `Device.id`. A UUID serves only where the device has one and no other device shares it."""
    uuids = Counter(uuid for d in inventory.devices for uuid in (d.rocr_uuid, d.smi_uuid))
    ids = {}
    for gpu in inventory.gpus:
        for device in gpu.devices:
            names = (device.rocr_uuid, device.smi_uuid) if gpu.is_split else (device.smi_uuid,)
            # Colons separate the fields of an allocation.
            made_up = f"amdgpu-{gpu.bdf.replace(':', '-')}-{device.partition}"
            ids[device.id] = next((name for name in names if name and uuids[name] == 1), made_up)
    return ids
