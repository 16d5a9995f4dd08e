"""The amdgpu-metricssvc command."""

import os
import socket

from amdcore import exporter, kube, service, streams, tracing, wire
from amdcore.cell import Cell
from amdgpu_metricssvc import config, endpoints, pod_labels, servicer
from amdgpu_metricssvc.cache import Cache, Sources
from amdgpu_metricssvc.collectors import containers, hami, health
from amdgpu_metricssvc.collectors import exporter as amd
from amdgpu_metricssvc.sampler import Sampler
from amdgpu_metricssvc.servicer import MetricsServicer
from amdgpu_metricssvc.settings import MetricsSettings
from amdgpu_metricssvc.view import View

Running = service.Service[MetricsSettings]


async def start(running: Running) -> None:
    settings, sources = running.settings, _follow(running)
    collectors = [amd.collect, containers.collect, health.collect]
    collectors += [hami.collect] if settings.metrics_hami else []
    hostname = settings.node_name or socket.gethostname()
    cache = Cache(hostname, sources, Sampler(running.host), collectors, settings.metrics_max_age)
    running.rendered_metrics.append(cache.text)
    api = kube.for_service(settings)
    await _serve(running, sources)
    if kind := tracing.exporter_kind("METRICS", os.environ):
        from amdgpu_metricssvc import otlp

        running.spawn(otlp.push(kind, cache, os.environ))
    if api:
        # After the exporter's task, or its thread would import urllib3 while that task does.
        running.spawn(pod_labels.follow(api, sources))
    if settings.listen is None:
        port = sources.config.value.port if settings.metrics_port is None else settings.metrics_port
        running.listen(settings.metrics_bind_address or (settings.metrics_bind, port))


def _follow(running: Running) -> Sources:
    verdicts, grants = streams.verdicts(running.host), streams.grants(running.host)
    file = exporter.ConfigFile(running.settings.exporter_config, config.parse)
    view = Cell(View())

    def update(inventory_may_differ: bool) -> None:
        judged = verdicts.state.value
        inventory = wire.decode(judged.inventory) if inventory_may_differ else view.value.inventory
        view.set(View(inventory, judged.verdicts, grants.state.value.grants))

    update(True)
    verdicts.state.on_change(lambda: update(True))
    grants.state.on_change(lambda: update(False))
    running.not_ready.set("amdgpu-health has not sent the inventory yet")
    verdicts.live.on_change(lambda: running.not_ready.set(None))
    for part in (verdicts, grants, file):
        running.spawn(part.run())
    return Sources(view, file.config, Cell({}), {"health": verdicts.live, "plugin": grants.live})


async def _serve(running: Running, sources: Sources) -> None:
    settings, host, file = running.settings, running.host, sources.config
    local = MetricsServicer(
        host, sources.view, lambda: settings.metrics_debug_api or file.value.debug
    )
    if address := settings.metrics_grpc_listen:
        read_only = MetricsServicer(host, sources.view, lambda: False)
        server = await endpoints.on_tcp(address, settings, read_only)
        running.cleanup.push_async_callback(server.stop, None)
    await running.serve(local.add_to, servicer.NAME)
    if settings.metrics_exporter_socket:
        path = host.path(settings.exporter_socket)
        running.spawn(endpoints.stand_in(path, local, lambda: file.value.socket))


def main() -> None:
    about = "Publishes AMD GPUs' telemetry, health and use by pods, through gRPC, HTTP and OTLP."
    service.run("metricssvc", about, MetricsSettings, start)


if __name__ == "__main__":
    main()
