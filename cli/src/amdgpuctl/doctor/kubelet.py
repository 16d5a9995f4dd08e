"""The links between the plugin and the kubelet, and whether another plugin stands between them."""

import re
import socket
import struct
from collections.abc import Iterator
from pathlib import Path

import grpc

from amdcore import sockets
from amdcore.driver import sysfs
from amdcore.host import Host
from amdcore.model import Inventory
from amdcore.proto import grants_pb2, podresources_pb2, podresources_pb2_grpc
from amdgpu_plugin.settings import PluginSettings
from amdgpuctl import output
from amdgpuctl.doctor import chain
from amdgpuctl.doctor.chain import ALLOCATABLE, KUBELET, Finding, Report

_GPU_SOCKET = re.compile(r"amd(\.com)?[-_]?(gpu|[a-z]px_nps)")
_REMOVE_RIVAL = "remove the other device plugin's DaemonSet from this node; ours then takes over"
_TIMEOUT = 5.0


def examine(
    host: Host,
    settings: PluginSettings,
    inventory: Inventory,
    plugin: grants_pb2.WatchGrantsResponse,
    report: Report,
) -> None:
    directory = host.path(settings.device_plugin_dir)
    resources = [resource for resource in plugin.resources if resource.offers]
    listed = _allocatable(host.path(settings.pod_resources_dir) / "kubelet.sock")
    found = list(_rivals(host, directory, plugin, listed or {}))
    if not sockets.is_served(directory / "kubelet.sock"):
        message = f"no kubelet listens on {settings.device_plugin_dir}/kubelet.sock"
        remedy = (
            "start the kubelet, or set --device-plugin-dir (kubelet.devicePluginDir) "
            "to its directory"
        )
        found.append(Finding(KUBELET, "no-kubelet", message, remedy))
    elif not found and (unsent := [r.name for r in resources if not r.delivered]):
        message = f"the kubelet is not listening to {output.some(unsent)}"
        found.append(
            Finding(KUBELET, "not-registered", message, "see the plugin's log and the kubelet's")
        )
    elif listed is None:
        message = (
            f"nothing answers on {settings.pod_resources_dir}/kubelet.sock, "
            "so no GPU counts as free"
        )
        remedy = (
            "set --pod-resources-dir (kubelet.podResourcesDir) "
            "to pod-resources under the kubelet's --root-dir"
        )
        found.append(Finding(KUBELET, "no-pod-resources", message, remedy))
    report.findings += [*found, *_withheld(inventory, plugin)]
    report.offered = {r.name: sum(not offer.withdrawn for offer in r.offers) for r in resources}
    if not found:
        report.seen[KUBELET] = f"listens to {', '.join(report.offered) or 'nothing'}"
    if listed is not None and not found:
        report.seen[ALLOCATABLE] = chain.counts({n: len(listed.get(n, ())) for n in report.offered})


def _allocatable(path: Path) -> dict[str, set[str]] | None:
    request = podresources_pb2.AllocatableResourcesRequest()
    try:
        with sockets.connect_blocking(path) as channel:
            stub = podresources_pb2_grpc.PodResourcesListerStub(channel)
            answer = stub.GetAllocatableResources(request, timeout=_TIMEOUT)
    except (grpc.RpcError, OSError):
        return None
    found: dict[str, set[str]] = {}
    for entry in answer.devices:
        found.setdefault(entry.resource_name, set()).update(entry.device_ids)
    return found


def _server(path: Path) -> int | None:
    """The PID that listens there: 0 for one in another container, and None for none."""
    try:
        with sockets.reachable(path) as name, socket.socket(socket.AF_UNIX) as probe:
            probe.settimeout(_TIMEOUT)
            probe.connect(name)
            credentials = probe.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
    except OSError:
        return None
    return int(struct.unpack("3i", credentials)[0])


def _rivals(
    host: Host, directory: Path, plugin: grants_pb2.WatchGrantsResponse, listed: dict[str, set[str]]
) -> Iterator[Finding]:
    ours = _server(host.socket("plugin"))
    names = filter(_GPU_SOCKET.match, sysfs.names(directory))
    if served := [name for name in names if _server(directory / name) not in (None, ours)]:
        message = f"another device plugin serves {output.some(served)} in the kubelet's directory"
        yield Finding(KUBELET, "rival-plugin", message, _REMOVE_RIVAL)
        return
    for resource in plugin.resources:
        strange = sorted(listed.get(resource.name, set()) - {o.id for o in resource.offers})
        if strange:
            message = (
                f"the kubelet has {resource.name} from "
                f"another device plugin ({output.some(strange)})"
            )
            yield Finding(KUBELET, "rival-plugin", message, _REMOVE_RIVAL)


def _withheld(inventory: Inventory, plugin: grants_pb2.WatchGrantsResponse) -> Iterator[Finding]:
    offers = [offer for resource in plugin.resources for offer in resource.offers]
    by_reason: dict[str, set[str]] = {}
    for offer in offers:
        if offer.withdrawn:
            by_reason.setdefault(offer.withdrawn, set()).add(offer.bdf)
    for reason, bdfs in sorted(by_reason.items()):
        message = f"{output.some(sorted(bdfs))} {'are' if len(bdfs) > 1 else 'is'} {reason}"
        if reason.startswith("unhealthy"):
            yield Finding(ALLOCATABLE, "unhealthy", message, "`health` names the next step")
        else:
            remedy = "wait: the devices return when the repartition or that pod ends"
            yield Finding(ALLOCATABLE, "withheld", message, remedy, True)
    offered = {offer.bdf for offer in offers}
    if left := [gpu.bdf for gpu in inventory.gpus if gpu.devices and gpu.bdf not in offered]:
        remedy = "if --exclude is not the cause, the plugin's log has it"
        yield Finding(
            ALLOCATABLE,
            "not-offered",
            f"the plugin does not offer {output.some(left)}",
            remedy,
            bool(offers),
        )
