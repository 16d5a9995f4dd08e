"""The amdgpu-plugin command."""

import asyncio
from collections.abc import Mapping
from contextlib import suppress
from functools import partial

from amdcore import kube, service
from amdcore.cell import Cell
from amdcore.kube_node import KubeNode
from amdcore.proto import grants_pb2_grpc
from amdgpu_plugin import labels, report
from amdgpu_plugin.plugin import Plugin
from amdgpu_plugin.settings import PluginSettings

_HEAD_START = 0.3


async def start(running: service.Service[PluginSettings]) -> None:
    api = kube.for_service(running.settings)
    plugin = Plugin(running)
    # The rest means slow imports, and pods are waiting for the first device list.
    with suppress(TimeoutError):
        await asyncio.wait_for(running.not_ready.until(lambda reason: reason is None), _HEAD_START)
    plugin.keep_books()
    running.collectors.append(partial(report.metrics, plugin))
    add = partial(
        grants_pb2_grpc.add_PluginServiceServicer_to_server, report.GrantsServicer(plugin)
    )
    await running.serve(add, "amdgpu.node.v1.PluginService")
    if api and running.settings.labels:
        _label(running, plugin, KubeNode(api, running.settings.node_name, "amdgpu-plugin"))


def _label(running: service.Service[PluginSettings], plugin: Plugin, node: KubeNode) -> None:
    off = [
        name
        for name in labels.LABELLERS
        if not getattr(running.settings, name.replace("-", "_"), True)
    ]
    catalog = plugin.advertiser.catalog
    wanted: Cell[Mapping[str, str]] = Cell(labels.compute(catalog.value.inventory, off))
    catalog.on_change(lambda: wanted.set(labels.compute(catalog.value.inventory, off)))
    running.spawn(node.follow())
    running.spawn(node.keep("labels", wanted, labels.is_ours))


def main() -> None:
    about = "Advertises AMD GPUs to the kubelet, allocates them to pods and labels the node."
    service.run("plugin", about, PluginSettings, start)


if __name__ == "__main__":
    main()
