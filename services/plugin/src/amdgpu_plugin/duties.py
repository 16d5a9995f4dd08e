"""Starts all that the plugin does besides answering the kubelet."""

from collections.abc import Mapping
from functools import partial

from amdcore import service
from amdcore.cell import Cell
from amdcore.kube_node import KubeNode
from amdcore.proto import grants_pb2_grpc
from amdgpu_plugin import labels, report, summarizer
from amdgpu_plugin.enforcement.watchdog import Watchdog
from amdgpu_plugin.plugin import Plugin
from amdgpu_plugin.settings import HAMI_STATE, PluginSettings


async def start(
    running: service.Service[PluginSettings], plugin: Plugin, node: KubeNode | None
) -> None:
    plugin.keep_books()
    # The allocator is made here, on the loop, or a scrape's thread could make a second one.
    running.collectors.append(partial(report.metrics, plugin, plugin.allocator))
    add = partial(
        grants_pb2_grpc.add_PluginServiceServicer_to_server, report.GrantsServicer(plugin)
    )
    await running.serve(add, "amdgpu.node.v1.PluginService")
    _watch_slices(running, plugin, node)
    if node:
        running.spawn(node.follow())
        running.spawn(summarizer.run(running.host, plugin, node))
    if node and running.settings.labels:
        _label(running, plugin, node)
    if plugin.hami:
        running.spawn(plugin.hami.run(plugin.advertiser, plugin.ledger))
    elif node and (running.host.state_dir / HAMI_STATE).exists():
        from amdgpu_plugin.hami import mode

        running.spawn(mode.retire(running.host, node))


def _watch_slices(
    running: service.Service[PluginSettings], plugin: Plugin, node: KubeNode | None
) -> None:
    watchdog = Watchdog(running.host, running.settings, plugin.enforcer, node)
    running.collectors.append(watchdog.metrics)
    running.spawn(watchdog.run(plugin.ledger.grants, plugin.inventory))


def _label(running: service.Service[PluginSettings], plugin: Plugin, node: KubeNode) -> None:
    off = [
        name
        for name in labels.LABELLERS
        if not getattr(running.settings, name.replace("-", "_"), True)
    ]
    catalog = plugin.advertiser.catalog

    def compute() -> Mapping[str, str]:
        return labels.compute(catalog.value.inventory, off) | labels.sharing(catalog.value)

    wanted = Cell(compute())
    catalog.on_change(lambda: wanted.set(compute()))
    running.spawn(node.keep("labels", wanted, labels.is_ours))
