"""Starts the plugin's parts: the device list first, and all else after it."""

import asyncio
from collections.abc import Mapping
from contextlib import suppress
from functools import partial

from amdcore import kube, service
from amdcore.cell import Cell
from amdcore.errors import BadInput
from amdcore.kube_node import KubeNode
from amdcore.proto import grants_pb2_grpc
from amdgpu_plugin import labels, report
from amdgpu_plugin.plugin import Plugin
from amdgpu_plugin.settings import HAMI_STATE, PluginSettings

_HEAD_START = 0.3


async def start(running: service.Service[PluginSettings]) -> None:
    settings = running.settings
    api = kube.for_service(settings)
    if not api and (settings.hami or settings.strict):
        raise BadInput(
            f"{'HAMi' if settings.hami else 'strict'} mode needs the API server: set NODE_NAME in "
            "a pod, or give --kubeconfig and --node-name"
        )
    # HAMi's users select events by the name that its own plugin has.
    component = "amd-device-plugin" if settings.hami else "amdgpu-plugin"
    node = KubeNode(api, settings.node_name, component) if api else None
    plugin = Plugin(running, node)
    # The rest means slow imports, and pods are waiting for the first device list.
    with suppress(TimeoutError):
        async with asyncio.timeout(_HEAD_START):
            await running.not_ready.until(lambda reason: reason is None)
    plugin.keep_books()
    running.collectors.append(partial(report.metrics, plugin))
    add = partial(
        grants_pb2_grpc.add_PluginServiceServicer_to_server, report.GrantsServicer(plugin)
    )
    await running.serve(add, "amdgpu.node.v1.PluginService")
    _watch_slices(running, plugin, node)
    if node:
        from amdgpu_plugin import summarizer

        running.spawn(node.follow())
        running.spawn(summarizer.run(running.host, plugin, node))
    if node and settings.labels:
        _label(running, plugin, node)
    if plugin.hami:
        running.spawn(plugin.hami.run(plugin.advertiser, plugin.ledger))
    elif node and (running.host.state_dir / HAMI_STATE).exists():
        from amdgpu_plugin.hami import mode

        running.spawn(mode.retire(running.host, node))


def _watch_slices(
    running: service.Service[PluginSettings], plugin: Plugin, node: KubeNode | None
) -> None:
    from amdgpu_plugin.enforcement.watchdog import Watchdog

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
