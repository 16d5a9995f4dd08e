"""The metrics of AMD's exporter, under its names, labels and config.json."""

from collections.abc import Iterator

from amdcore.driver import gpu_metrics
from amdcore.driver.gpu_metrics_layouts import XCC_VIOLATIONS
from amdcore.exporter import Entry
from amdcore.model import Device, Gpu
from amdgpu_metricssvc.collectors import Scene, board
from amdgpu_metricssvc.collectors.board import Point
from amdgpu_metricssvc.series import Labels, Series
from amdgpu_metricssvc.telemetry import Telemetry


def collect(scene: Scene) -> Iterator[Series]:
    config = scene.config

    def named(points: Iterator[Point], labels: Labels) -> Iterator[Series]:
        for name, help, value, extra in points:
            if value is not None and (not config.fields or name in config.fields):
                yield Series(config.prefix + name, help, int(value), labels, extra)

    total = ("gpu_nodes_total", "Whole GPUs and partitions.", len(scene.view.inventory.devices), ())
    yield from named(iter([total]), Labels({"hostname": scene.hostname, **config.custom_labels}))
    for entry in scene.view.entries:
        if config.selects(entry.id):
            yield from named(_points(scene, entry), _labels(scene, entry))


def _points(scene: Scene, entry: Entry) -> Iterator[Point]:
    yield "gpu_health", "1 while the GPU is healthy, else 0.", int(not entry.unhealthy), ()
    gpu, device = entry.gpu, entry.device
    now, before = scene.sample.gpus.get(entry.bdf), scene.sample.before.get(entry.bdf)
    if not (gpu and device and now):
        return
    if device is gpu.devices[0]:
        yield from board.points(now, before)
    if "vram_total" in now.memory and not gpu.is_split:
        yield from board.memory("vram", now.memory["vram_total"], now.memory.get("vram_used"))
    else:  # sysfs counts for the whole GPU only
        held = scene.sample.vram(device)
        used = None if held is None else sum(held.values())
        yield from board.memory("vram", device.vram_bytes, used)
    yield from _engines(device, now, before)
    for (partition, pid), cus in now.occupancy.items():
        if partition == device.partition and device.cus:
            help, percent = "Percent of the CUs that the process occupies.", 100 * cus / device.cus
            yield "gpu_process_cu_occupancy", help, percent, (("process_id", pid),)


def _engines(device: Device, now: Telemetry, before: Telemetry | None) -> Iterator[Point]:
    fields = now.engines.get(device.partition, {})
    for engine in ("gfx", "vcn", "jpeg"):
        busy = fields.get(f"{engine}_busy", ())
        for index, percent in enumerate(busy[: device.xccs] if engine == "gfx" else busy):
            name = f"gpu_{engine}_busy_instantaneous"
            yield name, "Engine use in percent.", percent, (("xcc_index", index),)
    earlier = before.engines.get(device.partition, {}) if before else {}
    samples = (before.table.one("samples") if before else None, now.table.one("samples"))
    for kind in XCC_VIOLATIONS:
        old = dict(enumerate(earlier.get(kind, ())))
        for index, count in enumerate(fields.get(kind, ())[: device.xccs]):
            name, labels = f"gpu_violation_{kind}", (("xcc_index", index),)
            percent = gpu_metrics.share((old.get(index), count), samples)
            yield f"{name}_accumulated", "Samples in this state.", count, labels
            yield (
                f"{name}_percentage",
                "Percent of samples since the last reading.",
                percent,
                labels,
            )


def _labels(scene: Scene, entry: Entry) -> Labels:
    gpu, device, config = entry.gpu or Gpu(entry.bdf, 0), entry.device, scene.config
    identity = scene.sample.gpus.get(entry.bdf, Telemetry()).identity
    series = gpu.product_name or gpu.market_name or ""
    # A device's figures are not one pod's while others share it.
    tenants = scene.view.tenants(entry)
    owner = None
    if len({(tenant.namespace, tenant.pod) for tenant in tenants}) == 1:
        owner = max(tenants, key=lambda tenant: bool(tenant.pids))
    labels = {
        "gpu_id": entry.id,
        "gpu_partition_id": str(entry.partition) if gpu.compute_mode or entry.partition else "NA",
        "gpu_compute_partition_type": (gpu.compute_mode or "none").lower(),
        "gpu_memory_partition_type": (gpu.memory_mode or "none").lower(),
        "card_model": identity.get("product_number", series),
        "serial_number": identity.get("serial_number", ""),
        "hostname": scene.hostname,
        "deployment_mode": "vm_vf" if gpu.virtual else "baremetal",
        "pod": owner.pod if owner else "",
        "namespace": owner.namespace if owner else "",
        "container": owner.container if owner else "",
        **dict.fromkeys(("job_id", "job_user", "job_partition"), ""),
    }
    optional = {
        "gpu_uuid": (device and device.smi_uuid) or "",
        "pod_uuid": owner.pod_uid if owner else "",
        "driver_version": scene.view.inventory.driver_version or "",
        "vbios_version": identity.get("vbios_version", ""),
        "card_series": series,
        "card_vendor": identity.get("manufacturer", ""),
        "cluster_name": "",
        "kfd_process_id": ",".join(map(str, (device and scene.sample.vram(device)) or ())),
    }
    labels |= {name: value for name, value in optional.items() if name in config.labels}
    of_pod = scene.pod_labels.get((owner.namespace, owner.pod), {}) if owner else {}
    labels |= {name: of_pod.get(key, "") for name, key in config.pod_labels.items()}
    return Labels(labels | dict(config.custom_labels))
