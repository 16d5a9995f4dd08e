"""The metrics of HAMi's monitor, under its names and labels."""

from collections.abc import Iterator

from amdcore import hami_ids
from amdgpu_metricssvc.collectors import Scene, board, containers
from amdgpu_metricssvc.series import Labels, Series

_HOST = {
    "memory_used_bytes": "VRAM in use.",
    "memory_total_bytes": "VRAM fitted.",
    "utilization_ratio": "Graphics engine use, from 0 to 100.",
    "temperature_celsius": "Edge temperature, or else the hotspot's.",
    "power_usage_watts": "Socket power.",
}


def collect(scene: Scene) -> Iterator[Series]:
    gpus = scene.view.inventory.gpus
    ids = hami_ids.of_devices(scene.view.inventory)
    complete = int(all(gpu.bdf in scene.sample.gpus for gpu in gpus))
    labels = Labels({"node": scene.hostname})
    yield Series("hami_vgpumonitor_collect_success", "1 if every GPU answered.", complete, labels)
    for entry in scene.view.entries:
        gpu, device = entry.gpu, entry.device
        if not (gpu and device and scene.config.selects(entry.id)):
            continue
        uuid = ids[device.id]
        for tenant in scene.view.tenants(entry):
            who = {"namespace": tenant.namespace, "pod": tenant.pod, "container": tenant.container}
            labels = Labels(who | {"vdevice_index": str(tenant.place), "device_uuid": uuid})
            used, limit = containers.vram_used(scene, device, tenant), tenant.vram_limit
            yield Series("hami_vgpu_memory_used_bytes", "VRAM in use.", used, labels)
            yield Series("hami_vgpu_memory_limit_bytes", "The VRAM limit.", limit, labels)
        if device is gpu.devices[0] and (now := scene.sample.gpus.get(gpu.bdf)):
            index = entry.id if device.card is None else str(device.card)
            kind = gpu.market_name or "amd-gpu"
            which = {"device_index": index, "device_uuid": uuid, "device_type": kind}
            labels = Labels({"node": scene.hostname} | which)
            values = (
                now.memory.get("vram_used"),
                now.memory.get("vram_total"),
                now.table.one("gfx_activity"),
                now.table.one("edge" if "edge" in now.table.fields else "junction"),
                board.power(now.table),
            )
            for (name, help), value in zip(_HOST.items(), values, strict=True):
                yield Series(f"hami_host_gpu_{name}", help, value, labels)
