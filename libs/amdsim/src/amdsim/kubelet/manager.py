"""The stand-in kubelet's life: its sockets, its plugins and its pods."""

import random
import re
import socket
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path

import grpc

from amdcore import sockets
from amdcore.errors import BadInput
from amdcore.proto import deviceplugin_pb2 as api
from amdcore.proto import deviceplugin_pb2_grpc, podresources_pb2_grpc
from amdsim.kubelet import records
from amdsim.kubelet.connection import Connection
from amdsim.kubelet.pods import Admission, Container, Pod, Rejected

_RESOURCE = re.compile(r"[a-z0-9.-]+/[A-Za-z0-9]([\w.-]{0,61}[A-Za-z0-9])?")
_DIALS = 10  # a second apart


def _leave_dead_socket(name: str) -> None:
    with suppress(OSError), socket.socket(socket.AF_UNIX) as dead:
        dead.bind(name)


class Kubelet(deviceplugin_pb2_grpc.RegistrationServicer):
    """A context manager. Its methods block, and it serves from threads of its own."""

    def __init__(self, root: Path, kubelet_root: str = "var/lib/kubelet") -> None:
        # A moved kubelet root takes pod-resources along, but not device-plugins.
        self.plugin_dir = root / "var/lib/kubelet/device-plugins"
        self.pod_resources_dir = root / kubelet_root / "pod-resources"
        self.plugins: dict[str, Connection] = {}
        self.pods: dict[str, Pod] = {}  # by namespace/name
        self.registrations: list[api.RegisterRequest] = []  # refused ones too
        self.refusals = 0  # how many more registrations to refuse
        self.failed_dials = 0  # registrations that waited in vain for their socket
        self._ended: list[Pod] = []
        self._servers = ExitStack()
        self._admitting, self._writing = threading.Lock(), threading.Lock()
        self._shuffler = random.Random(0)

    def __enter__(self) -> "Kubelet":
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def start(self) -> None:
        for directory in (self.plugin_dir, self.pod_resources_dir):
            directory.mkdir(parents=True, exist_ok=True)
            for path in directory.iterdir():
                if path.is_socket():
                    path.unlink(missing_ok=True)
        add_lister = podresources_pb2_grpc.add_PodResourcesListerServicer_to_server
        self._serve(self.pod_resources_dir, lambda s: add_lister(records.PodResources(self), s))
        add_registration = deviceplugin_pb2_grpc.add_RegistrationServicer_to_server
        self._serve(self.plugin_dir, lambda server: add_registration(self, server))

    def stop(self) -> None:
        """Pods keep running, and the socket files stay."""
        self._servers.close()
        plugins, self.plugins = self.plugins, {}
        for plugin in plugins.values():
            plugin.close()

    def restart(self) -> None:
        self.stop()
        self.start()

    def _serve(self, directory: Path, add: Callable[[grpc.Server], None]) -> None:
        server = grpc.server(ThreadPoolExecutor(4))
        add(server)
        name = self._servers.enter_context(sockets.reachable(directory / "kubelet.sock"))
        server.add_insecure_port(f"unix:{name}")
        server.start()
        self._servers.callback(_leave_dead_socket, name)
        self._servers.callback(lambda: server.stop(None).wait())

    def Register(self, request: api.RegisterRequest, context: grpc.ServicerContext) -> api.Empty:
        self.registrations.append(request)
        old, path = self.plugins.get(request.resource_name), self.plugin_dir / request.endpoint
        if self.refusals:
            self.refusals -= 1
            context.abort(grpc.StatusCode.UNKNOWN, "the kubelet is not ready")
        if request.version != "v1beta1" or not _RESOURCE.fullmatch(request.resource_name):
            context.abort(grpc.StatusCode.UNKNOWN, "unsupported version or invalid resource name")
        if old and old.live and old.path == path:
            context.abort(grpc.StatusCode.UNKNOWN, f"device plugin already connected: {path}")
        self._dial(path, context)
        try:
            plugin = self.plugins[request.resource_name] = Connection(path)
        except grpc.RpcError as error:
            context.abort(
                grpc.StatusCode.UNKNOWN, f"failed to dial device plugin: {error.details()}"
            )
        plugin.watch(self._write_checkpoint)
        if old:
            old.close()
        return api.Empty()

    def _dial(self, path: Path, context: grpc.ServicerContext) -> None:
        """Like the kubelet, it holds the answer back while nothing serves the path."""
        ended = threading.Event()
        context.add_callback(ended.set)
        for _ in range(_DIALS):
            if sockets.is_served(path):
                return
            if not context.is_active() or ended.wait(1):
                break
        else:
            self.failed_dials += 1
        context.abort(grpc.StatusCode.UNKNOWN, "failed to dial device plugin")

    def capacity(self) -> dict[str, int]:
        """Resources that stand at 0 are left out, here and in `allocatable`."""
        return {name: len(p.devices) for name, p in list(self.plugins.items()) if p.devices}

    def allocatable(self) -> dict[str, int]:
        return {name: len(p.healthy) for name, p in list(self.plugins.items()) if p.healthy}

    def admit(self, name: str, requests: Mapping[str, int]) -> Pod:
        return self.admit_pod(Pod(name, [Container("main", requests)]))

    def admit_pod(self, pod: Pod) -> Pod:
        """Raises Rejected. A resource that no plugin has registered is ignored."""
        key, admission = f"{pod.namespace}/{pod.name}", Admission(self._shuffler)
        with self._admitting:
            if key in self.pods:
                raise BadInput(f"pod {key} already exists")
            self.forget_ended_pods()
            self.pods[key] = pod
            try:
                for container in pod.containers:
                    for resource in sorted(container.requests.keys() & self.plugins.keys()):
                        taken = {id for p in list(self.pods.values()) for id in p.holds(resource)}
                        admission.allocate(container, resource, self.plugins[resource], taken)
                        self._write_checkpoint()
                self.start_containers(pod)
            except Rejected:
                self._ended.append(self.pods.pop(key))
                raise
        return pod

    def start_containers(self, pod: Pod) -> None:
        """Also what a container's restart looks like to a plugin: no Allocate comes."""
        for container in pod.containers:
            for resource, ids in container.ids.items():
                plugin = self.plugins[resource]
                try:
                    if plugin.options.pre_start_required:
                        plugin.stub.PreStartContainer(
                            api.PreStartContainerRequest(devices_ids=ids), timeout=30
                        )
                except grpc.RpcError as error:
                    raise Rejected(f"PreStartContainer failed: {error.details()}") from None

    def delete(self, name: str, namespace: str = "default") -> None:
        """No plugin is told, and the checkpoint goes on naming the pod for now."""
        if f"{namespace}/{name}" not in self.pods:
            raise BadInput(f"no pod {namespace}/{name}")
        self._ended.append(self.pods.pop(f"{namespace}/{name}"))

    def forget_ended_pods(self) -> None:
        self._ended = []

    def _write_checkpoint(self) -> None:
        with self._writing:
            staged = self.plugin_dir / ".checkpoint"
            staged.write_bytes(records.checkpoint([*self.pods.values(), *self._ended]))
            staged.rename(self.plugin_dir / "kubelet_internal_checkpoint")
