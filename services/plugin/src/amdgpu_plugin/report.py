"""What the plugin tells the other services and Prometheus about itself."""

from collections import Counter
from collections.abc import AsyncIterator, Iterator
from typing import TYPE_CHECKING

from amdcore.cell import changes
from amdcore.proto import grants_pb2, grants_pb2_grpc
from amdgpu_plugin import grants
from amdgpu_plugin.allocator import Allocator
from amdgpu_plugin.plugin import Plugin

if TYPE_CHECKING:
    from prometheus_client import Metric


class GrantsServicer(grants_pb2_grpc.PluginServiceServicer):
    def __init__(self, plugin: Plugin) -> None:
        self._plugin = plugin

    async def WatchGrants(
        self, request: object, context: object
    ) -> AsyncIterator[grants_pb2.WatchGrantsResponse]:
        plugin, last = self._plugin, None
        advertiser, ledger = plugin.advertiser, plugin.ledger
        cells = (advertiser.catalog, advertiser.withdrawn, advertiser.holds, ledger.grants)
        enforced = (plugin.enforcer.capped, plugin.enforcer.unhooked)
        with changes(*cells, *enforced, ledger.certainty, plugin.deliveries) as changed:
            while True:
                changed.clear()
                if (current := state(plugin)) != last:
                    yield (last := current)
                await changed.wait()


def state(plugin: Plugin) -> grants_pb2.WatchGrantsResponse:
    certainty, withdrawn = plugin.ledger.certainty.value, plugin.advertiser.withdrawn.value
    in_force = {hold.id for hold in plugin.advertiser.holds.value}
    return grants_pb2.WatchGrantsResponse(
        grants=grants.encode(plugin.ledger.grants.value, plugin.enforcer.how),
        complete=certainty.complete,
        confirmed_holds=[id for id in certainty.confirmed_holds if id in in_force],
        resources=[
            grants_pb2.Resource(
                name=name,
                delivered=endpoint.servicer.sent.value == endpoint.servicer.listed(),
                offers=[
                    grants_pb2.Offer(
                        id=id,
                        bdf=offer.gpu.bdf,
                        partition=offer.device.partition,
                        withdrawn=withdrawn.get((name, id), ""),
                        style=offer.gpu.style or "",
                    )
                    for id, offer in plugin.advertiser.catalog.value.resources.get(name, {}).items()
                ],
            )
            for name, endpoint in sorted(plugin.endpoints.items())
        ],
    )


def metrics(plugin: Plugin, allocator: Allocator) -> Iterator["Metric"]:
    from prometheus_client.core import CounterMetricFamily as Total
    from prometheus_client.core import GaugeMetricFamily as Gauge

    devices = Gauge(
        "amdgpu_plugin_devices", "Devices listed to the kubelet.", labels=["resource", "health"]
    )
    listening = Gauge(
        "amdgpu_plugin_kubelet_connected", "1 while the kubelet listens.", labels=["resource"]
    )
    registrations = Total(
        "amdgpu_plugin_registrations", "Registrations with the kubelet.", labels=["resource"]
    )
    allocations = Total(
        "amdgpu_plugin_allocations", "Allocate calls.", labels=["resource", "result"]
    )
    problems = Gauge(
        "amdgpu_plugin_discovery_problems", "Reasons for missing devices.", labels=["code"]
    )
    for name, endpoint in list(plugin.endpoints.items()):
        healthy = Counter(healthy for _, healthy, _ in endpoint.servicer.listed())
        devices.add_metric([name, "healthy"], healthy[True])
        devices.add_metric([name, "unhealthy"], healthy[False])
        listening.add_metric([name], int(endpoint.servicer.streams.value > 0))
        registrations.add_metric([name], endpoint.registrations)
        for result in ("granted", "refused"):
            allocations.add_metric([name, result], allocator.outcomes[name, result])
    found = plugin.advertiser.catalog.value.inventory.problems
    for code, count in Counter(problem.code for problem in found).items():
        problems.add_metric([code], count)
    yield from (devices, listening, registrations, allocations, problems)
