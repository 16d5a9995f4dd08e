"""The kubelet's connection to one registered plugin."""

import threading
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path

import grpc

from amdcore import sockets
from amdcore.proto import deviceplugin_pb2 as api
from amdcore.proto import deviceplugin_pb2_grpc


class Connection:
    def __init__(self, path: Path) -> None:
        """Calls the plugin back at once, as the kubelet does before it answers Register."""
        self.path = path
        self.devices: list[api.Device] = []
        self.lists = 0  # how many the plugin has sent
        self.first_healthy: list[str] = []  # in the first of them
        self.live = True
        with ExitStack() as stack:
            channel = stack.enter_context(sockets.connect_blocking(path))
            self.stub = deviceplugin_pb2_grpc.DevicePluginStub(channel)
            self.options = self.stub.GetDevicePluginOptions(api.Empty(), timeout=10)
            self._stream = self.stub.ListAndWatch(api.Empty())
            self._cleanup = stack.pop_all()

    def watch(self, on_list: Callable[[], None]) -> None:
        def follow() -> None:
            with suppress(grpc.RpcError):
                for response in self._stream:
                    self.devices = list(response.devices)
                    if not self.lists:
                        self.first_healthy = self.healthy
                    self.lists += 1
                    on_list()
            self.live = False

        threading.Thread(target=follow, daemon=True).start()

    @property
    def healthy(self) -> list[str]:
        """All of a plugin's devices count as unhealthy once its stream has ended."""
        return [device.ID for device in self.devices if self.live and device.health == "Healthy"]

    def cancel(self) -> None:
        self.live = False
        self._stream.cancel()

    def close(self) -> None:
        self.cancel()
        self._cleanup.close()
