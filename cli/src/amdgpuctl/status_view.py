"""One node's GPUs: what they are, and what the plugin has done with them."""

from dataclasses import asdict
from typing import Any

from amdcore import summary, usage
from amdcore.model import Gpu
from amdgpuctl import output
from amdgpuctl.local import Snapshot

Json = dict[str, Any]
_HEADINGS = (
    *("GPU", "BDF", "NAME", "TARGET", "MODE", "DEVICES"),
    *("VRAM", "NUMA", "FREE", "USED", "HEALTH"),
)
_DEVICE_HEADINGS = ("ID", "GPU", "PARTITION", "RENDER NODE", "CUS", "XCCS", "VRAM", "ROCR UUID")


def describe(snapshot: Snapshot) -> Json:
    inventory, health, request = snapshot.inventory, _health(snapshot), snapshot.partition
    resources = snapshot.plugin.resources if snapshot.plugin else ()
    return {
        "driver_version": inventory.driver_version,
        "plugin_running": snapshot.plugin is not None,
        "unheard": [r.name for r in resources if r.offers and not r.delivered],
        "gpus": [
            asdict(gpu) | {"name": gpu.name, "health": health.get(gpu.bdf)} | _use(snapshot, gpu)
            for gpu in inventory.gpus
        ],
        "missing": [
            bdf
            for bdf, state in health.items()
            if state == summary.MISSING and not inventory.gpu(bdf)
        ],
        "partition": request
        and {"profile": request.profile, "state": request.state, "message": request.message},
        "problems": [asdict(problem) for problem in inventory.problems],
    }


def _health(snapshot: Snapshot) -> dict[str, str]:
    verdicts = snapshot.verdicts.gpus if snapshot.verdicts else ()
    return {verdict.bdf: usage.health(verdict) for verdict in verdicts}


def _use(snapshot: Snapshot, gpu: Gpu) -> Json:
    plugin = snapshot.plugin
    if plugin is None:
        return dict.fromkeys(("resources", "free", "used", "pods", "withdrawn"))
    offers = [(r.name, o) for r in plugin.resources for o in r.offers if o.bdf == gpu.bdf]
    grants = [g for g in plugin.grants.grants if any(share.bdf == gpu.bdf for share in g.shares)]
    counts = [usage.used_and_free(plugin, resource, gpu.bdf) for resource in plugin.resources]
    return {
        "resources": sorted({name for name, _ in offers}),
        "free": sum(free for _, free in counts) if plugin.complete else None,
        "used": sum(used for used, _ in counts) if plugin.complete else None,
        "pods": sorted({f"{grant.namespace}/{grant.pod}" for grant in grants if grant.pod}),
        "withdrawn": sorted({offer.withdrawn for _, offer in offers if offer.withdrawn}),
    }


def has_problem(status: Json) -> bool:
    unfit = any(gpu["withdrawn"] or gpu["health"] in summary.WITHDRAWN for gpu in status["gpus"])
    failed = (status["partition"] or {}).get("state") == "failure"
    return bool(status["problems"] or status["missing"] or status["unheard"] or unfit or failed)


def show(status: Json, *, devices: bool = False) -> None:
    gpus = status["gpus"]
    if devices and gpus:
        rows = (_device_row(device) for gpu in gpus for device in gpu["devices"])
        output.table(_DEVICE_HEADINGS, rows, ("CUS", "VRAM", "XCCS", "ROCR UUID"))
    elif gpus:
        optional = ("VRAM", "DEVICES", "TARGET", "NUMA")
        output.table(_HEADINGS, (_row(index, gpu) for index, gpu in enumerate(gpus)), optional)
    for gpu in gpus:
        for reason in gpu["withdrawn"] or ():
            output.line(f"{gpu['bdf']} is {reason}", "yellow")
        if gpu["devices"] and gpu["resources"] == []:
            output.line(
                f"{gpu['bdf']} is not offered: it is excluded, or the plugin's log says why."
            )
    for name in status["unheard"]:
        output.line(f"The kubelet has not been sent {name}; `doctor` says why.", "yellow")
    for bdf in status["missing"]:
        output.line(f"{bdf} is missing; `health` says since when.", "yellow")
    if request := status["partition"]:
        style = output.STYLES.get(request["state"], "")
        output.line(
            f"Profile {request['profile']}: {request['state']}: {request['message']}", style
        )
    for problem in status["problems"]:
        output.line(f"Problem: {problem['message']}. Next: {problem['remedy']}.", "yellow")
    if gpus and not status["plugin_running"]:
        output.line("amdgpu-plugin does not answer, so what is free is not known.", "dim")


def _row(index: int, gpu: Json) -> tuple[object, ...]:
    parts = gpu["devices"]
    sizes = [device["vram_bytes"] for device in parts]
    modes = "/".join(filter(None, (gpu["compute_mode"], gpu["memory_mode"])))
    return (
        index,
        gpu["bdf"],
        gpu["name"] + " (integrated)" * gpu["integrated"],
        gpu["gfx_target"],
        modes or (None if gpu["mode_unreadable"] else "-"),
        f"{len(parts)} x {parts[0]['cus']} CUs" if parts else 0,
        output.gib(sum(sizes) if sizes and None not in sizes else None),
        gpu["numa_node"],
        gpu["free"],
        gpu["used"],
        output.state(gpu["health"]),
    )


def _device_row(device: Json) -> tuple[object, ...]:
    identity = (
        device["id"],
        device["bdf"],
        device["partition"],
        f"renderD{device['render_minor']}",
    )
    return (
        *identity,
        device["cus"],
        device["xccs"],
        output.gib(device["vram_bytes"]),
        device["rocr_uuid"],
    )
