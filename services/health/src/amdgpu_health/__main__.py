"""The amdgpu-health command."""

from collections import Counter
from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING

from amdcore import kube, logs, service
from amdcore.kube_node import KubeNode
from amdcore.proto import verdicts_pb2_grpc
from amdgpu_health import announcements, cluster, verdicts
from amdgpu_health.archive import Archive
from amdgpu_health.monitor import Monitor
from amdgpu_health.servicer import HealthServicer
from amdgpu_health.settings import HealthSettings

if TYPE_CHECKING:
    from prometheus_client import Metric

log = logs.get(__name__)


async def start(running: service.Service[HealthSettings]) -> None:
    settings = running.settings
    api = kube.for_service(settings)
    archive, outbox = Archive(running.host), cluster.Outbox()
    monitor = Monitor(running.host, settings, archive.restored)
    announced = archive.restored

    def announce() -> None:
        nonlocal announced
        for event in announcements.events(announced, monitor.verdicts.value):
            emit = log.info if event.reason == announcements.RECOVERED else log.warning
            emit(event.message, event=event.reason)
            outbox.add(event)
        announced = monitor.verdicts.value

    for damage in archive.damage:
        outbox.add(announcements.Event("AMDGPUStateDamaged", damage))
    monitor.verdicts.on_change(announce)
    await monitor.poll(thorough=True)
    servicer = HealthServicer(monitor, archive)
    await running.serve(
        partial(verdicts_pb2_grpc.add_HealthServiceServicer_to_server, servicer),
        "amdgpu.node.v1.HealthService",
    )
    running.spawn(archive.run(monitor.verdicts))
    running.cleanup.push_async_callback(archive.save, monitor.verdicts)
    running.spawn(monitor.run())
    if api:
        node = KubeNode(api, settings.node_name, "amdgpu-health")
        running.spawn(outbox.run(node))
        running.spawn(cluster.keep_condition(node, monitor.verdicts))
        if settings.health_labels:
            running.spawn(cluster.keep_labels(node, monitor))
    running.collectors.append(partial(_metrics, monitor, archive))
    running.not_ready.set(None)
    log.info("judging", gpus=len(monitor.verdicts.value.gpus))


def _metrics(monitor: Monitor, archive: Archive) -> Iterator["Metric"]:
    from prometheus_client.core import GaugeMetricFamily as Gauge

    gpus = Gauge("amdgpu_health_gpus", "Physical GPUs by state.", labels=["state"])
    counts = Counter(map(verdicts.state, monitor.verdicts.value.gpus))
    for state in (verdicts.HEALTHY, verdicts.UNHEALTHY, verdicts.MISSING):
        gpus.add_metric([state], counts[state])
    yield gpus
    saved = archive.trouble.value is None
    yield Gauge("amdgpu_health_state_saved", "0 while the verdicts cannot be stored.", int(saved))


def main() -> None:
    about = "Judges each AMD GPU's health, and tells the device plugin and the cluster."
    service.run("health", about, HealthSettings, start)


if __name__ == "__main__":
    main()
