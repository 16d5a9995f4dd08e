"""Each physical GPU's verdict with its reasons, and whether it answers."""

from collections.abc import Iterator

from amdgpu_metricssvc.collectors import Scene
from amdgpu_metricssvc.series import Labels, Series


def collect(scene: Scene) -> Iterator[Series]:
    for gpu in scene.view.inventory.gpus:
        labels = Labels({"hostname": scene.hostname, "bdf": gpu.bdf})
        answered = int(gpu.bdf in scene.sample.gpus)
        yield Series("amdgpu_telemetry_up", "0 while reads of the GPU hang.", answered, labels)
    for verdict in scene.view.verdicts.gpus:
        where = {"hostname": scene.hostname, "bdf": verdict.bdf}
        help = "0 while the physical GPU is withdrawn."
        yield Series("amdgpu_gpu_healthy", help, int(not verdict.unhealthy), Labels(where))
        for reason in verdict.reasons:
            severity = "warning" if reason.warning else "fault"
            why = {
                "code": reason.code,
                "severity": severity,
                "latched": str(reason.latched).lower(),
            }
            labels = Labels(where | why)
            yield Series("amdgpu_health_reason", "1 for each reason in a verdict.", 1, labels)
            name = "amdgpu_health_reason_first_seen_timestamp_seconds"
            yield Series(name, "When the reason was first seen.", int(reason.first_seen), labels)
