"""The links that can be seen on the node: the hardware, its device nodes and our services."""

import os
from collections.abc import Iterator, Sequence

from amdcore import settings, sockets
from amdcore.driver import pci
from amdcore.driver.scan import Scanner
from amdcore.host import Host
from amdcore.model import Inventory
from amdcore.proto import grants_pb2
from amdgpu_plugin import cdi
from amdgpu_plugin.enforcement import dmem
from amdgpu_plugin.settings import PluginSettings
from amdgpuctl import health_client, local, output
from amdgpuctl.doctor import kubelet
from amdgpuctl.doctor.chain import DRIVER, KFD, NODES, PCI, SERVICES, Finding, Report

_LINKS = {
    "no-gpu": PCI,
    **dict.fromkeys(("no-driver", "unbound", "other-driver", "unreadable"), DRIVER),
    **dict.fromkeys(("no-drm-device", "no-device-node"), NODES),
}
_SERVICES = ("plugin", "health", "partitioner", "metricssvc")
_CDI_SPEC = "amdgpu-k8s.json"


def examine(host: Host, flags: Sequence[str]) -> Report:
    chosen = _plugin_settings(flags)
    inventory, report = Scanner(host).scan(), Report()
    _hardware(host, inventory, report)
    plugin = _services(host, report)
    spec = host.path(chosen.cdi_spec_dir or chosen.cdi_dir) / _CDI_SPEC
    report.cdi = spec.is_file()
    report.findings += _access(host, inventory, report.cdi)
    if plugin and inventory.devices:
        if (chosen.cdi or chosen.cdi_spec_dir) and not report.cdi:
            remedy = "see the plugin's log, and check that it may write to --cdi-dir"
            report.findings.append(
                Finding(NODES, "no-cdi-spec", f"CDI is on, but {spec} does not exist", remedy, True)
            )
        report.findings += _caps(host, inventory, plugin)
        kubelet.examine(host, chosen, inventory, plugin, report)
    return report


def _plugin_settings(flags: Sequence[str]) -> PluginSettings:
    """In the plugin's container, its variables are this process's too."""
    names = ("device_plugin_dir", "pod_resources_dir", "cdi", "cdi_dir", "cdi_spec_dir")
    own = {name: os.environ.get(name, "") for name in map(settings.variable, names)}
    return settings.load(PluginSettings, flags, own)


def _hardware(host: Host, inventory: Inventory, report: Report) -> None:
    codes = {problem.code for problem in inventory.problems}
    for problem in inventory.problems:
        # Beside working GPUs, one that is passed through to a guest is probably meant to be.
        meant = problem.code == "other-driver" and bool(inventory.gpus)
        link = _LINKS.get(problem.code, KFD)
        report.findings.append(Finding(link, problem.code, problem.message, problem.remedy, meant))
    on_bus = {*pci.on_bus(host), *(gpu.bdf for gpu in inventory.gpus)}
    report.seen[PCI] = output.count(len(on_bus), "AMD GPU")
    for verdict in health_client.state(host)[0].verdicts.gpus:
        if verdict.bdf not in on_bus:
            remedy = (
                "check its seat, power and the kernel log; if it is gone for good, "
                f"run `health ack {verdict.bdf}`"
            )
            report.findings.append(
                Finding(PCI, "fell-off", f"{verdict.bdf} has left the PCI bus", remedy)
            )
    if inventory.gpus:
        driver = " ".join(filter(None, ("amdgpu", inventory.driver_version)))
        report.seen[DRIVER] = f"{driver} drives {output.count(len(inventory.gpus), 'GPU')}"
    if inventory.devices:
        report.seen[KFD] = output.count(len(inventory.devices), "usable device")
        report.seen[NODES] = f"/dev/kfd and {output.count(len(inventory.devices), 'render node')}"
    elif codes & {"no-device-node", "no-drm-device"}:
        report.seen[KFD] = "its topology can be read"


def _services(host: Host, report: Report) -> grants_pb2.WatchGrantsResponse | None:
    if any(p.exists() and not os.access(p, os.W_OK) for p in map(host.socket, _SERVICES)):
        message = f"the sockets in {host.run_dir} are root's, so the services were not asked"
        report.findings.append(Finding(SERVICES, "not-root", message, "run this as root"))
        return None
    plugin = local.grants(host)
    up = [
        name
        for name in _SERVICES
        if (plugin if name == "plugin" else sockets.is_served(host.socket(name)))
    ]
    report.seen[SERVICES] = ", ".join(up) or "none answers"
    for name in _SERVICES:
        # Each leaves its lock file behind until the node reboots.
        if name not in up and (host.run_dir / f"{name}.lock").exists():
            message = f"amdgpu-{name} has run since the node booted, but does not answer"
            remedy = f"read the log of the {name} container, with --previous if it has restarted"
            report.findings.append(
                Finding(SERVICES, "service-down", message, remedy, name != "plugin")
            )
        elif name not in up and name in ("plugin", "health"):
            remedy = "install the chart, and check that its DaemonSet selects this node"
            report.findings.append(
                Finding(
                    SERVICES,
                    "service-absent",
                    f"amdgpu-{name} does not run here",
                    remedy,
                    name != "plugin",
                )
            )
    return plugin


def _access(host: Host, inventory: Inventory, with_cdi: bool) -> Iterator[Finding]:
    groups = ", ".join(map(str, sorted(cdi.needed_groups(host, inventory.devices))))
    if groups and inventory.devices and not with_cdi:
        yield Finding(
            NODES,
            "render-group",
            f"only root and group {groups} may open the device nodes",
            f"give pods that are not root `supplementalGroups: [{groups}]`, or switch CDI on",
            True,
        )


def _caps(
    host: Host, inventory: Inventory, plugin: grants_pb2.WatchGrantsResponse
) -> Iterator[Finding]:
    whole = {device.id for device in inventory.devices}
    shared = {o.bdf for r in plugin.resources for o in r.offers if o.id not in whole}
    if uncapped := sorted(shared - dmem.regions(host)):
        yield Finding(
            DRIVER,
            "no-dmem",
            f"the kernel has no dmem region for {output.some(uncapped)}, so only the hook library "
            "limits a slice's VRAM",
            "for a limit that a pod cannot escape, use cgroup v2 and Linux 6.14 or newer",
            True,
        )
