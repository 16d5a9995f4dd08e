"""Starts the plugin's parts: the device list first, and all else after it."""

import asyncio
from contextlib import suppress

from amdcore import kube, service
from amdcore.errors import BadInput
from amdcore.kube_node import KubeNode
from amdgpu_plugin.plugin import Plugin
from amdgpu_plugin.settings import PluginSettings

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
    from amdgpu_plugin import duties

    await duties.start(running, plugin, node)
