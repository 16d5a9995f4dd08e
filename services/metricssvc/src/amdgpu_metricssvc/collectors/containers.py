"""What each container really uses of each device, beside what it was granted."""

from collections.abc import Iterator

from amdcore.model import Device
from amdgpu_metricssvc.collectors import Scene
from amdgpu_metricssvc.series import Labels, Series
from amdgpu_metricssvc.view import Tenant

_HELP = {
    "vram_used_bytes": "VRAM that the container's processes hold.",
    "vram_limit_bytes": "The limit of the container's slice; absent without one.",
    "cus_occupied": "CUs' worth of waves that the container had in flight when sampled.",
    "cus_granted": "CUs that the container may use.",
}


def collect(scene: Scene) -> Iterator[Series]:
    for entry in scene.view.entries:
        if not (entry.device and scene.config.selects(entry.id)):
            continue
        for tenant in scene.view.tenants(entry):
            who = {"namespace": tenant.namespace, "pod": tenant.pod, "container": tenant.container}
            where = {"gpu_id": entry.id, "bdf": entry.bdf, "partition": str(entry.partition)}
            labels = Labels({"hostname": scene.hostname} | where | who)
            values = {
                "vram_used_bytes": vram_used(scene, entry.device, tenant),
                "vram_limit_bytes": tenant.vram_limit,
                "cus_occupied": _occupied(scene, entry.device, tenant),
                "cus_granted": tenant.cus or entry.device.cus,
            }
            for name, value in values.items():
                yield Series(f"amdgpu_container_{name}", _HELP[name], value, labels)


def vram_used(scene: Scene, device: Device, tenant: Tenant) -> int | None:
    held = scene.sample.vram(device)
    if held is None or tenant.pids is None:
        return None
    return sum(held.get(pid, 0) for pid in tenant.pids)


def _occupied(scene: Scene, device: Device, tenant: Tenant) -> int | None:
    now, held = scene.sample.gpus.get(device.bdf), scene.sample.vram(device)
    if now is None or held is None or tenant.pids is None:
        return None
    found = [now.occupancy.get((device.partition, pid)) for pid in tenant.pids & held.keys()]
    return None if None in found else sum(filter(None, found))
