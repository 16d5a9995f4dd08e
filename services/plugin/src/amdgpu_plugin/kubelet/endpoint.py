"""Keeps one resource's socket served and registered, whatever the kubelet does.

A kubelet that has just restarted rejects running pods whose plugin is late, so this waits on
inotify and retries within milliseconds.
"""

import asyncio
import time
from functools import partial
from pathlib import Path

import grpc

from amdcore import logs, sockets
from amdcore.cell import Cell
from amdcore.directory_watch import DirectoryWatch
from amdcore.errors import Failure
from amdcore.proto import deviceplugin_pb2 as api
from amdcore.proto import deviceplugin_pb2_grpc
from amdgpu_plugin.kubelet.servicer import Servicer

log = logs.get(__name__)
_FIRST_RETRY, _LAST_RETRY = 0.005, 1.0
_STREAM_PATIENCE = 5.0  # for ListAndWatch to follow a registration
_RECHECK = 5.0  # in case the directory itself was replaced


class Endpoint:
    def __init__(self, directory: Path, servicer: Servicer) -> None:
        self.servicer = servicer
        self.registrations = 0
        self.trouble: Cell[str | None] = Cell(None)
        self._path = directory / servicer.resource.replace("/", "_")
        self._kubelet = directory / "kubelet.sock"
        self._listener: sockets.Listener | None = None
        self._registered_with: object = None  # the identity of the kubelet's socket
        self._registered_at = 0.0
        self._stream_due = False

    async def run(self) -> None:
        retry, kubelet = _FIRST_RETRY, None
        with DirectoryWatch(self._path.parent, poll=0.05) as directory:
            self.servicer.streams.on_change(partial(self._stream_changed, directory.event))
            try:
                while True:
                    if kubelet != (kubelet := sockets.identity(self._kubelet)):
                        retry = _FIRST_RETRY
                    try:
                        await self._serve()
                        await self._register(kubelet)
                    except Failure as failure:
                        self.trouble.set(str(failure))
                        if retry >= _LAST_RETRY / 8:  # a restarting kubelet is no news
                            log.standing(
                                self.servicer.resource,
                                str(failure),
                                resource=self.servicer.resource,
                            )
                        await directory.wait(retry)
                        retry = min(retry * 2, _LAST_RETRY)
                    else:
                        self.trouble.set(None)
                        log.standing(self.servicer.resource, None)
                        retry = _FIRST_RETRY
                        await directory.wait(_RECHECK)
            finally:
                if self._listener:
                    await self._listener.stop()

    def _stream_changed(self, wake: asyncio.Event) -> None:
        self._stream_due = False
        wake.set()

    @property
    def _is_serving(self) -> bool:
        return self._listener is not None and self._listener.owns_path

    async def _serve(self) -> None:
        if self._is_serving:
            return
        if sockets.is_served(self._path):
            raise Failure(
                f"a second device plugin serves {self._path}; remove its DaemonSet from this "
                "node, and this one takes over"
            )
        if not self._path.parent.is_dir():
            raise self._no_kubelet()
        if self._listener:
            await self._listener.stop()  # the kubelet refuses a socket whose old stream lives
        add = partial(deviceplugin_pb2_grpc.add_DevicePluginServicer_to_server, self.servicer)
        self._listener, self._registered_with = sockets.Listener(self._path, add), None
        try:
            await self._listener.start()
        except OSError as error:
            raise Failure(str(error)) from None

    async def _register(self, kubelet: object) -> None:
        if kubelet is None:
            raise self._no_kubelet()
        age = time.monotonic() - self._registered_at
        if kubelet == self._registered_with:
            if self.servicer.streams.value or (self._stream_due and age < _STREAM_PATIENCE):
                return
            await asyncio.sleep(max(0.05 - age, 0))  # against a kubelet that drops every stream
        self._registered_with, self._stream_due = None, True
        # A kubelet clears the directory before it listens, so only then is our socket safe.
        if not sockets.is_served(self._kubelet):
            raise Failure(f"no kubelet answers at {self._kubelet}")
        call = asyncio.create_task(self._call())
        try:
            while not call.done():
                # The kubelet would dial a removed socket for 10 s, and reject pods meanwhile.
                if not self._is_serving or sockets.identity(self._kubelet) != kubelet:
                    raise Failure("a socket was replaced during the registration")
                await asyncio.wait([call], timeout=_FIRST_RETRY)
            call.result()
        finally:
            call.cancel()
        self._registered_with, self._registered_at = kubelet, time.monotonic()
        self.registrations += 1
        log.info("registered with the kubelet", resource=self.servicer.resource)

    async def _call(self) -> None:
        request = api.RegisterRequest(
            version="v1beta1",
            endpoint=self._path.name,
            resource_name=self.servicer.resource,
            options=self.servicer.options,
        )
        try:
            async with sockets.connect(self._kubelet) as channel:
                await deviceplugin_pb2_grpc.RegistrationStub(channel).Register(request, timeout=15)
        except grpc.aio.AioRpcError as error:
            details = error.details() or error.code().name
            hint = "; a second device plugin is the likely cause" * ("already connected" in details)
            raise Failure(f"cannot register with the kubelet: {details}{hint}") from None
        except OSError as error:
            raise Failure(f"cannot register with the kubelet: {error}") from None

    def _no_kubelet(self) -> Failure:
        return Failure(
            f"waiting for {self._kubelet}; if the kubelet has it elsewhere, set --device-plugin-dir"
        )
